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

#all = affine_map<(i, j) -> (i, j)>
func.func @overlapping_results(%x: tensor<8x3xf32>, %y: tensor<10xf32>) -> tensor<10xf32> {
  // expected-error @below {{the indexing map (d0, d1) -> (d0 + d1) of a result must only pick loops}}
  %0 = linalg.generic {indexing_maps = [#all, affine_map<(i, j) -> (i + j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<8x3xf32>) outs(%y : tensor<10xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> tensor<10xf32>
  return %0 : tensor<10xf32>
}

// -----

// CHECK-LABEL: @shapes_become_guards
// CHECK-SAME: %arg0: tensor<?xf32> {red.extents = [[SAME:.*]]}, %arg1: tensor<?xf32> {red.extents = [[SAME]]}
// CHECK-SAME: red.assume
// CHECK: "red.slice"
// CHECK-NOT: red.gather
func.func @shapes_become_guards(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %m = tensor.dim %y, %c0 : tensor<?xf32>
  %same = arith.cmpi eq, %n, %m : index
  cf.assert %same, "the lengths differ"
  %first = arith.minsi %n, %c2 : index
  %rest = arith.subi %n, %first : index
  %tail = tensor.extract_slice %y[%first] [%rest] [1] : tensor<?xf32> to tensor<?xf32>
  return %tail : tensor<?xf32>
}

// -----

// CHECK-LABEL: @a_table
// CHECK: "red.table"() {bytes = "0000803f000000c0"}
func.func @a_table(%x: tensor<2xf32>) -> tensor<2xf32> {
  %table = arith.constant dense<[1.0, -2.0]> : tensor<2xf32>
  %y = arith.mulf %x, %table : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @assertion_on_data(%x: tensor<2xi1>) -> tensor<2xi1> {
  %c0 = arith.constant 0 : index
  %flag = tensor.extract %x[%c0] : tensor<2xi1>
  // expected-error @below {{this assertion depends on data, but belongs to no element}}
  cf.assert %flag, "not set"
  return %x : tensor<2xi1>
}

// -----

func.func @shape_from_data(%x: tensor<i64>, %fill: f32) -> tensor<?xf32> {
  %count = tensor.extract %x[] : tensor<i64>
  %n = arith.index_cast %count : i64 to index
  // expected-error @below {{a kernel's shapes cannot depend on data}}
  %y = tensor.splat %fill[%n] : tensor<?xf32>
  return %y : tensor<?xf32>
}
