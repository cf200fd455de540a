// RUN: redsched-opt %s --red-split-domains | FileCheck %s --implicit-check-not=red.schedule

// CHECK-LABEL: @clustered
// CHECK: %[[ROWS:.*]] = "red.axis"() {bound = {{.*}}, role = "rows"}
// CHECK: %[[GRID:.*]]:2 = "red.split"(%[[ROWS]]) {factor = {{.*}}, grid}
// CHECK: "red.bind"(%[[GRID]]#1) {to = "blockIdx.x"}
// CHECK: "red.bind"(%[[GRID]]#0) {to = "serial"}
// CHECK: %[[COLUMNS:.*]] = "red.axis"() {role = "columns"}
// CHECK: %[[VECTORS:.*]]:2 = "red.split"(%[[COLUMNS]]) {factor = 4 : i64}
// CHECK: "red.bind"(%[[VECTORS]]#1) {to = "vector"}
// CHECK: %[[TILES:.*]]:2 = "red.split"(%[[VECTORS]]#0) {factor = 128 : i64}
// CHECK: "red.bind"(%[[TILES]]#1) {to = "threadIdx.x"}
// CHECK: %[[SLABS:.*]]:2 = "red.split"(%[[TILES]]#0) {parts = 3 : i64}
// CHECK: "red.bind"(%[[SLABS]]#0) {to = "clusterCtaIdx.x"}
// CHECK: "red.bind"(%[[SLABS]]#1) {to = "unroll"}
// CHECK: %[[PHASE:.*]] = "red.phase"({{.*}}) {cluster, kernel = @clustered_kernel0
// CHECK: "red.place"(%[[PHASE]], %arg0) {memory = "registers"}
func.func @clustered(%x: tensor<?x4096xf32>) -> tensor<?x4096xf32>
    attributes {red.schedule = {cluster = 3, threads = 128, tma = false}} {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<?x4096xf32>) -> tensor<?xf32>
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x4096xf32>
  %y = arith.subf %x, %all : tensor<?x4096xf32>
  return %y : tensor<?x4096xf32>
}

// CHECK-LABEL: @several_rows_a_block
// CHECK: %[[ROWS:.*]]:2 = "red.split"(%{{.*}}) {factor = 4 : i64}
// CHECK: "red.bind"(%[[ROWS]]#1) {to = "threadIdx.y"}
// CHECK: "red.place"({{.*}}) {memory = "shared", stages = 2 : i64}
func.func @several_rows_a_block(%x: tensor<?x4096xf32>) -> tensor<?x4096xf32>
    attributes {red.schedule = {threads = 32, rows_per_block = 4, stages = 2}} {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<?x4096xf32>) -> tensor<?xf32>
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x4096xf32>
  %y = arith.subf %x, %all : tensor<?x4096xf32>
  return %y : tensor<?x4096xf32>
}
