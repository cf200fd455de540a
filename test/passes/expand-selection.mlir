// RUN: redsched-opt %s --split-input-file --red-canonicalize --red-expand-selection | FileCheck %s
// RUN: redsched-opt %s --split-input-file --emit=ptx | FileCheck %s --check-prefix=PTX

// Integers are added, so that the order of the atomics does not matter.
// PTX: red.shared.add.u32
// PTX-NOT: {{red|atom}}.{{.*}}add.f32

// CHECK-LABEL: @a_long_row_takes_a_search_for_each_byte
// CHECK-COUNT-4: "red.search"
// CHECK-NOT: {{red.search|red.cutoff}}
func.func @a_long_row_takes_a_search_for_each_byte(%x: tensor<4x5000xf32>, %k: tensor<4xf64>) -> tensor<4xf32> {
  %t = "red.cutoff"(%x, %k) {axes = array<i64: 1>} : (tensor<4x5000xf32>, tensor<4xf64>) -> tensor<4xf32>
  return %t : tensor<4xf32>
}

// -----

// CHECK-LABEL: @widened_values_have_fewer_bytes
// CHECK-COUNT-2: "red.search"
// CHECK-NOT: red.search
func.func @widened_values_have_fewer_bytes(%x: tensor<4x5000xbf16>, %k: tensor<4xf64>) -> tensor<4xf32> {
  %w = arith.extf %x : tensor<4x5000xbf16> to tensor<4x5000xf32>
  %t = "red.cutoff"(%w, %k) {axes = array<i64: 1>} : (tensor<4x5000xf32>, tensor<4xf64>) -> tensor<4xf32>
  return %t : tensor<4xf32>
}

// -----

// CHECK-LABEL: @a_short_row_takes_sums
// CHECK-NOT: red.search
// CHECK: "red.reduce"{{.*}}kind = "sum"
// CHECK-NOT: {{red.search|red.cutoff}}
func.func @a_short_row_takes_sums(%x: tensor<4x60xf32>, %p: tensor<4xf64>) -> tensor<4xf32> {
  %t = "red.cutoff"(%x, %p, %x) {axes = array<i64: 1>}
    : (tensor<4x60xf32>, tensor<4xf64>, tensor<4x60xf32>) -> tensor<4xf32>
  return %t : tensor<4xf32>
}

// -----

// CHECK-LABEL: @a_few_are_taken_one_by_one
// CHECK-COUNT-3: kind = "argmax"
// CHECK-NOT: {{red.reduce|red.topk}}
func.func @a_few_are_taken_one_by_one(%x: tensor<4x60xf32>) -> tensor<4x3xi64> {
  %at = "red.topk"(%x) {axes = array<i64: 1>} : (tensor<4x60xf32>) -> tensor<4x3xi64>
  return %at : tensor<4x3xi64>
}

// -----

// CHECK-LABEL: @many_are_counted_by_a_scan
// CHECK: "red.search"
// CHECK: "red.scan"
// CHECK: "red.scatter"
// CHECK-NOT: red.topk
func.func @many_are_counted_by_a_scan(%x: tensor<4x5000xf32>) -> tensor<4x100xi64> {
  %at = "red.topk"(%x) {axes = array<i64: 1>, smallest} : (tensor<4x5000xf32>) -> tensor<4x100xi64>
  return %at : tensor<4x100xi64>
}
