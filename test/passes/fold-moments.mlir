// RUN: redsched-opt %s --split-input-file --red-fold-moments --pretty | FileCheck %s
!m = tensor<?x32000xf32>
!v = tensor<?xf32>

// CHECK-LABEL: @long_row
// CHECK: red.reduce {{.*}} kind = max_sum_exp_moment
// CHECK-NOT: red.reduce
func.func @long_row(%x: !m) -> (!v, !v) {
  %pair:2 = "red.reduce"(%x) {kind = "max_sum_exp", axes = array<i64: 1>} : (!m) -> (!v, !v)
  %peak = "red.broadcast"(%pair#0) {dims = array<i64: 0>} : (!v) -> !m
  %shifted = arith.subf %x, %peak : !m
  %weights = math.exp %shifted : !m
  %terms = arith.mulf %weights, %x : !m
  %sum = "red.reduce"(%terms) {kind = "sum", axes = array<i64: 1>} : (!m) -> !v
  return %pair#1, %sum : !v, !v
}

// -----

!m = tensor<?x64xf32>
!v = tensor<?xf32>

// CHECK-LABEL: @short_row
// CHECK-NOT: max_sum_exp_moment
// CHECK: return
func.func @short_row(%x: !m) -> (!v, !v) {
  %pair:2 = "red.reduce"(%x) {kind = "max_sum_exp", axes = array<i64: 1>} : (!m) -> (!v, !v)
  %peak = "red.broadcast"(%pair#0) {dims = array<i64: 0>} : (!v) -> !m
  %shifted = arith.subf %x, %peak : !m
  %weights = math.exp %shifted : !m
  %terms = arith.mulf %weights, %x : !m
  %sum = "red.reduce"(%terms) {kind = "sum", axes = array<i64: 1>} : (!m) -> !v
  return %pair#1, %sum : !v, !v
}
