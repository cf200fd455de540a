#map = affine_map<() -> (3)>
#map1 = affine_map<() -> (3, 8)>
#map2 = affine_map<() -> (1, 1, 1)>
#map3 = affine_map<() -> (192, 108)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @combiners(%arg0: tensor<3x8xf32> {red.align = 16 : i64, red.name = "x", red.shape = #map1}, %arg1: tensor<3x8xf32> {red.align = 16 : i64, red.name = "y", red.shape = #map1}) -> (tensor<3xf32>, tensor<3x8xf32>) attributes {red.symbols = 0 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<3xf32>
    %1 = "red.alloc"() {align = 16 : i64, in_place = array<i64: 0, 1>, shape = #map1} : () -> tensor<3x8xf32>
    "red.launch"() {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 2, 64, 1>, buffers = array<i64: 0, 1, 2, 3>, grid = #map2, kernel = @red_combiners::@red_combiners, rows = #map, shared_bytes = 0 : i64, summary = "rows: 3 = blockIdx.x x threadIdx.y(64)\0Acolumns: 8 = unroll(1) x threadIdx.x(2) x vector(4)\0Asweeps: custom, prefix custom; then store\0Ax is held in registers\0Ay is held in registers\0Awhy: the user fixed threads; the row fits in registers, which cost the least latency; rows are short, so several share a block\0Aestimate: 2.6 us, limited by latency, with about 32 registers", traffic = #map3} : () -> ()
    return %0, %1 : tensor<3xf32>, tensor<3x8xf32>
  }
  gpu.module @red_combiners [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red_combiners_shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    gpu.func @red_combiners(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: !llvm.ptr<1>, %arg3: !llvm.ptr<1>) kernel attributes {known_block_size = array<i32: 2, 64, 1>, nvvm.minctasm = 1 : i32} {
      %c31_i32 = arith.constant 31 : i32
      %c1_i32 = arith.constant 1 : i32
      %c-1_i32 = arith.constant -1 : i32
      %cst = arith.constant 0x7F800000 : f32
      %cst_0 = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c20_i64 = arith.constant 20 : i64
      %c24_i64 = arith.constant 24 : i64
      %c4_i64 = arith.constant 4 : i64
      %c1_i64 = arith.constant 1 : i64
      %c3_i64 = arith.constant 3 : i64
      %c2_i32 = arith.constant 2 : i32
      %cst_1 = arith.constant 0.000000e+00 : f32
      %cst_2 = arith.constant 1.000000e+00 : f32
      %c4_i32 = arith.constant 4 : i32
      %c0_i32 = arith.constant 0 : i32
      %c64_i64 = arith.constant 64 : i64
      %c8_i64 = arith.constant 8 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red_combiners_shared : !llvm.ptr<3>
      %1 = arith.trunci %c8_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.extsi %2 : i32 to i64
      %4 = arith.muli %3, %c64_i64 : i64
      %5 = nvvm.read.ptx.sreg.tid.y : i32
      %6 = arith.extsi %5 : i32 to i64
      %7 = nvvm.read.ptx.sreg.tid.x : i32
      %8 = arith.muli %7, %c4_i32 : i32
      %9 = nvvm.read.ptx.sreg.tid.x : i32
      %10 = nvvm.read.ptx.sreg.tid.y : i32
      %11 = arith.muli %10, %c2_i32 : i32
      %12 = arith.addi %9, %11 : i32
      %13 = arith.remui %12, %c2_i32 : i32
      %14 = arith.divui %12, %c2_i32 : i32
      %15 = arith.addi %4, %6 : i64
      %16 = arith.cmpi slt, %15, %c3_i64 : i64
      %17 = arith.subi %c3_i64, %c1_i64 : i64
      %18 = arith.minsi %15, %17 : i64
      %19 = arith.addi %c0_i32, %8 : i32
      %20 = arith.muli %18, %c8_i64 : i64
      %21 = arith.muli %20, %c4_i64 : i64
      %22 = llvm.getelementptr %arg0[%21] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %23 = arith.muli %18, %c8_i64 : i64
      %24 = arith.subi %c24_i64, %23 : i64
      %25 = arith.subi %24, %c8_i64 : i64
      %26 = arith.minsi %23, %c20_i64 : i64
      %27 = arith.trunci %26 : i64 to i32
      %28 = arith.minsi %25, %c20_i64 : i64
      %29 = arith.trunci %28 : i64 to i32
      %30 = arith.subi %c0_i32, %27 : i32
      %31 = arith.muli %30, %c4_i32 : i32
      %32 = arith.addi %1, %29 : i32
      %33 = arith.muli %32, %c4_i32 : i32
      %34 = arith.muli %18, %c8_i64 : i64
      %35 = arith.muli %34, %c4_i64 : i64
      %36 = llvm.getelementptr %arg1[%35] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %37 = arith.muli %18, %c8_i64 : i64
      %38 = arith.subi %c24_i64, %37 : i64
      %39 = arith.subi %38, %c8_i64 : i64
      %40 = arith.minsi %37, %c20_i64 : i64
      %41 = arith.trunci %40 : i64 to i32
      %42 = arith.minsi %39, %c20_i64 : i64
      %43 = arith.trunci %42 : i64 to i32
      %44 = arith.subi %c0_i32, %41 : i32
      %45 = arith.muli %44, %c4_i32 : i32
      %46 = arith.addi %1, %43 : i32
      %47 = arith.muli %46, %c4_i32 : i32
      %48 = arith.muli %19, %c4_i32 : i32
      %49 = llvm.getelementptr %22[%48] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %50 = llvm.load %49 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %51 = arith.muli %19, %c4_i32 : i32
      %52 = llvm.getelementptr %36[%51] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %53 = llvm.load %52 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %54 = arith.addi %19, %c0_i32 : i32
      %cst_3 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %55 = vector.broadcast %54 : i32 to vector<4xi32>
      %56 = arith.addi %cst_3, %55 : vector<4xi32>
      %57 = arith.extsi %56 : vector<4xi32> to vector<4xi64>
      %58:4 = vector.to_elements %50 : vector<4xf32>
      %59:4 = vector.to_elements %53 : vector<4xf32>
      %60 = arith.minimumf %58#0, %58#1 : f32
      %61 = arith.addf %59#0, %59#1 : f32
      %62 = arith.minimumf %60, %58#2 : f32
      %63 = arith.addf %61, %59#2 : f32
      %64 = arith.minimumf %62, %58#3 : f32
      %65 = arith.addf %63, %59#3 : f32
      %66 = llvm.mlir.poison : !llvm.struct<(f32, f32)>
      %67 = llvm.insertvalue %64, %66[0] : !llvm.struct<(f32, f32)> 
      %68 = llvm.insertvalue %65, %67[1] : !llvm.struct<(f32, f32)> 
      %69 = "red.all_reduce"(%68, %0, %0, %c0_i32) {blocks = 1 : i64, kinds = ["[\22f32\22, 2, [\22%0 = arith.minimumf %arg0, %arg2 : f32\22, \22%1 = arith.addf %arg1, %arg3 : f32\22, \22return %0, %1 : f32, f32\22], [\22%cst = arith.constant 0x7F800000 : f32\22, \22%cst_0 = arith.constant 0.000000e+00 : f32\22, \22return %cst, %cst_0 : f32, f32\22]]"], rows = 64 : i64, threads = 2 : i64} : (!llvm.struct<(f32, f32)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(f32, f32)>
      %70 = llvm.extractvalue %69[0] : !llvm.struct<(f32, f32)> 
      %71 = llvm.extractvalue %69[1] : !llvm.struct<(f32, f32)> 
      %72 = arith.muli %18, %c8_i64 : i64
      %73 = arith.muli %72, %c4_i64 : i64
      %74 = llvm.getelementptr %arg3[%73] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %75 = arith.muli %18, %c8_i64 : i64
      %76 = arith.subi %c24_i64, %75 : i64
      %77 = arith.subi %76, %c8_i64 : i64
      %78 = arith.minsi %75, %c20_i64 : i64
      %79 = arith.trunci %78 : i64 to i32
      %80 = arith.minsi %77, %c20_i64 : i64
      %81 = arith.trunci %80 : i64 to i32
      %82 = arith.subi %c0_i32, %79 : i32
      %83 = arith.muli %82, %c4_i32 : i32
      %84 = arith.addi %1, %81 : i32
      %85 = arith.muli %84, %c4_i32 : i32
      %86 = arith.addi %19, %c0_i32 : i32
      %cst_4 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %87 = vector.broadcast %86 : i32 to vector<4xi32>
      %88 = arith.addi %cst_4, %87 : vector<4xi32>
      %89 = arith.extsi %88 : vector<4xi32> to vector<4xi64>
      %90:4 = vector.to_elements %50 : vector<4xf32>
      %91:4 = vector.to_elements %53 : vector<4xf32>
      %92 = arith.mulf %90#0, %90#1 : f32
      %93 = arith.mulf %91#0, %90#1 : f32
      %94 = arith.addf %93, %91#1 : f32
      %95 = arith.mulf %92, %90#2 : f32
      %96 = arith.mulf %94, %90#2 : f32
      %97 = arith.addf %96, %91#2 : f32
      %98 = arith.mulf %95, %90#3 : f32
      %99 = arith.mulf %97, %90#3 : f32
      %100 = arith.addf %99, %91#3 : f32
      %101 = llvm.bitcast %98 : f32 to i32
      %102 = nvvm.shfl.sync  bfly %c-1_i32, %101, %c1_i32, %c31_i32 : i32 -> i32
      %103 = llvm.bitcast %102 : i32 to f32
      %104 = llvm.bitcast %100 : f32 to i32
      %105 = nvvm.shfl.sync  bfly %c-1_i32, %104, %c1_i32, %c31_i32 : i32 -> i32
      %106 = llvm.bitcast %105 : i32 to f32
      %107 = arith.andi %13, %c1_i32 : i32
      %108 = arith.cmpi ne, %107, %c0_i32 : i32
      %109 = arith.select %108, %103, %cst_2 : f32
      %110 = arith.select %108, %106, %cst_1 : f32
      %111 = arith.select %108, %103, %98 : f32
      %112 = arith.select %108, %106, %100 : f32
      %113 = arith.select %108, %98, %103 : f32
      %114 = arith.select %108, %100, %106 : f32
      %115 = arith.mulf %111, %113 : f32
      %116 = arith.mulf %112, %113 : f32
      %117 = arith.addf %116, %114 : f32
      %118 = arith.divui %13, %c2_i32 : i32
      %119 = arith.mulf %cst_2, %115 : f32
      %120 = arith.mulf %cst_1, %115 : f32
      %121 = arith.addf %120, %117 : f32
      %122 = arith.mulf %cst_2, %109 : f32
      %123 = arith.mulf %cst_1, %109 : f32
      %124 = arith.addf %123, %110 : f32
      %125 = arith.mulf %122, %90#0 : f32
      %126 = arith.mulf %124, %90#0 : f32
      %127 = arith.addf %126, %91#0 : f32
      %128 = arith.mulf %122, %92 : f32
      %129 = arith.mulf %124, %92 : f32
      %130 = arith.addf %129, %94 : f32
      %131 = arith.mulf %122, %95 : f32
      %132 = arith.mulf %124, %95 : f32
      %133 = arith.addf %132, %97 : f32
      %134 = arith.mulf %122, %98 : f32
      %135 = arith.mulf %124, %98 : f32
      %136 = arith.addf %135, %100 : f32
      %137 = vector.from_elements %127, %130, %133, %136 : vector<4xf32>
      %138 = arith.muli %86, %c4_i32 : i32
      %139 = llvm.getelementptr %74[%138] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      scf.if %16 {
        llvm.store %137, %139 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      }
      %140 = arith.addi %c0_i32, %8 : i32
      %141 = arith.cmpi eq, %140, %c0_i32 : i32
      %142 = arith.andi %16, %141 : i1
      scf.if %142 {
        %143 = arith.addf %70, %71 : f32
        %144 = arith.muli %18, %c4_i64 : i64
        %145 = llvm.getelementptr %arg2[%144] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        llvm.store %143, %145 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
