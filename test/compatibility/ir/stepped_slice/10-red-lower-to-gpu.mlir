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
    gpu.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>) kernel attributes {known_block_size = array<i32: 4, 32, 1>, nvvm.minctasm = 1 : i32} {
      %cst = arith.constant 0x7F800000 : f32
      %cst_0 = arith.constant dense<4> : vector<1xi64>
      %c-1_i64 = arith.constant -1 : i64
      %c8_i64 = arith.constant 8 : i64
      %c2_i64 = arith.constant 2 : i64
      %cst_1 = arith.constant 0x7FC00000 : f32
      %c1_i64 = arith.constant 1 : i64
      %c3_i64 = arith.constant 3 : i64
      %c0_i32 = arith.constant 0 : i32
      %c32_i64 = arith.constant 32 : i64
      %c4_i64 = arith.constant 4 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %1 = arith.trunci %c4_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.extsi %2 : i32 to i64
      %4 = arith.muli %3, %c32_i64 : i64
      %5 = nvvm.read.ptx.sreg.tid.y : i32
      %6 = arith.extsi %5 : i32 to i64
      %7 = nvvm.read.ptx.sreg.tid.x : i32
      %8 = arith.addi %4, %6 : i64
      %9 = arith.cmpi slt, %8, %c3_i64 : i64
      %10 = arith.subi %c3_i64, %c1_i64 : i64
      %11 = arith.minsi %8, %10 : i64
      %12 = arith.addi %c0_i32, %7 : i32
      %13 = arith.addi %12, %c0_i32 : i32
      %14 = arith.extsi %13 : i32 to i64
      %15 = arith.andi %14, %c-1_i64 : i64
      %cst_2 = arith.constant dense<0> : vector<1xi32>
      %16 = vector.broadcast %13 : i32 to vector<1xi32>
      %17 = arith.addi %cst_2, %16 : vector<1xi32>
      %18 = arith.extsi %17 : vector<1xi32> to vector<1xi64>
      %19 = vector.broadcast %c2_i64 : i64 to vector<1xi64>
      %20 = arith.muli %18, %19 : vector<1xi64>
      %21 = vector.broadcast %c0_i64 : i64 to vector<1xi64>
      %22 = arith.addi %20, %21 : vector<1xi64>
      %23 = vector.broadcast %c0_i64 : i64 to vector<1xi64>
      %24 = arith.cmpi slt, %22, %23 : vector<1xi64>
      %25 = vector.broadcast %c8_i64 : i64 to vector<1xi64>
      %26 = arith.addi %22, %25 : vector<1xi64>
      %27 = arith.select %24, %26, %22 : vector<1xi1>, vector<1xi64>
      %28 = vector.broadcast %c8_i64 : i64 to vector<1xi64>
      %29 = arith.cmpi ult, %27, %28 : vector<1xi64>
      %30 = vector.broadcast %c0_i64 : i64 to vector<1xi64>
      %31 = arith.select %29, %27, %30 : vector<1xi1>, vector<1xi64>
      %32 = arith.muli %11, %c8_i64 : i64
      %33 = vector.broadcast %32 : i64 to vector<1xi64>
      %34 = arith.addi %31, %33 : vector<1xi64>
      %35 = arith.muli %34, %cst_0 : vector<1xi64>
      %36 = vector.to_elements %35 : vector<1xi64>
      %37 = llvm.getelementptr %arg0[%36] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %38 = llvm.load %37 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> f32
      %39 = vector.from_elements %38 : vector<1xf32>
      %40 = vector.broadcast %cst_1 : f32 to vector<1xf32>
      %41 = arith.select %29, %39, %40 : vector<1xi1>, vector<1xf32>
      %42 = vector.to_elements %41 : vector<1xf32>
      %43 = llvm.mlir.poison : !llvm.struct<(f32)>
      %44 = llvm.insertvalue %42, %43[0] : !llvm.struct<(f32)> 
      %45 = "red.all_reduce"(%44, %0, %0, %c0_i32) {blocks = 1 : i64, kinds = ["min"], rows = 32 : i64, threads = 4 : i64} : (!llvm.struct<(f32)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(f32)>
      %46 = llvm.extractvalue %45[0] : !llvm.struct<(f32)> 
      %47 = arith.addi %c0_i32, %7 : i32
      %48 = arith.cmpi eq, %47, %c0_i32 : i32
      %49 = arith.andi %9, %48 : i1
      scf.if %49 {
        %50 = arith.muli %11, %c4_i64 : i64
        %51 = llvm.getelementptr %arg1[%50] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        llvm.store %46, %51 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
