// RUN: redsched-opt %s --split-input-file --red-unroll-reductions | FileCheck %s

// CHECK-LABEL: @products_of_pairs
// CHECK-NOT: red.reduce
// CHECK-COUNT-2: math.fma
// CHECK-NOT: red.reduce
func.func @products_of_pairs(%x: tensor<100x3xf32>, %y: tensor<50x3xf32>) -> tensor<100x50xf32> {
  %a = "red.broadcast"(%x) {dims = array<i64: 0, 2>} : (tensor<100x3xf32>) -> tensor<100x50x3xf32>
  %b = "red.broadcast"(%y) {dims = array<i64: 1, 2>} : (tensor<50x3xf32>) -> tensor<100x50x3xf32>
  %p = arith.mulf %a, %b : tensor<100x50x3xf32>
  %s = "red.reduce"(%p) {kind = "sum", axes = array<i64: 2>} : (tensor<100x50x3xf32>) -> tensor<100x50xf32>
  return %s : tensor<100x50xf32>
}

// -----

// CHECK-LABEL: @short_rows_in_memory_are_left_alone
// CHECK-NEXT: "red.reduce"(%arg0)
func.func @short_rows_in_memory_are_left_alone(%x: tensor<100x3xf32>) -> tensor<100xf32> {
  %s = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<100x3xf32>) -> tensor<100xf32>
  return %s : tensor<100xf32>
}
