// RUN: redsched-opt %s --split-input-file --red-canonicalize --red-expand-groups | FileCheck %s
// RUN: redsched-opt %s --split-input-file --emit=ptx | FileCheck %s --check-prefix=PTX

// No order of floating-point additions is left to the hardware.
// PTX: .entry
// PTX-NOT: {{red|atom}}.{{.*}}add.f32

// CHECK-LABEL: @offsets_need_no_ids
// CHECK-NOT: {{red.scatter|red.owners}}
// CHECK: "red.range"
// CHECK-NOT: {{red.scatter|red.group}}
func.func @offsets_need_no_ids(%x: tensor<900x8xf32>, %offsets: tensor<31xi64>) -> tensor<30x8xf32> {
  %length = arith.constant 900 : index
  %count = arith.constant 30 : index
  %owners = red.owners %offsets, %length : tensor<31xi64> -> tensor<900xi32>
  %ids = red.broadcast %owners dims = [0] : tensor<900xi32> -> tensor<900x8xi32>
  %sums = red.group %ids, %count, %x kind = sum axis = 0 : tensor<900x8xi32>, tensor<900x8xf32> -> tensor<30x8xf32>
  return %sums : tensor<30x8xf32>
}

// -----

// CHECK-LABEL: @sorted_ids_are_bisected
// CHECK-NOT: red.scatter
// CHECK: "red.bisect"
// CHECK-NOT: red.scatter
// CHECK: "red.range"{{.*}}kind = "max"
func.func @sorted_ids_are_bisected(%x: tensor<900xf32>, %ids: tensor<900xi64>) -> tensor<30xf32> {
  %count = arith.constant 30 : index
  %peaks = red.group %ids, %count, %x kind = max axis = 0 sorted : tensor<900xi64>, tensor<900xf32> -> tensor<30xf32>
  return %peaks : tensor<30xf32>
}

// -----

// CHECK-LABEL: @other_ids_are_counted_and_sorted
// CHECK: "red.scatter"{{.*}}kind = "sum"{{.*}}xi32>
// CHECK: "red.scan"
// CHECK: "red.scatter"{{.*}}kind = "set"{{.*}}unique
// CHECK: "red.range"{{.*}}xf32>
func.func @other_ids_are_counted_and_sorted(%x: tensor<900xf32>, %ids: tensor<900xi64>) -> tensor<30xf32> {
  %count = arith.constant 30 : index
  %sums = red.group %ids, %count, %x kind = sum axis = 0 : tensor<900xi64>, tensor<900xf32> -> tensor<30xf32>
  return %sums : tensor<30xf32>
}

// -----

// CHECK-LABEL: @integers_take_one_scatter
// CHECK-NOT: red.range
// CHECK: "red.scatter"{{.*}}kind = "sum"
// CHECK-NOT: {{red.range|red.scatter}}
func.func @integers_take_one_scatter(%x: tensor<900xi32>, %ids: tensor<900xi64>) -> tensor<30xi32> {
  %count = arith.constant 30 : index
  %sums = red.group %ids, %count, %x kind = sum axis = 0 : tensor<900xi64>, tensor<900xi32> -> tensor<30xi32>
  return %sums : tensor<30xi32>
}

// -----

// CHECK-LABEL: @a_few_indices_are_compared
// CHECK-NOT: red.scan
// CHECK: "red.range"{{.*}}kind = "max"
// CHECK: "red.scatter"{{.*}}kind = "set"{{.*}}unique
func.func @a_few_indices_are_compared(%base: tensor<500xf32>, %at: tensor<8xi64>, %x: tensor<8xf32>) -> tensor<500xf32> {
  %y = red.scatter %base, %at, %x kind = set axis = 0 : tensor<500xf32>, tensor<8xi64>, tensor<8xf32> -> tensor<500xf32>
  return %y : tensor<500xf32>
}
