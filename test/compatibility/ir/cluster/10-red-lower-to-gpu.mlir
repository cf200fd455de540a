#map = affine_map<()[s0] -> (s0, 16)>
#map1 = affine_map<()[s0] -> (s0 * 2, 1, 1)>
#map2 = affine_map<()[s0] -> (s0)>
#map3 = affine_map<()[s0] -> (s0 * 64, s0 * 64)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x16xf32> {red.align = 16 : i64, red.name = "x", red.shape = #map}) -> tensor<?x16xf32> attributes {red.symbols = 1 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, in_place = array<i64: 0>, shape = #map} : () -> tensor<?x16xf32>
    "red.launch"() {binds = ["threadIdx.x", "clusterCtaIdx.x", "blockIdx.x"], block = array<i64: 2, 1, 1>, buffers = array<i64: 0, 1>, cluster = array<i64: 2, 1, 1>, grid = #map1, kernel = @red__lambda_::@red__lambda_, max_rows = 1073741823 : i64, rows = #map2, shared_bytes = 64 : i64, summary = "rows: s0 = blockIdx.x\0Acolumns: 16 = clusterCtaIdx.x(2) x serial(1) x unroll(1) x threadIdx.x(2) x vector(4)\0Asweeps: max; then store\0Ax is brought into shared memory by TMA\0Awhy: the user fixed cluster, threads, tma; a row of 64 bytes is cut into slabs for a cluster; a bulk copy keeps the whole slab in flight without taking registers", traffic = #map3} : () -> ()
    return %0 : tensor<?x16xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    gpu.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: i64) kernel attributes {known_block_size = array<i32: 2, 1, 1>} {
      %cst = arith.constant 0xFF800000 : f32
      %c48_i64 = arith.constant 48 : i64
      %cst_0 = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c-16_i32 = arith.constant -16 : i32
      %c15_i32 = arith.constant 15 : i32
      %c56_i32 = arith.constant 56 : i32
      %c32_i32 = arith.constant 32 : i32
      %c20_i64 = arith.constant 20 : i64
      %c4_i64 = arith.constant 4 : i64
      %c1_i64 = arith.constant 1 : i64
      %c0_i32 = arith.constant 0 : i32
      %c56_i64 = arith.constant 56 : i64
      %c32_i64 = arith.constant 32 : i64
      %c4_i32 = arith.constant 4 : i32
      %c8_i32 = arith.constant 8 : i32
      %c2_i32 = arith.constant 2 : i32
      %c16_i64 = arith.constant 16 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %1 = arith.trunci %c16_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.divui %2, %c2_i32 : i32
      %4 = arith.extsi %3 : i32 to i64
      %5 = nvvm.read.ptx.sreg.ctaid.x : i32
      %6 = arith.remui %5, %c2_i32 : i32
      %7 = arith.muli %6, %c8_i32 : i32
      %8 = nvvm.read.ptx.sreg.tid.x : i32
      %9 = arith.muli %8, %c4_i32 : i32
      %10 = llvm.getelementptr %0[%c32_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      "red.cluster_open"(%10) {count = 1 : i64} : (!llvm.ptr<3>) -> ()
      %11 = llvm.getelementptr %0[%c56_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      "red.copy_open"(%11) {copies = 1 : i64, count = 1 : i64} : (!llvm.ptr<3>) -> ()
      %12 = arith.addi %4, %c0_i64 : i64
      %13 = arith.cmpi eq, %9, %c0_i32 : i32
      scf.if %13 {
        %85 = arith.cmpi slt, %12, %arg2 : i64
        %86 = arith.subi %arg2, %c1_i64 : i64
        %87 = arith.minsi %12, %86 : i64
        %88 = arith.muli %87, %c16_i64 : i64
        %89 = arith.muli %88, %c4_i64 : i64
        %90 = llvm.getelementptr %arg0[%89] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %91 = arith.muli %87, %c16_i64 : i64
        %92 = arith.muli %arg2, %c16_i64 : i64
        %93 = arith.subi %92, %91 : i64
        %94 = arith.subi %93, %c16_i64 : i64
        %95 = arith.minsi %91, %c20_i64 : i64
        %96 = arith.trunci %95 : i64 to i32
        %97 = arith.minsi %94, %c20_i64 : i64
        %98 = arith.trunci %97 : i64 to i32
        %99 = arith.subi %c0_i32, %96 : i32
        %100 = arith.muli %99, %c4_i32 : i32
        %101 = arith.addi %1, %98 : i32
        %102 = arith.muli %101, %c4_i32 : i32
        %103 = arith.muli %c0_i32, %c32_i32 : i32
        %104 = llvm.getelementptr %0[%103] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
        %105 = arith.muli %c0_i32, %c8_i32 : i32
        %106 = arith.addi %105, %c56_i32 : i32
        %107 = llvm.getelementptr %0[%106] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
        %108 = arith.muli %7, %c4_i32 : i32
        %109 = arith.addi %7, %c8_i32 : i32
        %110 = arith.minsi %109, %1 : i32
        %111 = arith.muli %110, %c4_i32 : i32
        %112 = arith.subi %111, %108 : i32
        %113 = arith.maxsi %112, %c0_i32 : i32
        %114 = llvm.getelementptr %90[%108] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
        %115 = arith.addi %113, %c15_i32 : i32
        %116 = arith.andi %115, %c-16_i32 : i32
        "red.copy_start"(%104, %114, %116, %107) {element_bytes = 4 : i64} : (!llvm.ptr<3>, !llvm.ptr<1>, i32, !llvm.ptr<3>) -> ()
      }
      %14 = arith.cmpi slt, %12, %arg2 : i64
      %15 = arith.subi %arg2, %c1_i64 : i64
      %16 = arith.minsi %12, %15 : i64
      %17 = arith.addi %7, %9 : i32
      %18 = arith.muli %16, %c16_i64 : i64
      %19 = arith.muli %18, %c4_i64 : i64
      %20 = llvm.getelementptr %arg0[%19] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %21 = arith.muli %16, %c16_i64 : i64
      %22 = arith.muli %arg2, %c16_i64 : i64
      %23 = arith.subi %22, %21 : i64
      %24 = arith.subi %23, %c16_i64 : i64
      %25 = arith.minsi %21, %c20_i64 : i64
      %26 = arith.trunci %25 : i64 to i32
      %27 = arith.minsi %24, %c20_i64 : i64
      %28 = arith.trunci %27 : i64 to i32
      %29 = arith.subi %c0_i32, %26 : i32
      %30 = arith.muli %29, %c4_i32 : i32
      %31 = arith.addi %1, %28 : i32
      %32 = arith.muli %31, %c4_i32 : i32
      %33 = arith.muli %c0_i32, %c32_i32 : i32
      %34 = llvm.getelementptr %0[%33] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %35 = arith.muli %7, %c4_i32 : i32
      %36 = arith.subi %c0_i32, %35 : i32
      %37 = llvm.getelementptr %34[%36] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %38 = arith.muli %c0_i32, %c8_i32 : i32
      %39 = arith.addi %38, %c56_i32 : i32
      %40 = llvm.getelementptr %0[%39] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      "red.copy_wait"(%40, %c0_i32) : (!llvm.ptr<3>, i32) -> ()
      %41 = arith.addi %17, %c0_i32 : i32
      %cst_1 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %42 = vector.broadcast %41 : i32 to vector<4xi32>
      %43 = arith.addi %cst_1, %42 : vector<4xi32>
      %44 = arith.extsi %43 : vector<4xi32> to vector<4xi64>
      %45 = arith.muli %41, %c4_i32 : i32
      %46 = llvm.getelementptr %37[%45] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %47 = llvm.load %46 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
      %48 = vector.shuffle %47, %47 [0, 1] : vector<4xf32>, vector<4xf32>
      %49 = vector.shuffle %47, %47 [2, 3] : vector<4xf32>, vector<4xf32>
      %50 = arith.maximumf %48, %49 : vector<2xf32>
      %51:2 = vector.to_elements %50 : vector<2xf32>
      %52 = arith.maximumf %51#0, %51#1 : f32
      "red.cluster_ready"() : () -> ()
      %53 = llvm.mlir.poison : !llvm.struct<(f32)>
      %54 = llvm.insertvalue %52, %53[0] : !llvm.struct<(f32)> 
      %55 = llvm.getelementptr %0[%c48_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %56 = llvm.getelementptr %0[%c32_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %57 = "red.all_reduce"(%54, %55, %56, %c0_i32) {blocks = 2 : i64, kinds = ["max"], rows = 1 : i64, threads = 2 : i64} : (!llvm.struct<(f32)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(f32)>
      %58 = llvm.extractvalue %57[0] : !llvm.struct<(f32)> 
      %59 = arith.muli %16, %c16_i64 : i64
      %60 = arith.muli %59, %c4_i64 : i64
      %61 = llvm.getelementptr %arg1[%60] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %62 = arith.muli %16, %c16_i64 : i64
      %63 = arith.muli %arg2, %c16_i64 : i64
      %64 = arith.subi %63, %62 : i64
      %65 = arith.subi %64, %c16_i64 : i64
      %66 = arith.minsi %62, %c20_i64 : i64
      %67 = arith.trunci %66 : i64 to i32
      %68 = arith.minsi %65, %c20_i64 : i64
      %69 = arith.trunci %68 : i64 to i32
      %70 = arith.subi %c0_i32, %67 : i32
      %71 = arith.muli %70, %c4_i32 : i32
      %72 = arith.addi %1, %69 : i32
      %73 = arith.muli %72, %c4_i32 : i32
      %74 = arith.addi %17, %c0_i32 : i32
      %cst_2 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %75 = vector.broadcast %74 : i32 to vector<4xi32>
      %76 = arith.addi %cst_2, %75 : vector<4xi32>
      %77 = arith.extsi %76 : vector<4xi32> to vector<4xi64>
      %78 = arith.muli %74, %c4_i32 : i32
      %79 = llvm.getelementptr %37[%78] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %80 = llvm.load %79 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
      %81 = vector.broadcast %58 : f32 to vector<4xf32>
      %82 = arith.subf %80, %81 : vector<4xf32>
      %83 = arith.muli %74, %c4_i32 : i32
      %84 = llvm.getelementptr %61[%83] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      scf.if %14 {
        llvm.store %82, %84 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
