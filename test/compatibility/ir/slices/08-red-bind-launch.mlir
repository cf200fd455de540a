#map = affine_map<()[s0] -> (s0 ceildiv 64, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x5xf32> {red.name = "x"}) -> tensor<?xf32> {
    %0 = "red.slice"(%arg0) {axis = 1 : i64, start = 1 : i64} : (tensor<?x5xf32>) -> tensor<?x4xf32>
    %1 = "red.slice"(%arg0) {axis = 1 : i64, start = 0 : i64} : (tensor<?x5xf32>) -> tensor<?x4xf32>
    %2 = arith.subf %0, %1 : tensor<?x4xf32>
    %3 = "red.reduce"(%2) {axes = array<i64: 1>, kind = "max"} : (tensor<?x4xf32>) -> tensor<?xf32>
    %4 = "red.axis"(%2) {bound = 137438953408 : i64, dims = array<i64: 0>, role = "rows"} : (tensor<?x4xf32>) -> !red.dim
    %5:2 = "red.split"(%4) {factor = 64 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %6 = "red.bind"(%5#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %7 = "red.bind"(%5#0) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %8 = "red.axis"(%2) {dims = array<i64: 1>, role = "columns"} : (tensor<?x4xf32>) -> !red.dim
    %9:2 = "red.split"(%8) {factor = 1 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %10 = "red.bind"(%9#1) {to = "vector"} : (!red.dim) -> !red.loop
    %11:2 = "red.split"(%9#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %12 = "red.bind"(%11#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %13 = "red.bind"(%11#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %14 = "red.phase"(%7, %6, %13, %12, %10) {stores = array<i64: 0>, why = "the user fixed threads, vector; the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%14, %arg0) {memory = "registers"} : (!red.nest, tensor<?x5xf32>) -> ()
    "red.launch"(%14) {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 2, 64, 1>, grid = #map, shared_bytes = 0 : i64} : (!red.nest) -> ()
    return %3 : tensor<?xf32>
  }
}
