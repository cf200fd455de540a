// RUN: redsched-opt %s --split-input-file --red-stage-reductions | FileCheck %s

// CHECK-LABEL: @groups_of_four_channels
// CHECK: %[[ACROSS:.*]] = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max"} {{.*}} -> tensor<?x32x4xf32>
// CHECK: "red.reduce"(%[[ACROSS]]) {axes = array<i64: 2>, kind = "max"}
func.func @groups_of_four_channels(%x: tensor<?x4096x32x4xf32>) -> tensor<?x32xf32> {
  %y = "red.reduce"(%x) {kind = "max", axes = array<i64: 1, 3>} : (tensor<?x4096x32x4xf32>) -> tensor<?x32xf32>
  return %y : tensor<?x32xf32>
}

// -----

// CHECK-LABEL: @long_pieces_are_left_alone
// CHECK-NEXT: "red.reduce"(%arg0) {axes = array<i64: 0, 2>
func.func @long_pieces_are_left_alone(%x: tensor<128x32x3136xf32>) -> tensor<32xf32> {
  %y = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0, 2>} : (tensor<128x32x3136xf32>) -> tensor<32xf32>
  return %y : tensor<32xf32>
}
