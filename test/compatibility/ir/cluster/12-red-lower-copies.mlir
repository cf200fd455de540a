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
      %c10000000_i32 = arith.constant 10000000 : i32
      %c0_i32 = arith.constant 0 : i32
      %c1_i32 = arith.constant 1 : i32
      %c0_i32_0 = arith.constant 0 : i32
      %c1_i32_1 = arith.constant 1 : i32
      %c0_i32_2 = arith.constant 0 : i32
      %cst = arith.constant 0xFF800000 : f32
      %c10000000_i32_3 = arith.constant 10000000 : i32
      %c4_i32 = arith.constant 4 : i32
      %c0_i32_4 = arith.constant 0 : i32
      %c8_i32 = arith.constant 8 : i32
      %c31_i32 = arith.constant 31 : i32
      %c1_i32_5 = arith.constant 1 : i32
      %c32_i32 = arith.constant 32 : i32
      %c3_i32 = arith.constant 3 : i32
      %c-1_i32 = arith.constant -1 : i32
      %c2_i32 = arith.constant 2 : i32
      %cst_6 = arith.constant 0xFF800000 : f32
      %c48_i64 = arith.constant 48 : i64
      %cst_7 = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c-16_i32 = arith.constant -16 : i32
      %c15_i32 = arith.constant 15 : i32
      %c56_i32 = arith.constant 56 : i32
      %c32_i32_8 = arith.constant 32 : i32
      %c20_i64 = arith.constant 20 : i64
      %c4_i64 = arith.constant 4 : i64
      %c1_i64 = arith.constant 1 : i64
      %c0_i32_9 = arith.constant 0 : i32
      %c56_i64 = arith.constant 56 : i64
      %c32_i64 = arith.constant 32 : i64
      %c4_i32_10 = arith.constant 4 : i32
      %c8_i32_11 = arith.constant 8 : i32
      %c2_i32_12 = arith.constant 2 : i32
      %c16_i64 = arith.constant 16 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %1 = arith.trunci %c16_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.divui %2, %c2_i32_12 : i32
      %4 = arith.extsi %3 : i32 to i64
      %5 = nvvm.read.ptx.sreg.ctaid.x : i32
      %6 = arith.remui %5, %c2_i32_12 : i32
      %7 = arith.muli %6, %c8_i32_11 : i32
      %8 = nvvm.read.ptx.sreg.tid.x : i32
      %9 = arith.muli %8, %c4_i32_10 : i32
      %10 = llvm.getelementptr %0[%c32_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %11 = nvvm.read.ptx.sreg.tid.x : i32
      %12 = arith.cmpi eq, %11, %c0_i32_2 : i32
      scf.if %12 {
        nvvm.mbarrier.init %10, %c1_i32_1 : !llvm.ptr<3>, i32
        nvvm.fence.mbarrier.init
      }
      nvvm.cluster.arrive.relaxed {aligned}
      %13 = llvm.getelementptr %0[%c56_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %14 = nvvm.read.ptx.sreg.tid.x : i32
      %15 = arith.cmpi eq, %14, %c0_i32_0 : i32
      scf.if %15 {
        nvvm.mbarrier.init %13, %c1_i32 : !llvm.ptr<3>, i32
        nvvm.fence.mbarrier.init
      }
      nvvm.barrier0
      %16 = arith.addi %4, %c0_i64 : i64
      %17 = arith.cmpi eq, %9, %c0_i32_9 : i32
      scf.if %17 {
        %142 = arith.cmpi slt, %16, %arg2 : i64
        %143 = arith.subi %arg2, %c1_i64 : i64
        %144 = arith.minsi %16, %143 : i64
        %145 = arith.muli %144, %c16_i64 : i64
        %146 = arith.muli %145, %c4_i64 : i64
        %147 = llvm.getelementptr %arg0[%146] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %148 = arith.muli %144, %c16_i64 : i64
        %149 = arith.muli %arg2, %c16_i64 : i64
        %150 = arith.subi %149, %148 : i64
        %151 = arith.subi %150, %c16_i64 : i64
        %152 = arith.minsi %148, %c20_i64 : i64
        %153 = arith.trunci %152 : i64 to i32
        %154 = arith.minsi %151, %c20_i64 : i64
        %155 = arith.trunci %154 : i64 to i32
        %156 = arith.subi %c0_i32_9, %153 : i32
        %157 = arith.muli %156, %c4_i32_10 : i32
        %158 = arith.addi %1, %155 : i32
        %159 = arith.muli %158, %c4_i32_10 : i32
        %160 = arith.muli %c0_i32_9, %c32_i32_8 : i32
        %161 = llvm.getelementptr %0[%160] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
        %162 = arith.muli %c0_i32_9, %c8_i32_11 : i32
        %163 = arith.addi %162, %c56_i32 : i32
        %164 = llvm.getelementptr %0[%163] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
        %165 = arith.muli %7, %c4_i32_10 : i32
        %166 = arith.addi %7, %c8_i32_11 : i32
        %167 = arith.minsi %166, %1 : i32
        %168 = arith.muli %167, %c4_i32_10 : i32
        %169 = arith.subi %168, %165 : i32
        %170 = arith.maxsi %169, %c0_i32_9 : i32
        %171 = llvm.getelementptr %147[%165] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
        %172 = arith.addi %170, %c15_i32 : i32
        %173 = arith.andi %172, %c-16_i32 : i32
        %174 = arith.subi %173, %c0_i32 : i32
        %175 = nvvm.mbarrier.arrive.expect_tx %164, %174 : !llvm.ptr<3>, i32 -> i64
        %176 = arith.cmpi sgt, %173, %c0_i32 : i32
        scf.if %176 {
          %177 = llvm.getelementptr %161[%c0_i32] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
          %178 = llvm.getelementptr %171[%c0_i32] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
          %179 = arith.subi %173, %c0_i32 : i32
          %180 = llvm.addrspacecast %177 : !llvm.ptr<3> to !llvm.ptr<7>
          nvvm.cp.async.bulk.shared.cluster.global %180, %178, %164, %179 : !llvm.ptr<7>, <1>
        }
      }
      %18 = arith.cmpi slt, %16, %arg2 : i64
      %19 = arith.subi %arg2, %c1_i64 : i64
      %20 = arith.minsi %16, %19 : i64
      %21 = arith.addi %7, %9 : i32
      %22 = arith.muli %20, %c16_i64 : i64
      %23 = arith.muli %22, %c4_i64 : i64
      %24 = llvm.getelementptr %arg0[%23] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %25 = arith.muli %20, %c16_i64 : i64
      %26 = arith.muli %arg2, %c16_i64 : i64
      %27 = arith.subi %26, %25 : i64
      %28 = arith.subi %27, %c16_i64 : i64
      %29 = arith.minsi %25, %c20_i64 : i64
      %30 = arith.trunci %29 : i64 to i32
      %31 = arith.minsi %28, %c20_i64 : i64
      %32 = arith.trunci %31 : i64 to i32
      %33 = arith.subi %c0_i32_9, %30 : i32
      %34 = arith.muli %33, %c4_i32_10 : i32
      %35 = arith.addi %1, %32 : i32
      %36 = arith.muli %35, %c4_i32_10 : i32
      %37 = arith.muli %c0_i32_9, %c32_i32_8 : i32
      %38 = llvm.getelementptr %0[%37] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %39 = arith.muli %7, %c4_i32_10 : i32
      %40 = arith.subi %c0_i32_9, %39 : i32
      %41 = llvm.getelementptr %38[%40] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %42 = arith.muli %c0_i32_9, %c8_i32_11 : i32
      %43 = arith.addi %42, %c56_i32 : i32
      %44 = llvm.getelementptr %0[%43] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      nvvm.mbarrier.try_wait.parity %44, %c0_i32_9, %c10000000_i32 : !llvm.ptr<3>, i32, i32
      %45 = arith.addi %21, %c0_i32_9 : i32
      %cst_13 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %46 = vector.broadcast %45 : i32 to vector<4xi32>
      %47 = arith.addi %cst_13, %46 : vector<4xi32>
      %48 = arith.extsi %47 : vector<4xi32> to vector<4xi64>
      %49 = arith.muli %45, %c4_i32_10 : i32
      %50 = llvm.getelementptr %41[%49] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %51 = llvm.load %50 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
      %52 = vector.shuffle %51, %51 [0, 1] : vector<4xf32>, vector<4xf32>
      %53 = vector.shuffle %51, %51 [2, 3] : vector<4xf32>, vector<4xf32>
      %54 = arith.maximumf %52, %53 : vector<2xf32>
      %55:2 = vector.to_elements %54 : vector<2xf32>
      %56 = arith.maximumf %55#0, %55#1 : f32
      nvvm.cluster.wait {aligned}
      %57 = llvm.mlir.poison : !llvm.struct<(f32)>
      %58 = llvm.insertvalue %56, %57[0] : !llvm.struct<(f32)> 
      %59 = llvm.getelementptr %0[%c48_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %60 = llvm.getelementptr %0[%c32_i64] : (!llvm.ptr<3>, i64) -> !llvm.ptr<3>, i8
      %61 = nvvm.read.ptx.sreg.tid.x : i32
      %62 = arith.remui %61, %c2_i32 : i32
      %63 = arith.divui %61, %c2_i32 : i32
      %64 = llvm.extractvalue %58[0] : !llvm.struct<(f32)> 
      %65 = arith.remui %61, %c32_i32 : i32
      %66 = arith.remui %62, %c2_i32 : i32
      %67 = arith.subi %65, %66 : i32
      %68 = arith.shli %c3_i32, %67 : i32
      %69 = llvm.bitcast %64 : f32 to i32
      %70 = nvvm.shfl.sync  bfly %68, %69, %c1_i32_5, %c31_i32 : i32 -> i32
      %71 = llvm.bitcast %70 : i32 to f32
      %72 = arith.maximumf %64, %71 : f32
      %73 = arith.andi %c0_i32_9, %c1_i32_5 : i32
      %74 = arith.muli %73, %c8_i32 : i32
      %75 = llvm.getelementptr %59[%74] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %76 = arith.andi %c0_i32_9, %c1_i32_5 : i32
      %77 = arith.muli %76, %c8_i32 : i32
      %78 = llvm.getelementptr %60[%77] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %79 = arith.cmpi eq, %61, %c0_i32_4 : i32
      scf.if %79 {
        %142 = nvvm.mbarrier.arrive.expect_tx %78, %c8_i32 : !llvm.ptr<3>, i32 -> i64
      }
      %80 = nvvm.read.ptx.sreg.ctaid.x : i32
      %81 = arith.remui %80, %c2_i32 : i32
      %82 = arith.divui %62, %c2_i32 : i32
      %83 = arith.addi %81, %82 : i32
      %84 = arith.addi %63, %83 : i32
      %85 = arith.muli %84, %c4_i32 : i32
      %86 = llvm.getelementptr %75[%85] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %87 = nvvm.read.ptx.sreg.cluster.ctarank : i32
      %88 = arith.subi %87, %81 : i32
      %89 = arith.remui %62, %c2_i32 : i32
      %90 = arith.cmpi slt, %89, %c2_i32 : i32
      scf.if %90 {
        %142 = llvm.bitcast %72 : f32 to i32
        %143 = arith.addi %88, %89 : i32
        %144 = nvvm.mapa %86, %143 : !llvm.ptr<3> -> !llvm.ptr<7>
        %145 = llvm.ptrtoint %144 : !llvm.ptr<7> to i32
        %146 = nvvm.mapa %78, %143 : !llvm.ptr<3> -> !llvm.ptr<7>
        %147 = llvm.ptrtoint %146 : !llvm.ptr<7> to i32
        llvm.inline_asm has_side_effects "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [$0], $2, [$1];", "r,r,r,~{memory}" %145, %147, %142 : (i32, i32, i32) -> ()
      }
      %91 = arith.shrui %c0_i32_9, %c1_i32_5 : i32
      %92 = arith.andi %91, %c1_i32_5 : i32
      nvvm.mbarrier.try_wait.parity %78, %92, %c10000000_i32_3 : !llvm.ptr<3>, i32, i32
      %93 = llvm.bitcast %cst : f32 to i32
      %94 = vector.from_elements %93 : vector<1xi32>
      %95 = arith.addi %63, %c0_i32_4 : i32
      %96 = arith.muli %95, %c4_i32 : i32
      %97 = llvm.getelementptr %75[%96] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %98 = llvm.load %97 {alignment = 4 : i64} : !llvm.ptr<3> -> vector<1xi32>
      %99 = vector.to_elements %98 : vector<1xi32>
      %100 = llvm.bitcast %99 : i32 to f32
      %101 = arith.addi %c0_i32_4, %c1_i32_5 : i32
      %102 = arith.addi %63, %101 : i32
      %103 = arith.muli %102, %c4_i32 : i32
      %104 = llvm.getelementptr %75[%103] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %105 = llvm.load %104 {alignment = 4 : i64} : !llvm.ptr<3> -> vector<1xi32>
      %106 = vector.to_elements %105 : vector<1xi32>
      %107 = llvm.bitcast %106 : i32 to f32
      %108 = arith.remui %61, %c32_i32 : i32
      %109 = arith.remui %62, %c2_i32 : i32
      %110 = arith.subi %108, %109 : i32
      %111 = arith.shli %c3_i32, %110 : i32
      %112 = arith.maximumf %100, %107 : f32
      %113 = llvm.mlir.poison : !llvm.struct<(f32)>
      %114 = llvm.insertvalue %112, %113[0] : !llvm.struct<(f32)> 
      %115 = llvm.extractvalue %114[0] : !llvm.struct<(f32)> 
      %116 = arith.muli %20, %c16_i64 : i64
      %117 = arith.muli %116, %c4_i64 : i64
      %118 = llvm.getelementptr %arg1[%117] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %119 = arith.muli %20, %c16_i64 : i64
      %120 = arith.muli %arg2, %c16_i64 : i64
      %121 = arith.subi %120, %119 : i64
      %122 = arith.subi %121, %c16_i64 : i64
      %123 = arith.minsi %119, %c20_i64 : i64
      %124 = arith.trunci %123 : i64 to i32
      %125 = arith.minsi %122, %c20_i64 : i64
      %126 = arith.trunci %125 : i64 to i32
      %127 = arith.subi %c0_i32_9, %124 : i32
      %128 = arith.muli %127, %c4_i32_10 : i32
      %129 = arith.addi %1, %126 : i32
      %130 = arith.muli %129, %c4_i32_10 : i32
      %131 = arith.addi %21, %c0_i32_9 : i32
      %cst_14 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
      %132 = vector.broadcast %131 : i32 to vector<4xi32>
      %133 = arith.addi %cst_14, %132 : vector<4xi32>
      %134 = arith.extsi %133 : vector<4xi32> to vector<4xi64>
      %135 = arith.muli %131, %c4_i32_10 : i32
      %136 = llvm.getelementptr %41[%135] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %137 = llvm.load %136 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
      %138 = vector.broadcast %115 : f32 to vector<4xf32>
      %139 = arith.subf %137, %138 : vector<4xf32>
      %140 = arith.muli %131, %c4_i32_10 : i32
      %141 = llvm.getelementptr %118[%140] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      scf.if %18 {
        llvm.store %139, %141 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
