// RUN: redsched-opt %s --red-elide-grid-split | FileCheck %s

// CHECK-LABEL: @covered
// CHECK: %[[ROWS:.*]] = "red.axis"{{.*}}role = "rows"
// CHECK-NEXT: "red.bind"(%[[ROWS]]) {to = "blockIdx.x"}
// CHECK-NEXT: role = "columns"
func.func @covered(%x: tensor<99x1024xf32>) -> tensor<99xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<99x1024xf32>) -> tensor<99xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<99x1024xf32>) -> !red.dim
  %grid:2 = "red.split"(%rows) {factor = 100, grid} : (!red.dim) -> (!red.dim, !red.dim)
  %waves = "red.bind"(%grid#0) {to = "serial"} : (!red.dim) -> !red.loop
  %blocks = "red.bind"(%grid#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<99x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%waves, %blocks, %steps, %threads) {stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<99xf32>
}

// CHECK-LABEL: @just_covered
// CHECK: %[[ROWS:.*]] = "red.axis"{{.*}}role = "rows"
// CHECK-NEXT: "red.bind"(%[[ROWS]]) {to = "blockIdx.x"}
// CHECK-NEXT: role = "columns"
func.func @just_covered(%x: tensor<100x1024xf32>) -> tensor<100xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<100x1024xf32>) -> tensor<100xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<100x1024xf32>) -> !red.dim
  %grid:2 = "red.split"(%rows) {factor = 100, grid} : (!red.dim) -> (!red.dim, !red.dim)
  %waves = "red.bind"(%grid#0) {to = "serial"} : (!red.dim) -> !red.loop
  %blocks = "red.bind"(%grid#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<100x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%waves, %blocks, %steps, %threads) {stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<100xf32>
}

// CHECK-LABEL: @one_row_over
// CHECK: {factor = 100 : i64, grid}
func.func @one_row_over(%x: tensor<101x1024xf32>) -> tensor<101xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<101x1024xf32>) -> tensor<101xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<101x1024xf32>) -> !red.dim
  %grid:2 = "red.split"(%rows) {factor = 100, grid} : (!red.dim) -> (!red.dim, !red.dim)
  %waves = "red.bind"(%grid#0) {to = "serial"} : (!red.dim) -> !red.loop
  %blocks = "red.bind"(%grid#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<101x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%waves, %blocks, %steps, %threads) {stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<101xf32>
}

// CHECK-LABEL: @bounded
// CHECK: %[[ROWS:.*]] = "red.axis"{{.*}}role = "rows"
// CHECK-NEXT: "red.bind"(%[[ROWS]]) {to = "blockIdx.x"}
// CHECK-NEXT: role = "columns"
func.func @bounded(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>, bound = 100} : (tensor<?x1024xf32>) -> !red.dim
  %grid:2 = "red.split"(%rows) {factor = 100, grid} : (!red.dim) -> (!red.dim, !red.dim)
  %waves = "red.bind"(%grid#0) {to = "serial"} : (!red.dim) -> !red.loop
  %blocks = "red.bind"(%grid#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%waves, %blocks, %steps, %threads) {stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// CHECK-LABEL: @unbounded
// CHECK: {factor = 100 : i64, grid}
func.func @unbounded(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %grid:2 = "red.split"(%rows) {factor = 100, grid} : (!red.dim) -> (!red.dim, !red.dim)
  %waves = "red.bind"(%grid#0) {to = "serial"} : (!red.dim) -> !red.loop
  %blocks = "red.bind"(%grid#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%waves, %blocks, %steps, %threads) {stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}
