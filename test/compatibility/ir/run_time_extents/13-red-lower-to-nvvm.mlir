#map = affine_map<()[s0, s1] -> (s0)>
#map1 = affine_map<()[s0, s1] -> (s0 ceildiv 4, 1, 1)>
#map2 = affine_map<()[s0, s1] -> ((s0 * s1) * 4, s0 * 4)>
#map3 = affine_map<()[s0, s1] -> (s1)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x?xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<()[s0, s1] -> (s0, s1)>}) -> tensor<?xf32> attributes {red.symbols = 2 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<?xf32>
    "red.launch"() {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 32, 4, 1>, buffers = array<i64: 0, 1>, grid = #map1, kernel = @red__lambda_::@red__lambda_, max_rows = 8589934588 : i64, rows = #map, shared_bytes = 0 : i64, summary = "rows: s0 = blockIdx.x x threadIdx.y(4)\0Acolumns: s1 = serial(128) x unroll(1) x threadIdx.x(32) x vector(1)\0Asweeps: sum\0Ax is streamed\0Aserves widths from 1 to 4096 that are multiples of 1\0Awhy: the user fixed threads, vector, memory, unroll; each element is used once; rows are short, so several share a block", traffic = #map2, width = #map3, widths = array<i64: 1, 4096, 1>} : () -> ()
    return %0 : tensor<?xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    llvm.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: i64, %arg3: i64) attributes {gpu.kernel, gpu.known_block_size = array<i32: 32, 4, 1>, nvvm.kernel, nvvm.maxntid = array<i32: 32, 4, 1>} {
      %0 = llvm.mlir.constant(16 : i32) : i32
      %1 = llvm.mlir.constant(8 : i32) : i32
      %2 = llvm.mlir.constant(4 : i32) : i32
      %3 = llvm.mlir.constant(2 : i32) : i32
      %4 = llvm.mlir.constant(31 : i32) : i32
      %5 = llvm.mlir.constant(1 : i32) : i32
      %6 = llvm.mlir.constant(-1 : i32) : i32
      %7 = llvm.mlir.constant(32 : i32) : i32
      %8 = llvm.mlir.constant(dense<0.000000e+00> : vector<1xf32>) : vector<1xf32>
      %9 = llvm.mlir.constant(0.000000e+00 : f32) : f32
      %10 = llvm.mlir.constant(4096 : i32) : i32
      %11 = llvm.mlir.constant(1 : i64) : i64
      %12 = llvm.mlir.constant(0 : i32) : i32
      %13 = llvm.mlir.constant(4 : i64) : i64
      %14 = llvm.trunc %arg3 : i64 to i32
      %15 = nvvm.read.ptx.sreg.ctaid.x : i32
      %16 = llvm.sext %15 : i32 to i64
      %17 = llvm.mul %16, %13 : i64
      %18 = nvvm.read.ptx.sreg.tid.y : i32
      %19 = llvm.sext %18 : i32 to i64
      %20 = nvvm.read.ptx.sreg.tid.x : i32
      %21 = llvm.add %17, %19 : i64
      %22 = llvm.icmp "slt" %21, %arg2 : i64
      %23 = llvm.sub %arg2, %11 : i64
      %24 = llvm.intr.smin(%21, %23) : (i64, i64) -> i64
      %25 = llvm.mul %24, %arg3 : i64
      %26 = llvm.mul %25, %13 : i64
      %27 = llvm.getelementptr %arg0[%26] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      llvm.br ^bb1(%12, %9 : i32, f32)
    ^bb1(%28: i32, %29: f32):  // 2 preds: ^bb0, ^bb6
      %30 = llvm.icmp "slt" %28, %10 : i32
      llvm.cond_br %30, ^bb2, ^bb7
    ^bb2:  // pred: ^bb1
      %31 = llvm.add %20, %28 : i32
      %32 = llvm.icmp "slt" %31, %14 : i32
      %33 = llvm.mul %31, %2 : i32
      %34 = llvm.mul %14, %2 : i32
      %35 = llvm.icmp "slt" %33, %34 : i32
      llvm.cond_br %35, ^bb3, ^bb4
    ^bb3:  // pred: ^bb2
      %36 = llvm.getelementptr %27[%33] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %37 = llvm.load %36 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      llvm.br ^bb5(%37 : vector<1xf32>)
    ^bb4:  // pred: ^bb2
      llvm.br ^bb5(%8 : vector<1xf32>)
    ^bb5(%38: vector<1xf32>):  // 2 preds: ^bb3, ^bb4
      llvm.br ^bb6
    ^bb6:  // pred: ^bb5
      %39 = llvm.mlir.constant(0 : i64) : i64
      %40 = llvm.extractelement %38[%39 : i64] : vector<1xf32>
      %41 = llvm.select %32, %40, %9 : i1, f32
      %42 = llvm.fadd %29, %41 : f32
      %43 = llvm.add %28, %7 : i32
      llvm.br ^bb1(%43, %42 : i32, f32)
    ^bb7:  // pred: ^bb1
      %44 = llvm.bitcast %29 : f32 to i32
      %45 = nvvm.shfl.sync  bfly %6, %44, %5, %4 : i32 -> i32
      %46 = llvm.bitcast %45 : i32 to f32
      %47 = llvm.fadd %29, %46 : f32
      %48 = llvm.bitcast %47 : f32 to i32
      %49 = nvvm.shfl.sync  bfly %6, %48, %3, %4 : i32 -> i32
      %50 = llvm.bitcast %49 : i32 to f32
      %51 = llvm.fadd %47, %50 : f32
      %52 = llvm.bitcast %51 : f32 to i32
      %53 = nvvm.shfl.sync  bfly %6, %52, %2, %4 : i32 -> i32
      %54 = llvm.bitcast %53 : i32 to f32
      %55 = llvm.fadd %51, %54 : f32
      %56 = llvm.bitcast %55 : f32 to i32
      %57 = nvvm.shfl.sync  bfly %6, %56, %1, %4 : i32 -> i32
      %58 = llvm.bitcast %57 : i32 to f32
      %59 = llvm.fadd %55, %58 : f32
      %60 = llvm.bitcast %59 : f32 to i32
      %61 = nvvm.shfl.sync  bfly %6, %60, %0, %4 : i32 -> i32
      %62 = llvm.bitcast %61 : i32 to f32
      %63 = llvm.fadd %59, %62 : f32
      %64 = llvm.icmp "eq" %20, %12 : i32
      %65 = llvm.and %22, %64 : i1
      llvm.cond_br %65, ^bb8, ^bb9
    ^bb8:  // pred: ^bb7
      %66 = llvm.mul %24, %13 : i64
      %67 = llvm.getelementptr %arg1[%66] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      llvm.store %63, %67 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      llvm.br ^bb9
    ^bb9:  // 2 preds: ^bb7, ^bb8
      llvm.return
    }
  }
}
