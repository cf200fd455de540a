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
      %c1_i32 = arith.constant 1 : i32
      %c4_i32 = arith.constant 4 : i32
      %c0_i32 = arith.constant 0 : i32
      %c2_i32 = arith.constant 2 : i32
      %c31_i32 = arith.constant 31 : i32
      %c1_i32_0 = arith.constant 1 : i32
      %c32_i32 = arith.constant 32 : i32
      %c3_i32 = arith.constant 3 : i32
      %c-1_i32 = arith.constant -1 : i32
      %c2_i32_1 = arith.constant 2 : i32
      %cst_2 = arith.constant 0xFF800000 : f32
      %c32_i32_3 = arith.constant 32 : i32
      %c16_i32 = arith.constant 16 : i32
      %c1_i32_4 = arith.constant 1 : i32
      %c2_i32_5 = arith.constant 2 : i32
      %cst_6 = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c4_i64 = arith.constant 4 : i64
      %c1_i64 = arith.constant 1 : i64
      %c0_i32_7 = arith.constant 0 : i32
      %c4_i32_8 = arith.constant 4 : i32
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
      %7 = arith.muli %6, %c4_i32_8 : i32
      %8 = arith.addi %3, %c0_i64 : i64
      %9 = arith.cmpi slt, %8, %c1_i64 : i64
      %10 = arith.subi %c1_i64, %c1_i64 : i64
      %11 = arith.minsi %8, %10 : i64
      %12 = arith.addi %5, %7 : i32
      %13 = arith.muli %c0_i64, %c4_i64 : i64
      %14 = llvm.getelementptr %arg0[%13] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %15 = arith.muli %1, %c4_i32_8 : i32
      %16 = arith.muli %12, %c4_i32_8 : i32
      %17 = llvm.getelementptr %14[%16] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %18 = llvm.load %17 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %19 = arith.addi %12, %c0_i32_7 : i32
      %cst_9 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %20 = vector.broadcast %19 : i32 to vector<4xi32>
      %21 = arith.addi %cst_9, %20 : vector<4xi32>
      %22 = arith.extsi %21 : vector<4xi32> to vector<4xi64>
      %23 = vector.shuffle %18, %18 [0, 1] : vector<4xf32>, vector<4xf32>
      %24 = vector.shuffle %18, %18 [2, 3] : vector<4xf32>, vector<4xf32>
      %25 = arith.maximumf %23, %24 : vector<2xf32>
      %26:2 = vector.to_elements %25 : vector<2xf32>
      %27 = arith.maximumf %26#0, %26#1 : f32
      %28 = llvm.mlir.poison : !llvm.struct<(f32)>
      %29 = llvm.insertvalue %27, %28[0] : !llvm.struct<(f32)> 
      %30 = nvvm.read.ptx.sreg.tid.x : i32
      %31 = arith.remui %30, %c2_i32_1 : i32
      %32 = arith.divui %30, %c2_i32_1 : i32
      %33 = llvm.extractvalue %29[0] : !llvm.struct<(f32)> 
      %34 = arith.remui %30, %c32_i32 : i32
      %35 = arith.remui %31, %c2_i32_1 : i32
      %36 = arith.subi %34, %35 : i32
      %37 = arith.shli %c3_i32, %36 : i32
      %38 = llvm.bitcast %33 : f32 to i32
      %39 = nvvm.shfl.sync  bfly %37, %38, %c1_i32_0, %c31_i32 : i32 -> i32
      %40 = llvm.bitcast %39 : i32 to f32
      %41 = arith.maximumf %33, %40 : f32
      %42 = llvm.mlir.poison : !llvm.struct<(f32)>
      %43 = llvm.insertvalue %41, %42[0] : !llvm.struct<(f32)> 
      %44 = nvvm.read.ptx.sreg.ctaid.x : i32
      %45 = arith.muli %44, %c2_i32_5 : i32
      %46 = arith.andi %c0_i32_7, %c1_i32_4 : i32
      %47 = arith.addi %45, %46 : i32
      %48 = arith.muli %47, %c16_i32 : i32
      %49 = arith.addi %48, %c32_i32_3 : i32
      %50 = llvm.getelementptr %arg2[%49] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %51 = arith.muli %44, %c32_i32_3 : i32
      %52 = llvm.getelementptr %arg2[%51] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %53 = nvvm.read.ptx.sreg.tid.x : i32
      %54 = arith.remui %53, %c2_i32 : i32
      %55 = arith.divui %53, %c2_i32 : i32
      %56 = llvm.extractvalue %43[0] : !llvm.struct<(f32)> 
      %57 = arith.cmpi eq, %54, %c0_i32 : i32
      scf.if %57 {
        %91 = nvvm.read.ptx.sreg.ctaid.y : i32
        %92 = arith.addi %55, %91 : i32
        %93 = arith.muli %92, %c4_i32 : i32
        %94 = llvm.getelementptr %50[%93] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
        %95 = llvm.bitcast %56 : f32 to i32
        %96 = vector.from_elements %95 : vector<1xi32>
        llvm.store %96, %94 {alignment = 4 : i64} : vector<1xi32>, !llvm.ptr<1>
      }
      %58 = arith.addi %c0_i32_7, %c1_i32 : i32
      %59 = arith.muli %58, %c2_i32 : i32
      nvvm.barrier0
      %60 = nvvm.read.ptx.sreg.tid.x : i32
      %61 = arith.cmpi eq, %60, %c0_i32 : i32
      scf.if %61 {
        %91 = llvm.ptrtoint %52 : !llvm.ptr<1> to i64
        llvm.inline_asm has_side_effects "red.release.gpu.global.add.u32 [$0], 1;", "l,~{memory}" %91 : (i64) -> ()
        llvm.inline_asm has_side_effects "{ .reg .pred early; .reg .b32 seen; again: ld.acquire.gpu.global.u32 seen, [$0]; sub.s32 seen, seen, $1; setp.lt.s32 early, seen, 0; @early bra again; }", "l,r,~{memory}" %91, %59 : (i64, i32) -> ()
      }
      nvvm.barrier0
      %62 = llvm.bitcast %cst : f32 to i32
      %63 = vector.from_elements %62 : vector<1xi32>
      %64 = arith.remui %54, %c2_i32 : i32
      %65 = arith.addi %55, %64 : i32
      %66 = arith.muli %65, %c4_i32 : i32
      %67 = llvm.getelementptr %50[%66] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %68 = llvm.load %67 {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xi32>
      %69 = vector.to_elements %68 : vector<1xi32>
      %70 = llvm.bitcast %69 : i32 to f32
      %71 = llvm.mlir.poison : !llvm.struct<(f32)>
      %72 = llvm.insertvalue %70, %71[0] : !llvm.struct<(f32)> 
      %73 = nvvm.read.ptx.sreg.tid.x : i32
      %74 = arith.remui %73, %c2_i32_1 : i32
      %75 = arith.divui %73, %c2_i32_1 : i32
      %76 = llvm.extractvalue %72[0] : !llvm.struct<(f32)> 
      %77 = arith.remui %73, %c32_i32 : i32
      %78 = arith.remui %74, %c2_i32_1 : i32
      %79 = arith.subi %77, %78 : i32
      %80 = arith.shli %c3_i32, %79 : i32
      %81 = llvm.bitcast %76 : f32 to i32
      %82 = nvvm.shfl.sync  bfly %80, %81, %c1_i32_0, %c31_i32 : i32 -> i32
      %83 = llvm.bitcast %82 : i32 to f32
      %84 = arith.maximumf %76, %83 : f32
      %85 = llvm.mlir.poison : !llvm.struct<(f32)>
      %86 = llvm.insertvalue %84, %85[0] : !llvm.struct<(f32)> 
      %87 = llvm.extractvalue %86[0] : !llvm.struct<(f32)> 
      %88 = arith.addi %5, %7 : i32
      %89 = arith.cmpi eq, %88, %c0_i32_7 : i32
      %90 = arith.andi %9, %89 : i1
      scf.if %90 {
        %91 = arith.muli %c0_i64, %c4_i64 : i64
        %92 = llvm.getelementptr %arg1[%91] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        llvm.store %87, %92 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
