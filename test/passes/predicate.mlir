// RUN: redsched-opt %s --split-input-file --verify-diagnostics --red-split-domains --red-elide-grid-split \
// RUN:   --red-bind-launch --red-lower-to-gpu | FileCheck %s

// The grid is small, and the whole kernel stands behind one test: the predicate holds, or the result is elsewhere.
// CHECK-LABEL: func.func @rescale
// CHECK: max_grid = array<i64: 4224,
// CHECK: gpu.func
// CHECK: %[[HOLDS:.*]] = arith.cmpf une
// CHECK: %[[ELSEWHERE:.*]] = arith.cmpi ne
// CHECK: %[[WORK:.*]] = arith.ori %[[HOLDS]], %[[ELSEWHERE]]
// CHECK-NEXT: scf.if %[[WORK]]
// CHECK: scf.for
func.func @rescale(%x: tensor<?x4096xf32>, %scale: tensor<f32>) -> tensor<?x4096xf32> {
  %one = arith.constant dense<1.0> : tensor<f32>
  %differs = arith.cmpf une, %scale, %one : tensor<f32>
  %scales = "red.broadcast"(%scale) {dims = array<i64>} : (tensor<f32>) -> tensor<?x4096xf32>
  %scaled = arith.mulf %x, %scales : tensor<?x4096xf32>
  %y = "red.when"(%differs, %scaled, %x) : (tensor<i1>, tensor<?x4096xf32>, tensor<?x4096xf32>) -> tensor<?x4096xf32>
  return %y : tensor<?x4096xf32>
}

// -----

func.func @not_uniform(%mask: tensor<8xi1>, %x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{the predicate must be a tensor<i1>}}
  %y = "red.when"(%mask, %x, %x) : (tensor<8xi1>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

func.func @other_type(%holds: tensor<i1>, %x: tensor<8xf32>, %z: tensor<8xf16>) -> tensor<8xf32> {
  // expected-error @below {{both choices must have the result's type}}
  %y = "red.when"(%holds, %x, %z) : (tensor<i1>, tensor<8xf32>, tensor<8xf16>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
