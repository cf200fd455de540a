// RUN: redsched-opt %s --red-lower-collectives | FileCheck %s --implicit-check-not=nvvm.barrier --implicit-check-not=shfl
!sum = !llvm.struct<(f32)>

gpu.module @kernels {
  // CHECK-LABEL: @part_of_a_warp
  // CHECK-COUNT-3: nvvm.shfl.sync bfly
  gpu.func @part_of_a_warp(%partials: !sum, %shared: !llvm.ptr<3>, %turn: i32) kernel
      attributes {known_block_size = array<i32: 8, 4, 1>} {
    %totals = "red.all_reduce"(%partials, %shared, %shared, %turn)
        {kinds = ["sum"], threads = 8, rows = 4, blocks = 1} : (!sum, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !sum
    gpu.return
  }

  // CHECK-LABEL: @block_of_x_and_y
  // CHECK-COUNT-5: nvvm.shfl.sync bfly
  // CHECK: llvm.store
  // CHECK: nvvm.barrier0
  // CHECK-COUNT-4: llvm.load
  gpu.func @block_of_x_and_y(%partials: !sum, %shared: !llvm.ptr<3>, %turn: i32) kernel
      attributes {known_block_size = array<i32: 8, 16, 1>} {
    %totals = "red.all_reduce"(%partials, %shared, %shared, %turn)
        {kinds = ["sum"], threads = 128, rows = 1, blocks = 1} : (!sum, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !sum
    gpu.return
  }

  // Three blocks of two warps send 4 bytes each.
  // CHECK-LABEL: @cluster
  // CHECK-COUNT-5: nvvm.shfl.sync bfly
  // CHECK: nvvm.mbarrier.arrive.expect_tx %{{.*}}, %c24_i32
  // CHECK-COUNT-2: nvvm.mapa
  // CHECK: st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32
  // CHECK: nvvm.mbarrier.try_wait.parity {{.*}}red.cluster_scope
  // CHECK-COUNT-6: llvm.load
  gpu.func @cluster(%partials: !sum, %shared: !llvm.ptr<3>, %turn: i32) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %totals = "red.all_reduce"(%partials, %shared, %shared, %turn)
        {kinds = ["sum"], threads = 64, rows = 1, blocks = 3} : (!sum, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !sum
    gpu.return
  }
}
