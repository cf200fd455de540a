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
      %c1_i32 = arith.constant 1 : i32
      %c0_i32 = arith.constant 0 : i32
      %cst = arith.constant 0xFF800000 : f32
      %c10000000_i32 = arith.constant 10000000 : i32
      %c4_i32 = arith.constant 4 : i32
      %c0_i32_0 = arith.constant 0 : i32
      %c8_i32 = arith.constant 8 : i32
      %c31_i32 = arith.constant 31 : i32
      %c1_i32_1 = arith.constant 1 : i32
      %c32_i32 = arith.constant 32 : i32
      %c3_i32 = arith.constant 3 : i32
      %c-1_i32 = arith.constant -1 : i32
      %c2_i32 = arith.constant 2 : i32
      %cst_2 = arith.constant 0xFF800000 : f32
      %c48_i64 = arith.constant 48 : i64
      %cst_3 = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c-16_i32 = arith.constant -16 : i32
      %c15_i32 = arith.constant 15 : i32
      %c56_i32 = arith.constant 56 : i32
      %c32_i32_4 = arith.constant 32 : i32
      %c20_i64 = arith.constant 20 : i64
      %c4_i64 = arith.constant 4 : i64
      %c1_i64 = arith.constant 1 : i64
      %c0_i32_5 = arith.constant 0 : i32
      %c56_i64 = arith.constant 56 : i64
      %c32_i64 = arith.constant 32 : i64
      %c4_i32_6 = arith.constant 4 : i32
      %c8_i32_7 = arith.constant 8 : i32
      %c2_i32_8 = arith.constant 2 : i32
      %c16_i64 = arith.constant 16 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %1 = arith.trunci %c16_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.divui %2, %c2_i32_8 : i32
      %4 = arith.extsi %3 : i32 to i64
      %5 = nvvm.read.ptx.sreg.ctaid.x : i32
      %6 = arith.remui %5, %c2_i32_8 : i32
      %7 = arith.muli %6, %c8_i32_7 : i32
      %8 = nvvm.read.ptx.sreg.tid.x : i32
      %9 = arith.muli %8, %c4_i32_6 : i32
      %10 = llvm.getelementptr %0[%c32_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %11 = nvvm.read.ptx.sreg.tid.x : i32
      %12 = arith.cmpi eq, %11, %c0_i32 : i32
      scf.if %12 {
        nvvm.mbarrier.init %10, %c1_i32 : !llvm.ptr<3>, i32
        nvvm.fence.mbarrier.init
      }
      nvvm.cluster.arrive.relaxed {aligned}
      %13 = llvm.getelementptr %0[%c56_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      "red.copy_open"(%13) {copies = 1 : i64, count = 1 : i64} : (!llvm.ptr<3>) -> ()
      %14 = arith.addi %4, %c0_i64 : i64
      %15 = arith.cmpi eq, %9, %c0_i32_5 : i32
      scf.if %15 {
        %140 = arith.cmpi slt, %14, %arg2 : i64
        %141 = arith.subi %arg2, %c1_i64 : i64
        %142 = arith.minsi %14, %141 : i64
        %143 = arith.muli %142, %c16_i64 : i64
        %144 = arith.muli %143, %c4_i64 : i64
        %145 = llvm.getelementptr %arg0[%144] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %146 = arith.muli %142, %c16_i64 : i64
        %147 = arith.muli %arg2, %c16_i64 : i64
        %148 = arith.subi %147, %146 : i64
        %149 = arith.subi %148, %c16_i64 : i64
        %150 = arith.minsi %146, %c20_i64 : i64
        %151 = arith.trunci %150 : i64 to i32
        %152 = arith.minsi %149, %c20_i64 : i64
        %153 = arith.trunci %152 : i64 to i32
        %154 = arith.subi %c0_i32_5, %151 : i32
        %155 = arith.muli %154, %c4_i32_6 : i32
        %156 = arith.addi %1, %153 : i32
        %157 = arith.muli %156, %c4_i32_6 : i32
        %158 = arith.muli %c0_i32_5, %c32_i32_4 : i32
        %159 = llvm.getelementptr %0[%158] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
        %160 = arith.muli %c0_i32_5, %c8_i32_7 : i32
        %161 = arith.addi %160, %c56_i32 : i32
        %162 = llvm.getelementptr %0[%161] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
        %163 = arith.muli %7, %c4_i32_6 : i32
        %164 = arith.addi %7, %c8_i32_7 : i32
        %165 = arith.minsi %164, %1 : i32
        %166 = arith.muli %165, %c4_i32_6 : i32
        %167 = arith.subi %166, %163 : i32
        %168 = arith.maxsi %167, %c0_i32_5 : i32
        %169 = llvm.getelementptr %145[%163] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
        %170 = arith.addi %168, %c15_i32 : i32
        %171 = arith.andi %170, %c-16_i32 : i32
        "red.copy_start"(%159, %169, %171, %162) {element_bytes = 4 : i64} : (!llvm.ptr<3>, !llvm.ptr<1>, i32, !llvm.ptr<3>) -> ()
      }
      %16 = arith.cmpi slt, %14, %arg2 : i64
      %17 = arith.subi %arg2, %c1_i64 : i64
      %18 = arith.minsi %14, %17 : i64
      %19 = arith.addi %7, %9 : i32
      %20 = arith.muli %18, %c16_i64 : i64
      %21 = arith.muli %20, %c4_i64 : i64
      %22 = llvm.getelementptr %arg0[%21] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %23 = arith.muli %18, %c16_i64 : i64
      %24 = arith.muli %arg2, %c16_i64 : i64
      %25 = arith.subi %24, %23 : i64
      %26 = arith.subi %25, %c16_i64 : i64
      %27 = arith.minsi %23, %c20_i64 : i64
      %28 = arith.trunci %27 : i64 to i32
      %29 = arith.minsi %26, %c20_i64 : i64
      %30 = arith.trunci %29 : i64 to i32
      %31 = arith.subi %c0_i32_5, %28 : i32
      %32 = arith.muli %31, %c4_i32_6 : i32
      %33 = arith.addi %1, %30 : i32
      %34 = arith.muli %33, %c4_i32_6 : i32
      %35 = arith.muli %c0_i32_5, %c32_i32_4 : i32
      %36 = llvm.getelementptr %0[%35] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %37 = arith.muli %7, %c4_i32_6 : i32
      %38 = arith.subi %c0_i32_5, %37 : i32
      %39 = llvm.getelementptr %36[%38] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %40 = arith.muli %c0_i32_5, %c8_i32_7 : i32
      %41 = arith.addi %40, %c56_i32 : i32
      %42 = llvm.getelementptr %0[%41] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      "red.copy_wait"(%42, %c0_i32_5) : (!llvm.ptr<3>, i32) -> ()
      %43 = arith.addi %19, %c0_i32_5 : i32
      %cst_9 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %44 = vector.broadcast %43 : i32 to vector<4xi32>
      %45 = arith.addi %cst_9, %44 : vector<4xi32>
      %46 = arith.extsi %45 : vector<4xi32> to vector<4xi64>
      %47 = arith.muli %43, %c4_i32_6 : i32
      %48 = llvm.getelementptr %39[%47] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %49 = llvm.load %48 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
      %50 = vector.shuffle %49, %49 [0, 1] : vector<4xf32>, vector<4xf32>
      %51 = vector.shuffle %49, %49 [2, 3] : vector<4xf32>, vector<4xf32>
      %52 = arith.maximumf %50, %51 : vector<2xf32>
      %53:2 = vector.to_elements %52 : vector<2xf32>
      %54 = arith.maximumf %53#0, %53#1 : f32
      nvvm.cluster.wait {aligned}
      %55 = llvm.mlir.poison : !llvm.struct<(f32)>
      %56 = llvm.insertvalue %54, %55[0] : !llvm.struct<(f32)> 
      %57 = llvm.getelementptr %0[%c48_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %58 = llvm.getelementptr %0[%c32_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %59 = nvvm.read.ptx.sreg.tid.x : i32
      %60 = arith.remui %59, %c2_i32 : i32
      %61 = arith.divui %59, %c2_i32 : i32
      %62 = llvm.extractvalue %56[0] : !llvm.struct<(f32)> 
      %63 = arith.remui %59, %c32_i32 : i32
      %64 = arith.remui %60, %c2_i32 : i32
      %65 = arith.subi %63, %64 : i32
      %66 = arith.shli %c3_i32, %65 : i32
      %67 = llvm.bitcast %62 : f32 to i32
      %68 = nvvm.shfl.sync  bfly %66, %67, %c1_i32_1, %c31_i32 : i32 -> i32
      %69 = llvm.bitcast %68 : i32 to f32
      %70 = arith.maximumf %62, %69 : f32
      %71 = arith.andi %c0_i32_5, %c1_i32_1 : i32
      %72 = arith.muli %71, %c8_i32 : i32
      %73 = llvm.getelementptr %57[%72] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %74 = arith.andi %c0_i32_5, %c1_i32_1 : i32
      %75 = arith.muli %74, %c8_i32 : i32
      %76 = llvm.getelementptr %58[%75] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %77 = arith.cmpi eq, %59, %c0_i32_0 : i32
      scf.if %77 {
        %140 = nvvm.mbarrier.arrive.expect_tx %76, %c8_i32 : !llvm.ptr<3>, i32 -> i64
      }
      %78 = nvvm.read.ptx.sreg.ctaid.x : i32
      %79 = arith.remui %78, %c2_i32 : i32
      %80 = arith.divui %60, %c2_i32 : i32
      %81 = arith.addi %79, %80 : i32
      %82 = arith.addi %61, %81 : i32
      %83 = arith.muli %82, %c4_i32 : i32
      %84 = llvm.getelementptr %73[%83] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %85 = nvvm.read.ptx.sreg.cluster.ctarank : i32
      %86 = arith.subi %85, %79 : i32
      %87 = arith.remui %60, %c2_i32 : i32
      %88 = arith.cmpi slt, %87, %c2_i32 : i32
      scf.if %88 {
        %140 = llvm.bitcast %70 : f32 to i32
        %141 = arith.addi %86, %87 : i32
        %142 = nvvm.mapa %84, %141 : !llvm.ptr<3> -> !llvm.ptr<7>
        %143 = llvm.ptrtoint %142 : !llvm.ptr<7> to i32
        %144 = nvvm.mapa %76, %141 : !llvm.ptr<3> -> !llvm.ptr<7>
        %145 = llvm.ptrtoint %144 : !llvm.ptr<7> to i32
        llvm.inline_asm has_side_effects "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [$0], $2, [$1];", "r,r,r,~{memory}" %143, %145, %140 : (i32, i32, i32) -> ()
      }
      %89 = arith.shrui %c0_i32_5, %c1_i32_1 : i32
      %90 = arith.andi %89, %c1_i32_1 : i32
      nvvm.mbarrier.try_wait.parity %76, %90, %c10000000_i32 : !llvm.ptr<3>, i32, i32
      %91 = llvm.bitcast %cst : f32 to i32
      %92 = vector.from_elements %91 : vector<1xi32>
      %93 = arith.addi %61, %c0_i32_0 : i32
      %94 = arith.muli %93, %c4_i32 : i32
      %95 = llvm.getelementptr %73[%94] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %96 = llvm.load %95 {alignment = 4 : i64} : !llvm.ptr<3> -> vector<1xi32>
      %97 = vector.to_elements %96 : vector<1xi32>
      %98 = llvm.bitcast %97 : i32 to f32
      %99 = arith.addi %c0_i32_0, %c1_i32_1 : i32
      %100 = arith.addi %61, %99 : i32
      %101 = arith.muli %100, %c4_i32 : i32
      %102 = llvm.getelementptr %73[%101] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %103 = llvm.load %102 {alignment = 4 : i64} : !llvm.ptr<3> -> vector<1xi32>
      %104 = vector.to_elements %103 : vector<1xi32>
      %105 = llvm.bitcast %104 : i32 to f32
      %106 = arith.remui %59, %c32_i32 : i32
      %107 = arith.remui %60, %c2_i32 : i32
      %108 = arith.subi %106, %107 : i32
      %109 = arith.shli %c3_i32, %108 : i32
      %110 = arith.maximumf %98, %105 : f32
      %111 = llvm.mlir.poison : !llvm.struct<(f32)>
      %112 = llvm.insertvalue %110, %111[0] : !llvm.struct<(f32)> 
      %113 = llvm.extractvalue %112[0] : !llvm.struct<(f32)> 
      %114 = arith.muli %18, %c16_i64 : i64
      %115 = arith.muli %114, %c4_i64 : i64
      %116 = llvm.getelementptr %arg1[%115] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %117 = arith.muli %18, %c16_i64 : i64
      %118 = arith.muli %arg2, %c16_i64 : i64
      %119 = arith.subi %118, %117 : i64
      %120 = arith.subi %119, %c16_i64 : i64
      %121 = arith.minsi %117, %c20_i64 : i64
      %122 = arith.trunci %121 : i64 to i32
      %123 = arith.minsi %120, %c20_i64 : i64
      %124 = arith.trunci %123 : i64 to i32
      %125 = arith.subi %c0_i32_5, %122 : i32
      %126 = arith.muli %125, %c4_i32_6 : i32
      %127 = arith.addi %1, %124 : i32
      %128 = arith.muli %127, %c4_i32_6 : i32
      %129 = arith.addi %19, %c0_i32_5 : i32
      %cst_10 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %130 = vector.broadcast %129 : i32 to vector<4xi32>
      %131 = arith.addi %cst_10, %130 : vector<4xi32>
      %132 = arith.extsi %131 : vector<4xi32> to vector<4xi64>
      %133 = arith.muli %129, %c4_i32_6 : i32
      %134 = llvm.getelementptr %39[%133] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %135 = llvm.load %134 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
      %136 = vector.broadcast %113 : f32 to vector<4xf32>
      %137 = arith.subf %135, %136 : vector<4xf32>
      %138 = arith.muli %129, %c4_i32_6 : i32
      %139 = llvm.getelementptr %116[%138] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      scf.if %16 {
        llvm.store %137, %139 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
