// RUN: redsched-opt %s --red-segment | FileCheck %s

// CHECK-LABEL: @totals_of_totals
// CHECK-SAME: red.segments = [array<i64: 1>, array<i64: 0>]
// CHECK: %[[ROWS:.*]] = "red.reduce"(%arg0)
// CHECK: %[[CUT:.*]] = "red.cut"(%[[ROWS]]) {reason = "it reduces 64 elements, and the kernel that uses it 8"}
// CHECK: "red.reduce"(%[[CUT]])
func.func @totals_of_totals(%x: tensor<?x8x64xf32>) -> tensor<?xf32> {
  %a = "red.reduce"(%x) {kind = "sum", axes = array<i64: 2>} : (tensor<?x8x64xf32>) -> tensor<?x8xf32>
  %b = "red.reduce"(%a) {kind = "max", axes = array<i64: 1>} : (tensor<?x8xf32>) -> tensor<?xf32>
  return %b : tensor<?xf32>
}

// CHECK-LABEL: @one_kernel
// CHECK-NOT: red.cut
func.func @one_kernel(%x: tensor<?x4096xf32>) -> tensor<?x4096xf32> {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<?x4096xf32>) -> tensor<?xf32>
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x4096xf32>
  %y = arith.subf %x, %all : tensor<?x4096xf32>
  return %y : tensor<?x4096xf32>
}
