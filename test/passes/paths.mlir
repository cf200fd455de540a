// The domain and the kernel of each way to reduce what does not fit one plain row.
// RUN: redsched-opt %s --red-simplify --red-split-domains --red-elide-grid-split --red-bind-launch \
// RUN:   | FileCheck %s --check-prefix=DOMAIN
// RUN: redsched-opt %s --emit=ptx | FileCheck %s --check-prefix=PTX

// DOMAIN-LABEL: @ring
// DOMAIN: "red.place"({{.*}}) {memory = "ring", stages = 2 : i64}
// PTX-LABEL: .entry red_ring(
// PTX-COUNT-2: mbarrier.init
// PTX: cp.async.bulk.shared::cluster.global
func.func @ring(%x: tensor<?x1048583xf32>) -> tensor<?xf32> attributes {red.schedule = {tma = true, stages = 2, cluster = 0}} {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1048583xf32>) -> tensor<?xf32>
  return %sum : tensor<?xf32>
}

// DOMAIN-LABEL: @one_row
// DOMAIN: {to = "blockIdx.y"}
// DOMAIN: "red.launch"{{.*}} cooperative,
// PTX-LABEL: .entry red_one_row(
// PTX: red.release.gpu.global.add.u32
// PTX: ld.acquire.gpu.global.u32
func.func @one_row(%x: tensor<4096x4096xf32>) -> tensor<f32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0, 1>} : (tensor<4096x4096xf32>) -> tensor<f32>
  return %sum : tensor<f32>
}

// The vector follows the kept axis, and the row count is a run-time width with a known range.
// DOMAIN-LABEL: @first_axis
// DOMAIN: %[[ROWS:.*]] = "red.axis"() {role = "rows"}
// DOMAIN: %[[VECTORS:.*]]:2 = "red.split"(%[[ROWS]]) {factor = 4 : i64}
// DOMAIN: "red.bind"(%[[VECTORS]]#1) {to = "vector"}
// DOMAIN: {to = "clusterCtaIdx.x"}
// PTX-LABEL: .entry red_first_axis(
// PTX: ld.global.nc.v{{4.b32|2.b64}}
func.func @first_axis(%x: tensor<?x1024xf32>) -> tensor<1024xf32> attributes {red.widths = {s0 = array<i64: 4097, 8192, 1>}} {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 0>} : (tensor<?x1024xf32>) -> tensor<1024xf32>
  return %sum : tensor<1024xf32>
}

// DOMAIN-LABEL: @blocks_of_a_row
// DOMAIN-NOT: red.cut
// DOMAIN: "red.phase"
// DOMAIN-NOT: "red.phase"
// PTX-LABEL: .entry red_blocks_of_a_row(
func.func @blocks_of_a_row(%x: tensor<?x8x128xf32>) -> (tensor<?x8xf32>, tensor<?xf32>) {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 2>} : (tensor<?x8x128xf32>) -> tensor<?x8xf32>
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1, 2>} : (tensor<?x8x128xf32>) -> tensor<?xf32>
  return %max, %sum : tensor<?x8xf32>, tensor<?xf32>
}

// DOMAIN-LABEL: @running_variance
// DOMAIN: "red.fold"({{.*}}) {kind = "m2"}
!long = tensor<?x65536xf32>
func.func @running_variance(%x: !long) -> tensor<?xf32> {
  %n = arith.constant 65536.0 : f32
  %count = "red.broadcast"(%n) {dims = array<i64>} : (f32) -> tensor<?xf32>
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (!long) -> tensor<?xf32>
  %mean = arith.divf %sum, %count : tensor<?xf32>
  %means = "red.broadcast"(%mean) {dims = array<i64: 0>} : (tensor<?xf32>) -> !long
  %deviations = arith.subf %x, %means : !long
  %squares = arith.mulf %deviations, %deviations : !long
  %m2 = "red.reduce"(%squares) {kind = "sum", axes = array<i64: 1>} : (!long) -> tensor<?xf32>
  return %m2 : tensor<?xf32>
}
