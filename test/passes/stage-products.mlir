// RUN: redsched-opt %s --split-input-file --red-stage-products --pretty | FileCheck %s

// CHECK-LABEL: @both_sides_are_reduced_in_turn
// CHECK: %[[S:[a-z_0-9]+]] = red.product {{.*}} loose
// CHECK: %[[ROWS:[a-z_0-9]+]] = red.reduce %[[S]] kind = max axes = [1]
// CHECK: red.reduce %[[ROWS]] kind = max axes = [0]
func.func @both_sides_are_reduced_in_turn(%x: tensor<100x64xbf16>, %y: tensor<50x64xbf16>) -> tensor<f32> {
  %s = red.product %x, %y : tensor<100x64xbf16>, tensor<50x64xbf16> -> tensor<100x50xf32>
  %m = red.reduce %s kind = max axes = [0, 1] : tensor<100x50xf32> -> tensor<f32>
  return %m : tensor<f32>
}

// -----

// Its scores are ranked, so all must add their terms in one order.
// CHECK-LABEL: @a_short_top_k_is_one_reduction
// CHECK-NOT: loose
// CHECK: red.reduce {{.*}} kind = top
// CHECK-NOT: red.topk
func.func @a_short_top_k_is_one_reduction(%x: tensor<100x64xbf16>, %y: tensor<50x64xbf16>) -> tensor<100x3xi64> {
  %s = red.product %x, %y : tensor<100x64xbf16>, tensor<50x64xbf16> -> tensor<100x50xf32>
  %i = red.topk %s axes = [1] : tensor<100x50xf32> -> tensor<100x3xi64>
  return %i : tensor<100x3xi64>
}

// -----

// CHECK-LABEL: @one_score_of_each_row_is_picked_in_the_sweep
// CHECK: arith.select
// CHECK: red.reduce {{.*}} kind = max axes = [1]
// CHECK-NOT: red.gather
func.func @one_score_of_each_row_is_picked_in_the_sweep(
    %x: tensor<100x64xbf16>, %y: tensor<50x64xbf16>, %i: tensor<100x1xi64>) -> tensor<100x1xf32> {
  %s = red.product %x, %y : tensor<100x64xbf16>, tensor<50x64xbf16> -> tensor<100x50xf32>
  %p = red.gather %s, %i axis = 1 : tensor<100x50xf32>, tensor<100x1xi64> -> tensor<100x1xf32>
  return %p : tensor<100x1xf32>
}
