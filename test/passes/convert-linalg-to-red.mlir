// RUN: redsched-opt %s --split-input-file --verify-diagnostics --convert-linalg-to-red --red-simplify \
// RUN:   | FileCheck %s --implicit-check-not=linalg. --implicit-check-not=tensor.empty

// CHECK-LABEL: @softmax
// CHECK: arith.extf
// CHECK: "red.reduce"({{.*}}) {axes = array<i64: 1>, kind = "max_sum_exp"}
// CHECK: arith.truncf
func.func @softmax(%x: tensor<4x64xbf16>) -> tensor<4x64xbf16> {
  %empty = tensor.empty() : tensor<4x64xbf16>
  %y = linalg.softmax dimension(1) ins(%x : tensor<4x64xbf16>) outs(%empty : tensor<4x64xbf16>) -> tensor<4x64xbf16>
  return %y : tensor<4x64xbf16>
}

// -----

// CHECK-LABEL: @a_neutral_start_is_dropped
// CHECK-NEXT: %[[SUM:.*]] = "red.reduce"(%arg0) {axes = array<i64: 0>, kind = "sum"}
// CHECK-NEXT: return %[[SUM]]
func.func @a_neutral_start_is_dropped(%x: tensor<?x64xf32>) -> tensor<64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<64xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<?x64xf32>) outs(%zeros : tensor<64xf32>) dimensions = [0]
  return %sum : tensor<64xf32>
}

// -----

func.func @undefined_start(%x: tensor<4x64xf32>) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  // expected-error @below {{'linalg.reduce' reads a tensor.empty, whose elements are undefined; fill it first}}
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<4x64xf32>) outs(%empty : tensor<4xf32>) dimensions = [1]
  return %sum : tensor<4xf32>
}

// -----

func.func @not_associative(%x: tensor<4x64xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %rest = linalg.reduce ins(%x : tensor<4x64xf32>) outs(%start : tensor<4xf32>) dimensions = [1] (%a: f32, %b: f32) {
    // expected-error @below {{a reduction must combine its accumulator once}}
    %next = arith.subf %a, %b : f32
    linalg.yield %next : f32
  }
  return %rest : tensor<4xf32>
}

// -----

func.func @convolution(%x: tensor<10xf32>, %w: tensor<3xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{the indexing map (d0, d1) -> (d0 + d1) does more than pick loops}}
  %0 = linalg.conv_1d ins(%x, %w : tensor<10xf32>, tensor<3xf32>) outs(%y : tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
