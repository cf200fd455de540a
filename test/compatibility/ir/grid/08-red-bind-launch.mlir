#map = affine_map<() -> (1, 2, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<1x16xf32> {red.name = "x"}) -> tensor<1xf32> {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max"} : (tensor<1x16xf32>) -> tensor<1xf32>
    %1 = "red.axis"(%arg0) {dims = array<i64: 0>, role = "rows"} : (tensor<1x16xf32>) -> !red.dim
    %2 = "red.bind"(%1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %3 = "red.axis"(%arg0) {dims = array<i64: 1>, role = "columns"} : (tensor<1x16xf32>) -> !red.dim
    %4:2 = "red.split"(%3) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %5 = "red.bind"(%4#1) {to = "vector"} : (!red.dim) -> !red.loop
    %6:2 = "red.split"(%4#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %7 = "red.bind"(%6#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %8:2 = "red.split"(%6#0) {parts = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %9 = "red.bind"(%8#0) {to = "blockIdx.y"} : (!red.dim) -> !red.loop
    %10 = "red.bind"(%8#1) {to = "unroll"} : (!red.dim) -> !red.loop
    %11 = "red.phase"(%2, %9, %10, %7, %5) {stores = array<i64: 0>, why = "the user fixed threads, spread; rows are few, or too long for a cluster, so each is spread over the grid; the row fits in registers, which cost the least latency"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%11, %arg0) {memory = "registers"} : (!red.nest, tensor<1x16xf32>) -> ()
    "red.launch"(%11) {binds = ["threadIdx.x", "blockIdx.x", "blockIdx.y"], block = array<i64: 2, 1, 1>, cooperative, grid = #map, shared_bytes = 0 : i64} : (!red.nest) -> ()
    return %0 : tensor<1xf32>
  }
}
