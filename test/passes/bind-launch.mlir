// RUN: redsched-opt %s --red-bind-launch --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @cluster_reduction
// CHECK: "red.launch"
// CHECK-SAME: block = array<i64: 32, 1, 1>, cluster = array<i64: 2, 1, 1>, grid = affine_map<()[s0] -> (s0 * 2, 1, 1)>
func.func @cluster_reduction(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// Nothing reads the index, and its extent is 1. It is bound all the same.
// CHECK-LABEL: @declared_single_block
// CHECK: %[[UNIT:.*]]:2 = "red.split"({{.*}}) {parts = 1 : i64}
// CHECK: "red.bind"(%[[UNIT]]#0) {to = "clusterCtaIdx.x"}
// CHECK: binds = ["threadIdx.x", "clusterCtaIdx.x", "blockIdx.x"], {{.*}} cluster = array<i64: 1, 1, 1>
func.func @declared_single_block(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// CHECK-LABEL: @ordinary
// CHECK: {binds = ["threadIdx.x", "blockIdx.x"], block = array<i64: 32, 1, 1>, grid =
func.func @ordinary(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %steps, %threads) {stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// CHECK-LABEL: @a_preferred_cluster_declares_nothing
// CHECK: block = array<i64: 32, 1, 1>, grid = affine_map<()[s0] -> (s0, 1, 1)>, preferred_cluster = array<i64: 2, 1, 1>
func.func @a_preferred_cluster_declares_nothing(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %steps, %threads) {preferred_cluster = array<i64: 2, 1, 1>, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// CHECK-LABEL: @the_grid_suits_a_preferred_cluster
// CHECK: cluster = array<i64: 1, 1, 1>, grid = affine_map<()[s0] -> ((s0 ceildiv 4) * 4, 1, 1)>
func.func @the_grid_suits_a_preferred_cluster(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %steps, %threads) {cluster, preferred_cluster = array<i64: 4, 1, 1>, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}
