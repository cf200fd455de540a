// RUN: redsched-opt %s --split-input-file --red-split-ranks | FileCheck %s

// A maximum and its sum of exponentials share one exchange. This rank has the last 3 columns.
// CHECK-LABEL: @log_sum_exp_0(%arg0: tensor<4x3xf32>)
// CHECK-SAME: -> (tensor<4xf32> {ranks.over = array<i64: 0>, ranks.senders = array<i64: 0, 1>}, tensor<4xf32>
// CHECK-NEXT: %[[PAIR:.*]]:2 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max_sum_exp"}
// CHECK-NEXT: return %[[PAIR]]#0, %[[PAIR]]#1
// CHECK-LABEL: @log_sum_exp_1(%arg0: tensor<4x3xf32>, %arg1: tensor<2x4xf32> {{.*}}, %arg2: tensor<2x4xf32>
// CHECK-SAME: {ranks.cuts = []}
// CHECK-NEXT: "red.reduce"(%arg1) {axes = array<i64: 0>, kind = "max"}
// CHECK: "red.reduce"({{.*}}) {axes = array<i64: 0>, kind = "sum"}
// CHECK-NOT: @log_sum_exp_2
!m = tensor<4x8xf32>
!v = tensor<4xf32>
func.func @log_sum_exp(%x: !m {ranks.cuts = [{dim = 1, mesh = array<i64: 0>, sizes = array<i64: 5, 3>}]}) -> !v
    attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 1>} {
  %max = red.reduce %x kind = max axes = [1] : !m -> !v
  %all = red.broadcast %max dims = [0] : !v -> !m
  %shifted = arith.subf %x, %all : !m
  %terms = math.exp %shifted : !m
  %sum = red.reduce %terms kind = sum axes = [1] : !m -> !v
  %log = math.log %sum : !v
  %result = arith.addf %log, %max : !v
  return %result : !v
}

// -----

// An axis that is kept needs no exchange, and a whole operand is sliced to this rank's piece.
// CHECK-LABEL: @kept_axis_0(%arg0: tensor<1x8xf32>, %arg1: tensor<4x8xf32>)
// CHECK-SAME: -> (tensor<1xf32> {ranks.cuts = [{dim = 0 : i64, mesh = array<i64: 0>, sizes = array<i64: 3, 1>}]})
// CHECK-NEXT: "red.slice"(%arg1) {axis = 0 : i64, start = 3 : i64}
// CHECK-NOT: @kept_axis_1
!m = tensor<4x8xf32>
func.func @kept_axis(%x: !m {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 3, 1>}]}, %y: !m)
    -> tensor<4xf32> attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 1>} {
  %product = arith.mulf %x, %y : !m
  %sum = red.reduce %product kind = sum axes = [1] : !m -> tensor<4xf32>
  return %sum : tensor<4xf32>
}

// -----

// A sum that is only rounded afterwards stays partial.
// CHECK-LABEL: @partial_0(%arg0: tensor<2x4xf32>) -> (tensor<4xbf16>
// CHECK-SAME: {ranks.cuts = [{dim = 0 : i64, mesh = array<i64: 1>, {{.*}}}], ranks.partial = array<i64: 0>}
// CHECK-NOT: @partial_1
func.func @partial(%x: tensor<4x8xf32> {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 2, 2>},
                                                      {dim = 1, mesh = array<i64: 1>, sizes = array<i64: 4, 4>}]})
    -> tensor<8xbf16> attributes {ranks.mesh = array<i64: 2, 2>, ranks.place = array<i64: 0, 1>, ranks.may_be_partial} {
  %sum = red.reduce %x kind = sum axes = [0] : tensor<4x8xf32> -> tensor<8xf32>
  %rounded = arith.truncf %sum : tensor<8xf32> to tensor<8xbf16>
  return %rounded : tensor<8xbf16>
}

// -----

// A total that needs another takes a second exchange. A rank with an empty piece is no sender.
// CHECK-LABEL: @two_sweeps_0(%arg0: tensor<0xf32>) -> (tensor<f32> {{.*}} ranks.senders = array<i64: 0, 2>})
// CHECK-LABEL: @two_sweeps_1(%arg0: tensor<0xf32>, %arg1: tensor<2xf32>
// CHECK-LABEL: @two_sweeps_2(%arg0: tensor<0xf32>, %arg1: tensor<2xf32> {{.*}}, %arg2: tensor<2xf32>
// CHECK-NEXT: "red.reduce"(%arg2) {axes = array<i64: 0>, kind = "sum"}
!v = tensor<8xf32>
func.func @two_sweeps(%x: !v {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 5, 0, 3>}]})
    -> tensor<f32> attributes {ranks.mesh = array<i64: 3>, ranks.place = array<i64: 1>} {
  %min = red.reduce %x kind = min axes = [0] : !v -> tensor<f32>
  %all = red.broadcast %min dims = [] : tensor<f32> -> !v
  %gaps = arith.subf %x, %all : !v
  %sum = red.reduce %gaps kind = sum axes = [0] : !v -> tensor<f32>
  return %sum : tensor<f32>
}

// -----

// A pick from x - max(x) does not wait for the maximum.
// CHECK-LABEL: @pick_0({{.*}}) -> (tensor<4xf32> {{.*}}, tensor<4x1xf32>
// CHECK: "red.gather"(%arg0,
// CHECK-LABEL: @pick_1(
// CHECK-NOT: @pick_2
!m = tensor<4x8xf32>
func.func @pick(%x: !m {ranks.cuts = [{dim = 1, mesh = array<i64: 0>, sizes = array<i64: 4, 4>}]}, %at: tensor<4x1xi64>)
    -> tensor<4x1xf32> attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 1>} {
  %max = red.reduce %x kind = max axes = [1] : !m -> tensor<4xf32>
  %all = red.broadcast %max dims = [0] : tensor<4xf32> -> !m
  %shifted = arith.subf %x, %all : !m
  %picked = red.gather %shifted, %at axis = 1 : !m, tensor<4x1xi64> -> tensor<4x1xf32>
  return %picked : tensor<4x1xf32>
}

// -----

// CHECK-LABEL: @no_mesh(%arg0: tensor<8xf32>)
// CHECK-NEXT: "red.reduce"(%arg0)
func.func @no_mesh(%x: tensor<8xf32>) -> tensor<f32> {
  %sum = red.reduce %x kind = sum axes = [0] : tensor<8xf32> -> tensor<f32>
  return %sum : tensor<f32>
}
