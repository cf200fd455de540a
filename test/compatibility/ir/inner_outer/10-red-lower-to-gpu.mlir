#map = affine_map<()[s0, s1] -> (s0)>
#map1 = affine_map<()[s0, s1] -> (8)>
#map2 = affine_map<()[s0, s1] -> (s1, 8)>
#map3 = affine_map<()[s0, s1] -> (s1, 1, 1)>
#map4 = affine_map<()[s0, s1] -> (s1, s0)>
#map5 = affine_map<()[s0, s1] -> (s0 * 32, s0 * 4 + s1 * 32)>
#map6 = affine_map<()[s0, s1] -> (1, 1, 1)>
#map7 = affine_map<()[s0, s1] -> (s1 * 32, 32)>
#map8 = affine_map<()[s0, s1] -> (s1)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x8xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<()[s0, s1] -> (s0, 8)>}) -> (tensor<?xf32>, tensor<8xf32>) attributes {red.symbols = 2 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<?xf32>
    %1 = "red.alloc"() {align = 16 : i64, shape = #map1} : () -> tensor<8xf32>
    %2 = "red.alloc"() {align = 16 : i64, shape = #map2} : () -> tensor<?x8xf32>
    "red.launch"() {binds = ["threadIdx.x", "blockIdx.x"], block = array<i64: 2, 1, 1>, buffers = array<i64: 0, 1, 3>, grid = #map3, kernel = @red__lambda_::@red__lambda__0, max_grid = array<i64: 32, 65535, 65535>, resident = #map4, rows = #map, shared_bytes = 0 : i64, summary = "rows: s0 = serial x blockIdx.x(32)\0Acolumns: 8 = unroll(1) x threadIdx.x(2) x vector(4)\0Asweeps: sum, store\0Ax is held in registers\0Acut0 is a column sum, kept in registers by resident blocks\0Acut0 goes through memory, because each resident block has a part of it\0Awhy: the user fixed threads, rows_per_block; resident blocks walk the rows and keep the column partials, so each input is read once; the row fits in registers, which cost the least latency", traffic = #map5} : () -> ()
    "red.launch"() {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 2, 4, 1>, buffers = array<i64: 2, 3>, grid = #map6, kernel = @red__lambda_::@red__lambda__1, rows = #map1, shared_bytes = 128 : i64, summary = "rows: 8 = blockIdx.x x threadIdx.x(2) x vector(4)\0Acolumns: s1 = serial(1) x unroll(8) x threadIdx.y(4)\0Asweeps: sum\0Acut0 is streamed\0Aserves widths from 1 to 32 that are multiples of 1\0Awhy: the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once", traffic = #map7, width = #map8, widths = array<i64: 1, 32, 1>} : () -> ()
    return %0, %1 : tensor<?xf32>, tensor<8xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__0_shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    gpu.func @red__lambda__0(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: !llvm.ptr<1>, %arg3: i64, %arg4: i64) kernel attributes {known_block_size = array<i32: 2, 1, 1>} {
      %cst = arith.constant 0.000000e+00 : f32
      %c20_i64 = arith.constant 20 : i64
      %c4_i64 = arith.constant 4 : i64
      %c1_i64 = arith.constant 1 : i64
      %cst_0 = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c4_i32 = arith.constant 4 : i32
      %c0_i32 = arith.constant 0 : i32
      %c8_i64 = arith.constant 8 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__0_shared : !llvm.ptr<3>
      %1 = arith.trunci %c8_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.extsi %2 : i32 to i64
      %4 = nvvm.read.ptx.sreg.tid.x : i32
      %5 = arith.muli %4, %c4_i32 : i32
      %6 = arith.subi %arg3, %3 : i64
      %7 = arith.maxsi %6, %c0_i64 : i64
      %8 = arith.addi %7, %arg4 : i64
      %9 = arith.subi %8, %c1_i64 : i64
      %10 = arith.divui %9, %arg4 : i64
      %11 = arith.addi %3, %c0_i64 : i64
      %12 = arith.cmpi slt, %11, %arg3 : i64
      %13 = arith.subi %arg3, %c1_i64 : i64
      %14 = arith.minsi %11, %13 : i64
      %15 = arith.addi %c0_i32, %5 : i32
      %16:3 = scf.for %arg5 = %c0_i64 to %10 step %c1_i64 iter_args(%arg6 = %c0_i32, %arg7 = %c0_i32, %arg8 = %cst_0) -> (i32, i32, vector<4xf32>)  : i64 {
        %40 = arith.muli %arg5, %arg4 : i64
        %41 = arith.addi %11, %40 : i64
        %42 = arith.cmpi slt, %41, %arg3 : i64
        %43 = arith.subi %arg3, %c1_i64 : i64
        %44 = arith.minsi %41, %43 : i64
        %45 = arith.addi %arg5, %c1_i64 : i64
        %46 = arith.muli %45, %arg4 : i64
        %47 = arith.addi %11, %46 : i64
        %48 = arith.cmpi slt, %47, %arg3 : i64
        %49 = arith.subi %arg3, %c1_i64 : i64
        %50 = arith.minsi %47, %49 : i64
        %51 = arith.trunci %arg5 : i64 to i32
        %52 = arith.addi %c0_i32, %5 : i32
        %53 = arith.muli %44, %c8_i64 : i64
        %54 = arith.muli %53, %c4_i64 : i64
        %55 = llvm.getelementptr %arg0[%54] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %56 = arith.muli %44, %c8_i64 : i64
        %57 = arith.muli %arg3, %c8_i64 : i64
        %58 = arith.subi %57, %56 : i64
        %59 = arith.subi %58, %c8_i64 : i64
        %60 = arith.minsi %56, %c20_i64 : i64
        %61 = arith.trunci %60 : i64 to i32
        %62 = arith.minsi %59, %c20_i64 : i64
        %63 = arith.trunci %62 : i64 to i32
        %64 = arith.subi %c0_i32, %61 : i32
        %65 = arith.muli %64, %c4_i32 : i32
        %66 = arith.addi %1, %63 : i32
        %67 = arith.muli %66, %c4_i32 : i32
        %68 = arith.muli %52, %c4_i32 : i32
        %69 = llvm.getelementptr %55[%68] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
        %70 = llvm.load %69 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %71 = arith.addi %52, %c0_i32 : i32
        %cst_1 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
        %72 = vector.broadcast %71 : i32 to vector<4xi32>
        %73 = arith.addi %cst_1, %72 : vector<4xi32>
        %74 = arith.extsi %73 : vector<4xi32> to vector<4xi64>
        %75 = arith.addf %arg8, %70 : vector<4xf32>
        %76 = vector.shuffle %70, %70 [0, 1] : vector<4xf32>, vector<4xf32>
        %77 = vector.shuffle %70, %70 [2, 3] : vector<4xf32>, vector<4xf32>
        %78 = arith.addf %76, %77 : vector<2xf32>
        %79:2 = vector.to_elements %78 : vector<2xf32>
        %80 = arith.addf %79#0, %79#1 : f32
        %81 = llvm.mlir.poison : !llvm.struct<(f32)>
        %82 = llvm.insertvalue %80, %81[0] : !llvm.struct<(f32)> 
        %83 = "red.all_reduce"(%82, %0, %0, %51) {blocks = 1 : i64, kinds = ["sum"], rows = 1 : i64, threads = 2 : i64} : (!llvm.struct<(f32)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(f32)>
        %84 = llvm.extractvalue %83[0] : !llvm.struct<(f32)> 
        %85 = arith.addi %c0_i32, %5 : i32
        %86 = arith.cmpi eq, %85, %c0_i32 : i32
        %87 = arith.andi %42, %86 : i1
        scf.if %87 {
          %88 = arith.muli %44, %c4_i64 : i64
          %89 = llvm.getelementptr %arg1[%88] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
          llvm.store %84, %89 {alignment = 4 : i64} : f32, !llvm.ptr<1>
        }
        scf.yield %arg6, %arg7, %75 : i32, i32, vector<4xf32>
      }
      %17 = arith.cmpi slt, %11, %arg3 : i64
      %18 = arith.subi %arg3, %c1_i64 : i64
      %19 = arith.minsi %11, %18 : i64
      %20 = nvvm.read.ptx.sreg.ctaid.x : i32
      %21 = arith.extsi %20 : i32 to i64
      %22 = arith.muli %21, %c8_i64 : i64
      %23 = arith.muli %22, %c4_i64 : i64
      %24 = llvm.getelementptr %arg2[%23] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %25 = arith.muli %21, %c8_i64 : i64
      %26 = arith.muli %arg4, %c8_i64 : i64
      %27 = arith.subi %26, %25 : i64
      %28 = arith.subi %27, %c8_i64 : i64
      %29 = arith.minsi %25, %c20_i64 : i64
      %30 = arith.trunci %29 : i64 to i32
      %31 = arith.minsi %28, %c20_i64 : i64
      %32 = arith.trunci %31 : i64 to i32
      %33 = arith.subi %c0_i32, %30 : i32
      %34 = arith.muli %33, %c4_i32 : i32
      %35 = arith.addi %1, %32 : i32
      %36 = arith.muli %35, %c4_i32 : i32
      %37 = arith.cmpi eq, %c0_i64, %c0_i64 : i64
      %38 = arith.muli %15, %c4_i32 : i32
      %39 = llvm.getelementptr %24[%38] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      scf.if %37 {
        llvm.store %16#2, %39 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      }
      gpu.return
    }
    llvm.mlir.global external @red__lambda__1_shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    gpu.func @red__lambda__1(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: i64, %arg3: i64) kernel attributes {known_block_size = array<i32: 2, 4, 1>, nvvm.minctasm = 32 : i32} {
      %cst = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c28_i32 = arith.constant 28 : i32
      %c24_i32 = arith.constant 24 : i32
      %c20_i32 = arith.constant 20 : i32
      %c16_i32 = arith.constant 16 : i32
      %c12_i32 = arith.constant 12 : i32
      %c8_i32 = arith.constant 8 : i32
      %c4_i32 = arith.constant 4 : i32
      %c-1_i64 = arith.constant -1 : i64
      %c1_i32 = arith.constant 1 : i32
      %c0_i32 = arith.constant 0 : i32
      %c4_i64 = arith.constant 4 : i64
      %c8_i64 = arith.constant 8 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__1_shared : !llvm.ptr<3>
      %1 = arith.trunci %arg3 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.extsi %2 : i32 to i64
      %4 = arith.muli %3, %c8_i64 : i64
      %5 = nvvm.read.ptx.sreg.tid.x : i32
      %6 = arith.extsi %5 : i32 to i64
      %7 = arith.muli %6, %c4_i64 : i64
      %8 = nvvm.read.ptx.sreg.tid.y : i32
      %9 = arith.addi %4, %7 : i64
      %10 = arith.cmpi slt, %9, %c8_i64 : i64
      %11 = arith.subi %c8_i64, %c4_i64 : i64
      %12 = arith.minsi %9, %11 : i64
      %cst_0 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi64>
      %13 = vector.broadcast %12 : i64 to vector<4xi64>
      %14 = arith.addi %cst_0, %13 : vector<4xi64>
      %15 = arith.addi %c0_i32, %8 : i32
      %16 = arith.addi %15, %c0_i32 : i32
      %17 = arith.cmpi slt, %16, %1 : i32
      %18 = arith.maxsi %16, %c0_i32 : i32
      %19 = arith.subi %1, %c1_i32 : i32
      %20 = arith.minsi %18, %19 : i32
      %21 = arith.extsi %20 : i32 to i64
      %22 = arith.andi %21, %c-1_i64 : i64
      %23 = arith.addi %16, %c4_i32 : i32
      %24 = arith.cmpi slt, %23, %1 : i32
      %25 = arith.maxsi %23, %c0_i32 : i32
      %26 = arith.subi %1, %c1_i32 : i32
      %27 = arith.minsi %25, %26 : i32
      %28 = arith.extsi %27 : i32 to i64
      %29 = arith.andi %28, %c-1_i64 : i64
      %30 = arith.addi %16, %c8_i32 : i32
      %31 = arith.cmpi slt, %30, %1 : i32
      %32 = arith.maxsi %30, %c0_i32 : i32
      %33 = arith.subi %1, %c1_i32 : i32
      %34 = arith.minsi %32, %33 : i32
      %35 = arith.extsi %34 : i32 to i64
      %36 = arith.andi %35, %c-1_i64 : i64
      %37 = arith.addi %16, %c12_i32 : i32
      %38 = arith.cmpi slt, %37, %1 : i32
      %39 = arith.maxsi %37, %c0_i32 : i32
      %40 = arith.subi %1, %c1_i32 : i32
      %41 = arith.minsi %39, %40 : i32
      %42 = arith.extsi %41 : i32 to i64
      %43 = arith.andi %42, %c-1_i64 : i64
      %44 = arith.addi %16, %c16_i32 : i32
      %45 = arith.cmpi slt, %44, %1 : i32
      %46 = arith.maxsi %44, %c0_i32 : i32
      %47 = arith.subi %1, %c1_i32 : i32
      %48 = arith.minsi %46, %47 : i32
      %49 = arith.extsi %48 : i32 to i64
      %50 = arith.andi %49, %c-1_i64 : i64
      %51 = arith.addi %16, %c20_i32 : i32
      %52 = arith.cmpi slt, %51, %1 : i32
      %53 = arith.maxsi %51, %c0_i32 : i32
      %54 = arith.subi %1, %c1_i32 : i32
      %55 = arith.minsi %53, %54 : i32
      %56 = arith.extsi %55 : i32 to i64
      %57 = arith.andi %56, %c-1_i64 : i64
      %58 = arith.addi %16, %c24_i32 : i32
      %59 = arith.cmpi slt, %58, %1 : i32
      %60 = arith.maxsi %58, %c0_i32 : i32
      %61 = arith.subi %1, %c1_i32 : i32
      %62 = arith.minsi %60, %61 : i32
      %63 = arith.extsi %62 : i32 to i64
      %64 = arith.andi %63, %c-1_i64 : i64
      %65 = arith.addi %16, %c28_i32 : i32
      %66 = arith.cmpi slt, %65, %1 : i32
      %67 = arith.maxsi %65, %c0_i32 : i32
      %68 = arith.subi %1, %c1_i32 : i32
      %69 = arith.minsi %67, %68 : i32
      %70 = arith.extsi %69 : i32 to i64
      %71 = arith.andi %70, %c-1_i64 : i64
      %72 = arith.maxsi %16, %c0_i32 : i32
      %73 = arith.subi %1, %c1_i32 : i32
      %74 = arith.minsi %72, %73 : i32
      %75 = arith.extsi %74 : i32 to i64
      %76 = arith.muli %22, %c8_i64 : i64
      %77 = arith.addi %76, %12 : i64
      %78 = arith.muli %77, %c4_i64 : i64
      %79 = llvm.getelementptr %arg1[%78] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %80 = llvm.load %79 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %81 = arith.maxsi %23, %c0_i32 : i32
      %82 = arith.subi %1, %c1_i32 : i32
      %83 = arith.minsi %81, %82 : i32
      %84 = arith.extsi %83 : i32 to i64
      %85 = arith.muli %29, %c8_i64 : i64
      %86 = arith.addi %85, %12 : i64
      %87 = arith.muli %86, %c4_i64 : i64
      %88 = llvm.getelementptr %arg1[%87] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %89 = llvm.load %88 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %90 = arith.maxsi %30, %c0_i32 : i32
      %91 = arith.subi %1, %c1_i32 : i32
      %92 = arith.minsi %90, %91 : i32
      %93 = arith.extsi %92 : i32 to i64
      %94 = arith.muli %36, %c8_i64 : i64
      %95 = arith.addi %94, %12 : i64
      %96 = arith.muli %95, %c4_i64 : i64
      %97 = llvm.getelementptr %arg1[%96] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %98 = llvm.load %97 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %99 = arith.maxsi %37, %c0_i32 : i32
      %100 = arith.subi %1, %c1_i32 : i32
      %101 = arith.minsi %99, %100 : i32
      %102 = arith.extsi %101 : i32 to i64
      %103 = arith.muli %43, %c8_i64 : i64
      %104 = arith.addi %103, %12 : i64
      %105 = arith.muli %104, %c4_i64 : i64
      %106 = llvm.getelementptr %arg1[%105] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %107 = llvm.load %106 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %108 = arith.maxsi %44, %c0_i32 : i32
      %109 = arith.subi %1, %c1_i32 : i32
      %110 = arith.minsi %108, %109 : i32
      %111 = arith.extsi %110 : i32 to i64
      %112 = arith.muli %50, %c8_i64 : i64
      %113 = arith.addi %112, %12 : i64
      %114 = arith.muli %113, %c4_i64 : i64
      %115 = llvm.getelementptr %arg1[%114] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %116 = llvm.load %115 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %117 = arith.maxsi %51, %c0_i32 : i32
      %118 = arith.subi %1, %c1_i32 : i32
      %119 = arith.minsi %117, %118 : i32
      %120 = arith.extsi %119 : i32 to i64
      %121 = arith.muli %57, %c8_i64 : i64
      %122 = arith.addi %121, %12 : i64
      %123 = arith.muli %122, %c4_i64 : i64
      %124 = llvm.getelementptr %arg1[%123] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %125 = llvm.load %124 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %126 = arith.maxsi %58, %c0_i32 : i32
      %127 = arith.subi %1, %c1_i32 : i32
      %128 = arith.minsi %126, %127 : i32
      %129 = arith.extsi %128 : i32 to i64
      %130 = arith.muli %64, %c8_i64 : i64
      %131 = arith.addi %130, %12 : i64
      %132 = arith.muli %131, %c4_i64 : i64
      %133 = llvm.getelementptr %arg1[%132] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %134 = llvm.load %133 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %135 = arith.maxsi %65, %c0_i32 : i32
      %136 = arith.subi %1, %c1_i32 : i32
      %137 = arith.minsi %135, %136 : i32
      %138 = arith.extsi %137 : i32 to i64
      %139 = arith.muli %71, %c8_i64 : i64
      %140 = arith.addi %139, %12 : i64
      %141 = arith.muli %140, %c4_i64 : i64
      %142 = llvm.getelementptr %arg1[%141] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %143 = llvm.load %142 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %144 = arith.select %17, %80, %cst : vector<4xf32>
      %145 = arith.select %24, %89, %cst : vector<4xf32>
      %146 = arith.select %31, %98, %cst : vector<4xf32>
      %147 = arith.select %38, %107, %cst : vector<4xf32>
      %148 = arith.select %45, %116, %cst : vector<4xf32>
      %149 = arith.select %52, %125, %cst : vector<4xf32>
      %150 = arith.select %59, %134, %cst : vector<4xf32>
      %151 = arith.select %66, %143, %cst : vector<4xf32>
      %152 = arith.addf %144, %145 : vector<4xf32>
      %153 = arith.addf %152, %146 : vector<4xf32>
      %154 = arith.addf %153, %147 : vector<4xf32>
      %155 = arith.addf %154, %148 : vector<4xf32>
      %156 = arith.addf %155, %149 : vector<4xf32>
      %157 = arith.addf %156, %150 : vector<4xf32>
      %158 = arith.addf %157, %151 : vector<4xf32>
      %159 = llvm.mlir.poison : !llvm.struct<(vector<4xf32>)>
      %160 = llvm.insertvalue %158, %159[0] : !llvm.struct<(vector<4xf32>)> 
      %161 = "red.all_reduce"(%160, %0, %0, %c0_i32) {blocks = 1 : i64, kinds = ["sum"], rows = 2 : i64, stride = 2 : i64, threads = 4 : i64} : (!llvm.struct<(vector<4xf32>)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(vector<4xf32>)>
      %162 = llvm.extractvalue %161[0] : !llvm.struct<(vector<4xf32>)> 
      %163 = arith.addi %c0_i32, %8 : i32
      %164 = arith.cmpi eq, %163, %c0_i32 : i32
      %165 = arith.andi %10, %164 : i1
      scf.if %165 {
        %166 = arith.muli %12, %c4_i64 : i64
        %167 = llvm.getelementptr %arg0[%166] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        llvm.store %162, %167 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
