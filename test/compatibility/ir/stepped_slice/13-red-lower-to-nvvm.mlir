#map = affine_map<() -> (3)>
#map1 = affine_map<() -> (1, 1, 1)>
#map2 = affine_map<() -> (48, 12)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x8xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<() -> (3, 8)>}) -> tensor<3xf32> attributes {red.symbols = 0 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<3xf32>
    "red.launch"() {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 4, 32, 1>, buffers = array<i64: 0, 1>, grid = #map1, kernel = @red__lambda_::@red__lambda_, rows = #map, shared_bytes = 0 : i64, summary = "rows: 3 = blockIdx.x x threadIdx.y(32)\0Acolumns: 4 = unroll(1) x threadIdx.x(4) x vector(1)\0Asweeps: min\0Ax is streamed, element by element\0Awhy: the row fits in registers, which cost the least latency; rows are short, so several share a block", traffic = #map2} : () -> ()
    return %0 : tensor<3xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    llvm.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>) attributes {gpu.kernel, gpu.known_block_size = array<i32: 4, 32, 1>, nvvm.kernel, nvvm.maxntid = array<i32: 4, 32, 1>, nvvm.minctasm = 1 : i32} {
      %0 = llvm.mlir.constant(dense<0x7FC00000> : vector<1xf32>) : vector<1xf32>
      %1 = llvm.mlir.constant(dense<8> : vector<1xi64>) : vector<1xi64>
      %2 = llvm.mlir.constant(dense<0> : vector<1xi64>) : vector<1xi64>
      %3 = llvm.mlir.constant(dense<2> : vector<1xi64>) : vector<1xi64>
      %4 = llvm.mlir.constant(2 : i64) : i64
      %5 = llvm.mlir.constant(2 : i32) : i32
      %6 = llvm.mlir.constant(31 : i32) : i32
      %7 = llvm.mlir.constant(1 : i32) : i32
      %8 = llvm.mlir.constant(-1 : i32) : i32
      %9 = llvm.mlir.constant(dense<4> : vector<1xi64>) : vector<1xi64>
      %10 = llvm.mlir.constant(8 : i64) : i64
      %11 = llvm.mlir.constant(3 : i64) : i64
      %12 = llvm.mlir.constant(0 : i32) : i32
      %13 = llvm.mlir.constant(32 : i64) : i64
      %14 = llvm.mlir.constant(4 : i64) : i64
      %15 = nvvm.read.ptx.sreg.ctaid.x : i32
      %16 = llvm.sext %15 : i32 to i64
      %17 = llvm.mul %16, %13 : i64
      %18 = nvvm.read.ptx.sreg.tid.y : i32
      %19 = llvm.sext %18 : i32 to i64
      %20 = nvvm.read.ptx.sreg.tid.x : i32
      %21 = llvm.add %17, %19 : i64
      %22 = llvm.icmp "slt" %21, %11 : i64
      %23 = llvm.intr.smin(%21, %4) : (i64, i64) -> i64
      %24 = llvm.mlir.poison : vector<1xi32>
      %25 = llvm.mlir.constant(0 : i32) : i32
      %26 = llvm.insertelement %20, %24[%25 : i32] : vector<1xi32>
      %27 = llvm.sext %26 : vector<1xi32> to vector<1xi64>
      %28 = llvm.mul %27, %3 : vector<1xi64>
      %29 = llvm.icmp "slt" %28, %2 : vector<1xi64>
      %30 = llvm.add %28, %1 : vector<1xi64>
      %31 = llvm.select %29, %30, %28 : vector<1xi1>, vector<1xi64>
      %32 = llvm.icmp "ult" %31, %1 : vector<1xi64>
      %33 = llvm.select %32, %31, %2 : vector<1xi1>, vector<1xi64>
      %34 = llvm.mul %23, %10 : i64
      %35 = llvm.mlir.poison : vector<1xi64>
      %36 = llvm.mlir.constant(0 : i32) : i32
      %37 = llvm.insertelement %34, %35[%36 : i32] : vector<1xi64>
      %38 = llvm.add %33, %37 : vector<1xi64>
      %39 = llvm.mul %38, %9 : vector<1xi64>
      %40 = llvm.mlir.constant(0 : i64) : i64
      %41 = llvm.extractelement %39[%40 : i64] : vector<1xi64>
      %42 = llvm.getelementptr %arg0[%41] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %43 = llvm.load %42 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> f32
      %44 = llvm.mlir.poison : vector<1xf32>
      %45 = llvm.mlir.constant(0 : i64) : i64
      %46 = llvm.insertelement %43, %44[%45 : i64] : vector<1xf32>
      %47 = llvm.select %32, %46, %0 : vector<1xi1>, vector<1xf32>
      %48 = llvm.mlir.constant(0 : i64) : i64
      %49 = llvm.extractelement %47[%48 : i64] : vector<1xf32>
      %50 = llvm.bitcast %49 : f32 to i32
      %51 = nvvm.shfl.sync  bfly %8, %50, %7, %6 : i32 -> i32
      %52 = llvm.bitcast %51 : i32 to f32
      %53 = llvm.intr.minimum(%49, %52) : (f32, f32) -> f32
      %54 = llvm.bitcast %53 : f32 to i32
      %55 = nvvm.shfl.sync  bfly %8, %54, %5, %6 : i32 -> i32
      %56 = llvm.bitcast %55 : i32 to f32
      %57 = llvm.intr.minimum(%53, %56) : (f32, f32) -> f32
      %58 = llvm.icmp "eq" %20, %12 : i32
      %59 = llvm.and %22, %58 : i1
      llvm.cond_br %59, ^bb1, ^bb2
    ^bb1:  // pred: ^bb0
      %60 = llvm.mul %23, %14 : i64
      %61 = llvm.getelementptr %arg1[%60] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      llvm.store %57, %61 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      llvm.br ^bb2
    ^bb2:  // 2 preds: ^bb0, ^bb1
      llvm.return
    }
  }
}
