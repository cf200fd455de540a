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
    llvm.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: i64) attributes {gpu.kernel, gpu.known_block_size = array<i32: 2, 1, 1>, nvvm.kernel, nvvm.maxntid = array<i32: 2, 1, 1>} {
      %0 = llvm.mlir.constant(10000000 : i32) : i32
      %1 = llvm.mlir.constant(0 : i32) : i32
      %2 = llvm.mlir.constant(1 : i32) : i32
      %3 = llvm.mlir.constant(4 : i32) : i32
      %4 = llvm.mlir.constant(8 : i32) : i32
      %5 = llvm.mlir.constant(31 : i32) : i32
      %6 = llvm.mlir.constant(32 : i32) : i32
      %7 = llvm.mlir.constant(3 : i32) : i32
      %8 = llvm.mlir.constant(2 : i32) : i32
      %9 = llvm.mlir.constant(-16 : i32) : i32
      %10 = llvm.mlir.constant(15 : i32) : i32
      %11 = llvm.mlir.constant(4 : i64) : i64
      %12 = llvm.mlir.constant(1 : i64) : i64
      %13 = llvm.mlir.constant(16 : i64) : i64
      %14 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %15 = llvm.mlir.constant(16 : i32) : i32
      %16 = nvvm.read.ptx.sreg.ctaid.x : i32
      %17 = llvm.udiv %16, %8 : i32
      %18 = llvm.sext %17 : i32 to i64
      %19 = nvvm.read.ptx.sreg.ctaid.x : i32
      %20 = llvm.urem %19, %8 : i32
      %21 = llvm.mul %20, %4 : i32
      %22 = nvvm.read.ptx.sreg.tid.x : i32
      %23 = llvm.mul %22, %3 : i32
      %24 = llvm.getelementptr %14[32] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      %25 = nvvm.read.ptx.sreg.tid.x : i32
      %26 = llvm.icmp "eq" %25, %1 : i32
      llvm.cond_br %26, ^bb1, ^bb2
    ^bb1:  // pred: ^bb0
      nvvm.mbarrier.init %24, %2 : !llvm.ptr<3>, i32
      nvvm.fence.mbarrier.init
      llvm.br ^bb2
    ^bb2:  // 2 preds: ^bb0, ^bb1
      nvvm.cluster.arrive.relaxed {aligned}
      %27 = llvm.getelementptr %14[56] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      %28 = nvvm.read.ptx.sreg.tid.x : i32
      %29 = llvm.icmp "eq" %28, %1 : i32
      llvm.cond_br %29, ^bb3, ^bb4
    ^bb3:  // pred: ^bb2
      nvvm.mbarrier.init %27, %2 : !llvm.ptr<3>, i32
      nvvm.fence.mbarrier.init
      llvm.br ^bb4
    ^bb4:  // 2 preds: ^bb2, ^bb3
      nvvm.barrier0
      %30 = llvm.icmp "eq" %23, %1 : i32
      llvm.cond_br %30, ^bb5, ^bb8
    ^bb5:  // pred: ^bb4
      %31 = llvm.sub %arg2, %12 : i64
      %32 = llvm.intr.smin(%18, %31) : (i64, i64) -> i64
      %33 = llvm.mul %32, %13 : i64
      %34 = llvm.mul %33, %11 : i64
      %35 = llvm.getelementptr %arg0[%34] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %36 = llvm.getelementptr %14[56] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      %37 = llvm.mul %21, %3 : i32
      %38 = llvm.add %21, %4 : i32
      %39 = llvm.intr.smin(%38, %15) : (i32, i32) -> i32
      %40 = llvm.mul %39, %3 : i32
      %41 = llvm.sub %40, %37 : i32
      %42 = llvm.intr.smax(%41, %1) : (i32, i32) -> i32
      %43 = llvm.getelementptr %35[%37] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %44 = llvm.add %42, %10 : i32
      %45 = llvm.and %44, %9 : i32
      %46 = nvvm.mbarrier.arrive.expect_tx %36, %45 : !llvm.ptr<3>, i32 -> i64
      %47 = llvm.icmp "sgt" %45, %1 : i32
      llvm.cond_br %47, ^bb6, ^bb7
    ^bb6:  // pred: ^bb5
      %48 = llvm.addrspacecast %14 : !llvm.ptr<3> to !llvm.ptr<7>
      nvvm.cp.async.bulk.shared.cluster.global %48, %43, %36, %45 : !llvm.ptr<7>, <1>
      llvm.br ^bb7
    ^bb7:  // 2 preds: ^bb5, ^bb6
      llvm.br ^bb8
    ^bb8:  // 2 preds: ^bb4, ^bb7
      %49 = llvm.icmp "slt" %18, %arg2 : i64
      %50 = llvm.sub %arg2, %12 : i64
      %51 = llvm.intr.smin(%18, %50) : (i64, i64) -> i64
      %52 = llvm.add %21, %23 : i32
      %53 = llvm.mul %21, %3 : i32
      %54 = llvm.sub %1, %53 : i32
      %55 = llvm.getelementptr %14[%54] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %56 = llvm.getelementptr %14[56] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      llvm.inline_asm has_side_effects asm_dialect = att "{\0A\09.reg .pred       P1; \0A\09LAB_WAIT: \0A\09mbarrier.try_wait.parity.shared.b64 P1, [$0], $1, $2; \0A\09@P1 bra.uni DONE; \0A\09bra.uni     LAB_WAIT; \0A\09DONE: \0A\09}", "r,n,n" %56, %1, %0 : (!llvm.ptr<3>, i32, i32) -> ()
      %57 = llvm.mul %52, %3 : i32
      %58 = llvm.getelementptr %55[%57] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %59 = llvm.load %58 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
      %60 = llvm.shufflevector %59, %59 [0, 1] : vector<4xf32> 
      %61 = llvm.shufflevector %59, %59 [2, 3] : vector<4xf32> 
      %62 = llvm.intr.maximum(%60, %61) : (vector<2xf32>, vector<2xf32>) -> vector<2xf32>
      %63 = llvm.mlir.constant(0 : i64) : i64
      %64 = llvm.extractelement %62[%63 : i64] : vector<2xf32>
      %65 = llvm.mlir.constant(1 : i64) : i64
      %66 = llvm.extractelement %62[%65 : i64] : vector<2xf32>
      %67 = llvm.intr.maximum(%64, %66) : (f32, f32) -> f32
      nvvm.cluster.wait {aligned}
      %68 = llvm.getelementptr %14[48] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      %69 = llvm.getelementptr %14[32] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
      %70 = nvvm.read.ptx.sreg.tid.x : i32
      %71 = llvm.urem %70, %8 : i32
      %72 = llvm.udiv %70, %8 : i32
      %73 = llvm.urem %70, %6 : i32
      %74 = llvm.urem %71, %8 : i32
      %75 = llvm.sub %73, %74 : i32
      %76 = llvm.shl %7, %75 : i32
      %77 = llvm.bitcast %67 : f32 to i32
      %78 = nvvm.shfl.sync  bfly %76, %77, %2, %5 : i32 -> i32
      %79 = llvm.bitcast %78 : i32 to f32
      %80 = llvm.intr.maximum(%67, %79) : (f32, f32) -> f32
      %81 = llvm.icmp "eq" %70, %1 : i32
      llvm.cond_br %81, ^bb9, ^bb10
    ^bb9:  // pred: ^bb8
      %82 = nvvm.mbarrier.arrive.expect_tx %69, %4 : !llvm.ptr<3>, i32 -> i64
      llvm.br ^bb10
    ^bb10:  // 2 preds: ^bb8, ^bb9
      %83 = nvvm.read.ptx.sreg.ctaid.x : i32
      %84 = llvm.urem %83, %8 : i32
      %85 = llvm.udiv %71, %8 : i32
      %86 = llvm.add %84, %85 : i32
      %87 = llvm.add %72, %86 : i32
      %88 = llvm.mul %87, %3 : i32
      %89 = llvm.getelementptr %68[%88] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %90 = nvvm.read.ptx.sreg.cluster.ctarank : i32
      %91 = llvm.sub %90, %84 : i32
      %92 = llvm.urem %71, %8 : i32
      %93 = llvm.icmp "slt" %92, %8 : i32
      llvm.cond_br %93, ^bb11, ^bb12
    ^bb11:  // pred: ^bb10
      %94 = llvm.bitcast %80 : f32 to i32
      %95 = llvm.add %91, %92 : i32
      %96 = nvvm.mapa %89, %95 : !llvm.ptr<3> -> !llvm.ptr<7>
      %97 = llvm.ptrtoint %96 : !llvm.ptr<7> to i32
      %98 = nvvm.mapa %69, %95 : !llvm.ptr<3> -> !llvm.ptr<7>
      %99 = llvm.ptrtoint %98 : !llvm.ptr<7> to i32
      llvm.inline_asm has_side_effects "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [$0], $2, [$1];", "r,r,r,~{memory}" %97, %99, %94 : (i32, i32, i32) -> ()
      llvm.br ^bb12
    ^bb12:  // 2 preds: ^bb10, ^bb11
      llvm.inline_asm has_side_effects asm_dialect = att "{\0A\09.reg .pred       P1; \0A\09LAB_WAIT: \0A\09mbarrier.try_wait.parity.shared.b64 P1, [$0], $1, $2; \0A\09@P1 bra.uni DONE; \0A\09bra.uni     LAB_WAIT; \0A\09DONE: \0A\09}", "r,n,n" %69, %1, %0 : (!llvm.ptr<3>, i32, i32) -> ()
      %100 = llvm.mul %72, %3 : i32
      %101 = llvm.getelementptr %68[%100] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %102 = llvm.load %101 {alignment = 4 : i64} : !llvm.ptr<3> -> vector<1xi32>
      %103 = llvm.mlir.constant(0 : i64) : i64
      %104 = llvm.extractelement %102[%103 : i64] : vector<1xi32>
      %105 = llvm.bitcast %104 : i32 to f32
      %106 = llvm.add %72, %2 : i32
      %107 = llvm.mul %106, %3 : i32
      %108 = llvm.getelementptr %68[%107] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %109 = llvm.load %108 {alignment = 4 : i64} : !llvm.ptr<3> -> vector<1xi32>
      %110 = llvm.mlir.constant(0 : i64) : i64
      %111 = llvm.extractelement %109[%110 : i64] : vector<1xi32>
      %112 = llvm.bitcast %111 : i32 to f32
      %113 = llvm.intr.maximum(%105, %112) : (f32, f32) -> f32
      %114 = llvm.mul %51, %13 : i64
      %115 = llvm.mul %114, %11 : i64
      %116 = llvm.getelementptr %arg1[%115] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %117 = llvm.mul %52, %3 : i32
      %118 = llvm.getelementptr %55[%117] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %119 = llvm.load %118 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
      %120 = llvm.mlir.poison : vector<4xf32>
      %121 = llvm.mlir.constant(0 : i32) : i32
      %122 = llvm.insertelement %113, %120[%121 : i32] : vector<4xf32>
      %123 = llvm.shufflevector %122, %120 [0, 0, 0, 0] : vector<4xf32> 
      %124 = llvm.fsub %119, %123 : vector<4xf32>
      %125 = llvm.mul %52, %3 : i32
      %126 = llvm.getelementptr %116[%125] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      llvm.cond_br %49, ^bb13, ^bb14
    ^bb13:  // pred: ^bb12
      llvm.store %124, %126 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      llvm.br ^bb14
    ^bb14:  // 2 preds: ^bb12, ^bb13
      llvm.return
    }
  }
}
