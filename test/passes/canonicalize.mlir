// RUN: redsched-opt %s --red-canonicalize --pretty | FileCheck %s
!m = tensor<8x64xf32>
!v = tensor<8xf32>

// CHECK-LABEL: @mean_by_a_product
// CHECK-NEXT: %[[SUM:.*]] = red.reduce
// CHECK-NEXT: arith.constant 6.4{{0*}}e+01
// CHECK-NEXT: %[[COUNT:.*]] = red.broadcast
// CHECK-NEXT: arith.divf %[[SUM]], %[[COUNT]]
func.func @mean_by_a_product(%x: !m) -> !v {
  %sum = red.reduce %x kind = sum axes = [1] : !m -> !v
  %share = arith.constant dense<0.015625> : !v
  %mean = arith.mulf %share, %sum : !v
  return %mean : !v
}

// CHECK-LABEL: @reshapes_and_a_sum_of_one
// CHECK-NEXT: return %arg0
func.func @reshapes_and_a_sum_of_one(%x: !m) -> !m {
  %flat = red.reshape %x : !m -> tensor<512xf32>
  %deep = red.reshape %flat : tensor<512xf32> -> tensor<8x1x64xf32>
  %sum = red.reduce %deep kind = sum axes = [1] : tensor<8x1x64xf32> -> !m
  return %sum : !m
}
