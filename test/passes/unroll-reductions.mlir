// RUN: redsched-opt %s --split-input-file --red-unroll-reductions | FileCheck %s
// RUN: redsched-opt %s --split-input-file --red-unroll-reductions --red-split-domains --pretty | FileCheck %s --check-prefix=KERNEL

// CHECK-LABEL: @products_of_pairs
// CHECK: "red.reduce"{{.*}} inner = array<i64: 2>
// KERNEL-LABEL: @products_of_pairs
// KERNEL: red.axis role = inner
// KERNEL-NEXT: red.split {{.*}} factor = 8
// KERNEL: %[[K:[a-z_0-9]+]] = red.index role = inner extent = 64
// KERNEL: red.fold %{{[a-z_0-9]+}}, %[[K]] kind = sum
func.func @products_of_pairs(%x: tensor<100x64xf32>, %y: tensor<50x64xf32>) -> tensor<100x50xf32> {
  %a = red.broadcast %x dims = [0, 2] : tensor<100x64xf32> -> tensor<100x50x64xf32>
  %b = red.broadcast %y dims = [1, 2] : tensor<50x64xf32> -> tensor<100x50x64xf32>
  %p = arith.mulf %a, %b : tensor<100x50x64xf32>
  %s = red.reduce %p kind = sum axes = [2] : tensor<100x50x64xf32> -> tensor<100x50xf32>
  return %s : tensor<100x50xf32>
}

// -----

// CHECK-LABEL: @best_of_a_few_products
// CHECK: "red.reduce"{{.*}} inner = array<i64: 1>, kind = "sum"
// CHECK: "red.reduce"{{.*}} inner = array<i64: 1>, kind = "max"
// KERNEL-LABEL: @best_of_a_few_products
// KERNEL: %[[N:[a-z_0-9]+]] = red.index role = columns extent = 512
// KERNEL: %[[E:[a-z_0-9]+]] = red.index role = inner extent = 4
// KERNEL: %[[SCORE:[a-z_0-9]+]] = red.fold %{{[a-z_0-9]+}}, %[[N]] kind = sum
// KERNEL: red.fold %[[SCORE]], %[[E]] kind = max
func.func @best_of_a_few_products(%x: tensor<100x512xf32>, %y: tensor<4x512xf32>) -> tensor<100xf32> {
  %a = red.broadcast %x dims = [0, 2] : tensor<100x512xf32> -> tensor<100x4x512xf32>
  %b = red.broadcast %y dims = [1, 2] : tensor<4x512xf32> -> tensor<100x4x512xf32>
  %p = arith.mulf %a, %b : tensor<100x4x512xf32>
  %s = red.reduce %p kind = sum axes = [2] : tensor<100x4x512xf32> -> tensor<100x4xf32>
  %best = red.reduce %s kind = max axes = [1] : tensor<100x4xf32> -> tensor<100xf32>
  return %best : tensor<100xf32>
}

// -----

// CHECK-LABEL: @short_rows_in_memory_are_left_alone
// CHECK-NOT: inner
func.func @short_rows_in_memory_are_left_alone(%x: tensor<100x3xf32>) -> tensor<100xf32> {
  %s = red.reduce %x kind = sum axes = [1] : tensor<100x3xf32> -> tensor<100xf32>
  return %s : tensor<100xf32>
}

// -----

// CHECK-LABEL: @components_share_a_distance
// CHECK: "red.reduce"{{.*}}axes = array<i64: 2>, inner = array<i64: 2>
// CHECK: "red.reduce"{{.*}}axes = array<i64: 1>, inner = array<i64: 2>
func.func @components_share_a_distance(%p: tensor<100x3xf32>) -> tensor<100x3xf32> {
  %a = red.broadcast %p dims = [0, 2] : tensor<100x3xf32> -> tensor<100x100x3xf32>
  %b = red.broadcast %p dims = [1, 2] : tensor<100x3xf32> -> tensor<100x100x3xf32>
  %d = arith.subf %b, %a : tensor<100x100x3xf32>
  %q = arith.mulf %d, %d : tensor<100x100x3xf32>
  %r = red.reduce %q kind = sum axes = [2] : tensor<100x100x3xf32> -> tensor<100x100xf32>
  %w = red.broadcast %r dims = [0, 1] : tensor<100x100xf32> -> tensor<100x100x3xf32>
  %f = arith.mulf %d, %w : tensor<100x100x3xf32>
  %s = red.reduce %f kind = sum axes = [1] : tensor<100x100x3xf32> -> tensor<100x3xf32>
  return %s : tensor<100x3xf32>
}
