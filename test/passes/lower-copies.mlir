// RUN: redsched-opt %s --red-lower-copies | FileCheck %s

gpu.module @kernels {
  // CHECK-LABEL: @whole_granules
  // CHECK: scf.if
  // CHECK-COUNT-2: nvvm.mbarrier.init
  // CHECK: nvvm.fence.mbarrier.init
  // CHECK: nvvm.barrier0
  // CHECK-NOT: llvm.load
  // CHECK: nvvm.mbarrier.arrive.expect_tx
  // CHECK: nvvm.cp.async.bulk.shared.cluster.global
  // CHECK: nvvm.mbarrier.try_wait.parity
  gpu.func @whole_granules(%shared: !llvm.ptr<3>, %x: !llvm.ptr<1>, %n: i32) kernel
      attributes {known_block_size = array<i32: 32, 1, 1>} {
    "red.copy_open"(%shared) {count = 2, copies = 1} : (!llvm.ptr<3>) -> ()
    "red.copy_start"(%shared, %x, %n, %shared) {element_bytes = 4} : (!llvm.ptr<3>, !llvm.ptr<1>, i32, !llvm.ptr<3>) -> ()
    "red.copy_wait"(%shared, %n) : (!llvm.ptr<3>, i32) -> ()
    gpu.return
  }

  // CHECK-LABEL: @edges_of_the_tensor
  // CHECK-COUNT-4: llvm.load {{.*}} -> i32
  // CHECK: llvm.store {{.*}} : vector<4xi32>, !llvm.ptr<3>
  // CHECK-COUNT-4: llvm.load {{.*}} -> i32
  // CHECK: nvvm.cp.async.bulk.shared.cluster.global
  gpu.func @edges_of_the_tensor(%shared: !llvm.ptr<3>, %x: !llvm.ptr<1>, %n: i32, %low: i32, %high: i32) kernel
      attributes {known_block_size = array<i32: 32, 1, 1>} {
    "red.copy_start"(%shared, %x, %n, %shared, %low, %high) {element_bytes = 4}
        : (!llvm.ptr<3>, !llvm.ptr<1>, i32, !llvm.ptr<3>, i32, i32) -> ()
    gpu.return
  }
}
