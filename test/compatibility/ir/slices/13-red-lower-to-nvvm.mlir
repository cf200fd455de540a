#map = affine_map<()[s0] -> (s0)>
#map1 = affine_map<()[s0] -> (s0 ceildiv 64, 1, 1)>
#map2 = affine_map<()[s0] -> (s0 * 32, s0 * 4)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x5xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<()[s0] -> (s0, 5)>}) -> tensor<?xf32> attributes {red.symbols = 1 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<?xf32>
    "red.launch"() {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 2, 64, 1>, buffers = array<i64: 0, 1>, grid = #map1, kernel = @red__lambda_::@red__lambda_, max_rows = 137438953408 : i64, rows = #map, shared_bytes = 0 : i64, summary = "rows: s0 = blockIdx.x x threadIdx.y(64)\0Acolumns: 4 = unroll(2) x threadIdx.x(2) x vector(1)\0Asweeps: max\0Ax is held in registers\0Ax is held in registers\0Awhy: the user fixed threads, vector; the row fits in registers, which cost the least latency; rows are short, so several share a block", traffic = #map2} : () -> ()
    return %0 : tensor<?xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    llvm.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: i64) attributes {gpu.kernel, gpu.known_block_size = array<i32: 2, 64, 1>, nvvm.kernel, nvvm.maxntid = array<i32: 2, 64, 1>} {
      %0 = llvm.mlir.constant(31 : i32) : i32
      %1 = llvm.mlir.constant(1 : i32) : i32
      %2 = llvm.mlir.constant(-1 : i32) : i32
      %3 = llvm.mlir.constant(2 : i32) : i32
      %4 = llvm.mlir.constant(4 : i32) : i32
      %5 = llvm.mlir.constant(5 : i64) : i64
      %6 = llvm.mlir.constant(1 : i64) : i64
      %7 = llvm.mlir.constant(0 : i32) : i32
      %8 = llvm.mlir.constant(64 : i64) : i64
      %9 = llvm.mlir.constant(4 : i64) : i64
      %10 = nvvm.read.ptx.sreg.ctaid.x : i32
      %11 = llvm.sext %10 : i32 to i64
      %12 = llvm.mul %11, %8 : i64
      %13 = nvvm.read.ptx.sreg.tid.y : i32
      %14 = llvm.sext %13 : i32 to i64
      %15 = nvvm.read.ptx.sreg.tid.x : i32
      %16 = llvm.add %12, %14 : i64
      %17 = llvm.icmp "slt" %16, %arg2 : i64
      %18 = llvm.sub %arg2, %6 : i64
      %19 = llvm.intr.smin(%16, %18) : (i64, i64) -> i64
      %20 = llvm.mul %19, %5 : i64
      %21 = llvm.add %20, %6 : i64
      %22 = llvm.mul %21, %9 : i64
      %23 = llvm.getelementptr %arg0[%22] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %24 = llvm.mul %19, %5 : i64
      %25 = llvm.mul %24, %9 : i64
      %26 = llvm.getelementptr %arg0[%25] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %27 = llvm.add %15, %3 : i32
      %28 = llvm.mul %15, %4 : i32
      %29 = llvm.getelementptr %23[%28] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %30 = llvm.load %29 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      %31 = llvm.mul %15, %4 : i32
      %32 = llvm.getelementptr %26[%31] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %33 = llvm.load %32 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      %34 = llvm.mul %27, %4 : i32
      %35 = llvm.getelementptr %23[%34] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %36 = llvm.load %35 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      %37 = llvm.mul %27, %4 : i32
      %38 = llvm.getelementptr %26[%37] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %39 = llvm.load %38 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      %40 = llvm.fsub %30, %33 : vector<1xf32>
      %41 = llvm.fsub %36, %39 : vector<1xf32>
      %42 = llvm.intr.maximum(%40, %41) : (vector<1xf32>, vector<1xf32>) -> vector<1xf32>
      %43 = llvm.mlir.constant(0 : i64) : i64
      %44 = llvm.extractelement %42[%43 : i64] : vector<1xf32>
      %45 = llvm.bitcast %44 : f32 to i32
      %46 = nvvm.shfl.sync  bfly %2, %45, %1, %0 : i32 -> i32
      %47 = llvm.bitcast %46 : i32 to f32
      %48 = llvm.intr.maximum(%44, %47) : (f32, f32) -> f32
      %49 = llvm.icmp "eq" %15, %7 : i32
      %50 = llvm.and %17, %49 : i1
      llvm.cond_br %50, ^bb1, ^bb2
    ^bb1:  // pred: ^bb0
      %51 = llvm.mul %19, %9 : i64
      %52 = llvm.getelementptr %arg1[%51] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      llvm.store %48, %52 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      llvm.br ^bb2
    ^bb2:  // 2 preds: ^bb0, ^bb1
      llvm.return
    }
  }
}
