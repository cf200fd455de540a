#map = affine_map<() -> (1)>
#map1 = affine_map<() -> (16)>
#map2 = affine_map<() -> (1, 2, 1)>
#map3 = affine_map<() -> (64, 4)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<1x16xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<() -> (1, 16)>}) -> tensor<1xf32> attributes {red.symbols = 0 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<1xf32>
    %1 = "red.alloc"() {shape = #map1, zeroed = 8 : i64} : () -> tensor<16xi32>
    "red.launch"() {binds = ["threadIdx.x", "blockIdx.x", "blockIdx.y"], block = array<i64: 2, 1, 1>, buffers = array<i64: 0, 1, 2>, cooperative, grid = #map2, kernel = @red__lambda_::@red__lambda_, rows = #map, shared_bytes = 0 : i64, summary = "rows: 1 = blockIdx.x\0Acolumns: 16 = blockIdx.y(2) x unroll(1) x threadIdx.x(2) x vector(4)\0Asweeps: max\0Ax is held in registers\0Awhy: the user fixed threads, spread; rows are few, or too long for a cluster, so each is spread over the grid; the row fits in registers, which cost the least latency", traffic = #map3} : () -> ()
    return %0 : tensor<1xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    gpu.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: !llvm.ptr<1>) kernel attributes {known_block_size = array<i32: 2, 1, 1>, nvvm.minctasm = 1 : i32} {
      %cst = arith.constant 0xFF800000 : f32
      %c32_i32 = arith.constant 32 : i32
      %c16_i32 = arith.constant 16 : i32
      %c1_i32 = arith.constant 1 : i32
      %c2_i32 = arith.constant 2 : i32
      %cst_0 = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c4_i64 = arith.constant 4 : i64
      %c1_i64 = arith.constant 1 : i64
      %c0_i32 = arith.constant 0 : i32
      %c4_i32 = arith.constant 4 : i32
      %c8_i32 = arith.constant 8 : i32
      %c16_i64 = arith.constant 16 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %1 = arith.trunci %c16_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.extsi %2 : i32 to i64
      %4 = nvvm.read.ptx.sreg.ctaid.y : i32
      %5 = arith.muli %4, %c8_i32 : i32
      %6 = nvvm.read.ptx.sreg.tid.x : i32
      %7 = arith.muli %6, %c4_i32 : i32
      %8 = arith.addi %3, %c0_i64 : i64
      %9 = arith.cmpi slt, %8, %c1_i64 : i64
      %10 = arith.subi %c1_i64, %c1_i64 : i64
      %11 = arith.minsi %8, %10 : i64
      %12 = arith.addi %5, %7 : i32
      %13 = arith.muli %c0_i64, %c4_i64 : i64
      %14 = llvm.getelementptr %arg0[%13] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %15 = arith.muli %1, %c4_i32 : i32
      %16 = arith.muli %12, %c4_i32 : i32
      %17 = llvm.getelementptr %14[%16] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %18 = llvm.load %17 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %19 = arith.addi %12, %c0_i32 : i32
      %cst_1 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %20 = vector.broadcast %19 : i32 to vector<4xi32>
      %21 = arith.addi %cst_1, %20 : vector<4xi32>
      %22 = arith.extsi %21 : vector<4xi32> to vector<4xi64>
      %23 = vector.shuffle %18, %18 [0, 1] : vector<4xf32>, vector<4xf32>
      %24 = vector.shuffle %18, %18 [2, 3] : vector<4xf32>, vector<4xf32>
      %25 = arith.maximumf %23, %24 : vector<2xf32>
      %26:2 = vector.to_elements %25 : vector<2xf32>
      %27 = arith.maximumf %26#0, %26#1 : f32
      %28 = llvm.mlir.poison : !llvm.struct<(f32)>
      %29 = llvm.insertvalue %27, %28[0] : !llvm.struct<(f32)> 
      %30 = "red.all_reduce"(%29, %0, %0, %c0_i32) {blocks = 1 : i64, kinds = ["max"], rows = 1 : i64, threads = 2 : i64} : (!llvm.struct<(f32)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(f32)>
      %31 = nvvm.read.ptx.sreg.ctaid.x : i32
      %32 = arith.muli %31, %c2_i32 : i32
      %33 = arith.andi %c0_i32, %c1_i32 : i32
      %34 = arith.addi %32, %33 : i32
      %35 = arith.muli %34, %c16_i32 : i32
      %36 = arith.addi %35, %c32_i32 : i32
      %37 = llvm.getelementptr %arg2[%36] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %38 = arith.muli %31, %c32_i32 : i32
      %39 = llvm.getelementptr %arg2[%38] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %40 = "red.grid_gather"(%30, %37, %39, %c0_i32) {blocks = 2 : i64, kinds = ["max"], rows = 1 : i64, threads = 2 : i64} : (!llvm.struct<(f32)>, !llvm.ptr<1>, !llvm.ptr<1>, i32) -> !llvm.struct<(f32)>
      %41 = "red.all_reduce"(%40, %0, %0, %c0_i32) {blocks = 1 : i64, kinds = ["max"], rows = 1 : i64, threads = 2 : i64} : (!llvm.struct<(f32)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(f32)>
      %42 = llvm.extractvalue %41[0] : !llvm.struct<(f32)> 
      %43 = arith.addi %5, %7 : i32
      %44 = arith.cmpi eq, %43, %c0_i32 : i32
      %45 = arith.andi %9, %44 : i1
      scf.if %45 {
        %46 = arith.muli %c0_i64, %c4_i64 : i64
        %47 = llvm.getelementptr %arg1[%46] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        llvm.store %42, %47 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
