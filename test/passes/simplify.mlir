// RUN: redsched-opt %s --red-simplify | FileCheck %s
!m = tensor<?x64xf32>
!v = tensor<?xf32>

// CHECK-LABEL: @running_pair
// CHECK-NEXT: %[[PAIR:.*]]:2 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max_sum_exp"}
// CHECK-NEXT: return %[[PAIR]]#0, %[[PAIR]]#1
func.func @running_pair(%x: !m) -> (!v, !v) {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (!m) -> !v
  %column = "red.broadcast"(%max) {dims = array<i64: 0>} : (!v) -> tensor<?x1xf32>
  %all = "red.broadcast"(%column) {dims = array<i64: 0, 1>} : (tensor<?x1xf32>) -> !m
  %shifted = arith.subf %x, %all : !m
  %terms = math.exp %shifted : !m
  %sum = "red.reduce"(%terms) {kind = "sum", axes = array<i64: 1>} : (!m) -> !v
  return %max, %sum : !v, !v
}

// CHECK-LABEL: @maximum_of_something_else
// CHECK-NOT: max_sum_exp
// CHECK: return
func.func @maximum_of_something_else(%x: !m, %y: !m) -> !v {
  %max = "red.reduce"(%y) {kind = "max", axes = array<i64: 1>} : (!m) -> !v
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (!v) -> !m
  %shifted = arith.subf %x, %all : !m
  %terms = math.exp %shifted : !m
  %sum = "red.reduce"(%terms) {kind = "sum", axes = array<i64: 1>} : (!m) -> !v
  return %sum : !v
}

// CHECK-LABEL: @repeated_and_dead
// CHECK-NEXT: %[[SUM:.*]] = "red.reduce"
// CHECK-NEXT: return %[[SUM]], %[[SUM]]
func.func @repeated_and_dead(%x: !m) -> (!v, !v) {
  %dead = math.exp %x : !m
  %a = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (!m) -> !v
  %b = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (!m) -> !v
  return %a, %b : !v, !v
}
