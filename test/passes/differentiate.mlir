// RUN: redsched-opt --split-input-file --verify-diagnostics --red-differentiate %s | FileCheck %s

!m = tensor<?x64xf32>
!v = tensor<?xf32>

// CHECK-LABEL: @square
// CHECK: %[[PRODUCT:.*]] = arith.mulf %arg0, %arg1
// CHECK: arith.constant 2.0
// CHECK: %[[DX:.*]] = arith.mulf %[[PRODUCT]]
// CHECK-NEXT: return %[[DX]]
func.func @square(%x: !m, %dy: !m) -> !m {
  %y = arith.mulf %x, %x : !m
  %seed = "red.seed"(%y, %dy) : (!m, !m) -> !red.pair
  %dx = "red.gradient"(%x, %seed) : (!m, !red.pair) -> !m
  return %dx : !m
}

// A broadcast gives a sum, and a stopped value gives 0.
// CHECK-LABEL: @broadcast_and_stop
// CHECK: %[[SUM:.*]] = "red.reduce"({{.*}}) {axes = array<i64: 0>, kind = "sum"}
// CHECK: arith.constant 0.0
// CHECK-NOT: red.stop_gradient
// CHECK: return %[[SUM]]
func.func @broadcast_and_stop(%w: tensor<64xf32>, %x: !m, %dy: !m) -> (tensor<64xf32>, !m) {
  %all = "red.broadcast"(%w) {dims = array<i64: 1>} : (tensor<64xf32>) -> !m
  %fixed = "red.stop_gradient"(%x) : (!m) -> !m
  %y = arith.mulf %fixed, %all : !m
  %seed = "red.seed"(%y, %dy) : (!m, !m) -> !red.pair
  %dw = "red.gradient"(%w, %seed) : (tensor<64xf32>, !red.pair) -> tensor<64xf32>
  %dx = "red.gradient"(%x, %seed) : (!m, !red.pair) -> !m
  return %dw, %dx : tensor<64xf32>, !m
}

// The maximum gets no gradient, so no ties are counted. The sum is not computed again, as it was saved.
// CHECK-LABEL: @logsumexp
// CHECK: kind = "max"
// CHECK-NOT: red.reduce
// CHECK-NOT: arith.cmpf
// CHECK: arith.divf %arg1, %arg2
// CHECK-NOT: red.reduce
// CHECK: return
func.func @logsumexp(%x: !m, %dy: !v, %stored: !v) -> !m {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (!m) -> !v
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (!v) -> !m
  %shifted = arith.subf %x, %all : !m
  %terms = math.exp %shifted : !m
  %sum = "red.reduce"(%terms) {kind = "sum", axes = array<i64: 1>} : (!m) -> !v
  %saved = "red.saved"(%sum, %stored) : (!v, !v) -> !v
  %log = math.log %sum : !v
  %y = arith.addf %log, %max : !v
  %seed = "red.seed"(%y, %dy) : (!v, !v) -> !red.pair
  %dx = "red.gradient"(%x, %seed) : (!m, !red.pair) -> !m
  return %dx : !m
}

// CHECK-LABEL: @gather
// CHECK: red.iota
// CHECK: arith.cmpi eq
// CHECK: arith.select
// CHECK-NOT: red.gather
// CHECK: return
func.func @gather(%x: !m, %index: tensor<?x1xi64>, %dy: tensor<?x1xf32>) -> !m {
  %y = "red.gather"(%x, %index) {axis = 1} : (!m, tensor<?x1xi64>) -> tensor<?x1xf32>
  %seed = "red.seed"(%y, %dy) : (tensor<?x1xf32>, tensor<?x1xf32>) -> !red.pair
  %dx = "red.gradient"(%x, %seed) : (!m, !red.pair) -> !m
  return %dx : !m
}

// -----

!h = tensor<4xf16>
!b = tensor<4xbf16>

func.func @no_rule(%x: !h, %dy: !b) -> !h {
  // expected-error @+1 {{'red.bitcast' has no gradient}}
  %y = "red.bitcast"(%x) : (!h) -> !b
  %seed = "red.seed"(%y, %dy) : (!b, !b) -> !red.pair
  %dx = "red.gradient"(%x, %seed) : (!h, !red.pair) -> !h
  return %dx : !h
}

// -----

!v = tensor<4xf32>

func.func @not_a_variable(%x: !v) -> !v {
  %y = math.exp %x : !v
  %seed = "red.seed"(%y, %x) : (!v, !v) -> !red.pair
  // expected-error @+1 {{only an argument or a 'red.variable' has a gradient}}
  %dy = "red.gradient"(%y, %seed) : (!v, !red.pair) -> !v
  return %dy : !v
}
