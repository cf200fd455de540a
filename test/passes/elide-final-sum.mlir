// RUN: redsched-opt %s --red-split-domains --red-elide-grid-split --red-bind-launch --red-validate-clusters \
// RUN:   | FileCheck %s

// Four blocks are resident on this GPU. In the final column sum each has 8 threads along x, with vectors of 4, so
// together they cover 128 columns.
module attributes {red.target = {chip = "sm_90a", sms = 1}} {

// CHECK-LABEL: @below
// CHECK: "red.alloc"() {partial
// CHECK: "red.phase"
// CHECK-NOT: grid}
// CHECK: {to = "blockIdx.x"}
// CHECK: joins
// CHECK: min_grid = 3 : i64
func.func @below(%x: tensor<?x96xf32>) -> (tensor<?xf32>, tensor<96xf32>)
    attributes {red.schedule = {cooperative = true, threads = 256, rows_per_block = 1}} {
  %rows = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x96xf32>) -> tensor<?xf32>
  %columns = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0>} : (tensor<?x96xf32>) -> tensor<96xf32>
  return %rows, %columns : tensor<?xf32>, tensor<96xf32>
}

// CHECK-LABEL: @on_the_boundary
// CHECK: "red.alloc"() {partial
// CHECK: "red.phase"
// CHECK-NOT: grid}
// CHECK: {to = "blockIdx.x"}
// CHECK: joins
// CHECK: min_grid = 4 : i64
func.func @on_the_boundary(%x: tensor<?x128xf32>) -> (tensor<?xf32>, tensor<128xf32>)
    attributes {red.schedule = {cooperative = true, threads = 256, rows_per_block = 1}} {
  %rows = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x128xf32>) -> tensor<?xf32>
  %columns = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0>} : (tensor<?x128xf32>) -> tensor<128xf32>
  return %rows, %columns : tensor<?xf32>, tensor<128xf32>
}

// CHECK-LABEL: @above
// CHECK: "red.alloc"() {partial
// CHECK: "red.phase"
// CHECK: {factor = 4 : i64, grid}
// CHECK: joins
// CHECK-NOT: min_grid
// CHECK: return
func.func @above(%x: tensor<?x132xf32>) -> (tensor<?xf32>, tensor<132xf32>)
    attributes {red.schedule = {cooperative = true, threads = 256, rows_per_block = 1}} {
  %rows = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x132xf32>) -> tensor<?xf32>
  %columns = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0>} : (tensor<?x132xf32>) -> tensor<132xf32>
  return %rows, %columns : tensor<?xf32>, tensor<132xf32>
}

// CHECK-LABEL: @several_rows_on_the_boundary
// CHECK: "red.alloc"() {partial
// CHECK: "red.phase"
// CHECK-NOT: grid}
// CHECK: {to = "blockIdx.x"}
// CHECK: joins
// CHECK: min_grid = 4 : i64
func.func @several_rows_on_the_boundary(%x: tensor<?x128xf32>) -> (tensor<?xf32>, tensor<128xf32>)
    attributes {red.schedule = {cooperative = true, threads = 32, rows_per_block = 8}} {
  %rows = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x128xf32>) -> tensor<?xf32>
  %columns = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0>} : (tensor<?x128xf32>) -> tensor<128xf32>
  return %rows, %columns : tensor<?xf32>, tensor<128xf32>
}

// CHECK-LABEL: @several_rows_above
// CHECK: "red.alloc"() {partial
// CHECK: "red.phase"
// CHECK: {factor = 4 : i64, grid}
// CHECK: joins
// CHECK-NOT: min_grid
// CHECK: return
func.func @several_rows_above(%x: tensor<?x132xf32>) -> (tensor<?xf32>, tensor<132xf32>)
    attributes {red.schedule = {cooperative = true, threads = 32, rows_per_block = 8}} {
  %rows = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x132xf32>) -> tensor<?xf32>
  %columns = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0>} : (tensor<?x132xf32>) -> tensor<132xf32>
  return %rows, %columns : tensor<?xf32>, tensor<132xf32>
}

// CHECK-LABEL: @run_time_width_within
// CHECK: "red.alloc"() {partial
// CHECK: "red.phase"
// CHECK-NOT: grid}
// CHECK: {to = "blockIdx.x"}
// CHECK: joins
// CHECK: min_grid = 4 : i64
func.func @run_time_width_within(%x: tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
    attributes {red.schedule = {cooperative = true, threads = 256, rows_per_block = 1}, red.widths = {s1 = array<i64: 4, 128, 4>}} {
  %rows = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x?xf32>) -> tensor<?xf32>
  %columns = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0>} : (tensor<?x?xf32>) -> tensor<?xf32>
  return %rows, %columns : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: @run_time_width_above
// CHECK: "red.alloc"() {partial
// CHECK: "red.phase"
// CHECK: {factor = 4 : i64, grid}
// CHECK: joins
// CHECK-NOT: min_grid
// CHECK: return
func.func @run_time_width_above(%x: tensor<?x?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
    attributes {red.schedule = {cooperative = true, threads = 256, rows_per_block = 1}, red.widths = {s1 = array<i64: 4, 132, 4>}} {
  %rows = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x?xf32>) -> tensor<?xf32>
  %columns = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0>} : (tensor<?x?xf32>) -> tensor<?xf32>
  return %rows, %columns : tensor<?xf32>, tensor<?xf32>
}

}
