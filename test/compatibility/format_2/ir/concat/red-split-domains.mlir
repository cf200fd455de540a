module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x8xf32> {red.name = "x"}, %arg1: tensor<3x4xf32> {red.name = "y"}) -> tensor<3xf32> {
    %cst = arith.constant 2.000000e+00 : f32
    %0 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<3x4xf32>
    %1 = arith.mulf %arg1, %0 : tensor<3x4xf32>
    %2 = "red.concat"(%arg0, %1) {axis = 1 : i64} : (tensor<3x8xf32>, tensor<3x4xf32>) -> tensor<3x12xf32>
    %3 = "red.reduce"(%2) {axes = array<i64: 1>, kind = "max"} : (tensor<3x12xf32>) -> tensor<3xf32>
    %4 = "red.axis"(%2) {dims = array<i64: 0>, role = "rows"} : (tensor<3x12xf32>) -> !red.dim
    %5:2 = "red.split"(%4) {factor = 32 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %6 = "red.bind"(%5#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %7:2 = "red.split"(%5#0) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %8 = "red.bind"(%7#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %9 = "red.bind"(%7#0) {to = "serial"} : (!red.dim) -> !red.loop
    %10 = "red.axis"(%2) {dims = array<i64: 1>, role = "columns"} : (tensor<3x12xf32>) -> !red.dim
    %11:2 = "red.split"(%10) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %12 = "red.bind"(%11#1) {to = "vector"} : (!red.dim) -> !red.loop
    %13:2 = "red.split"(%11#0) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %14 = "red.bind"(%13#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %15 = "red.bind"(%13#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %16 = "red.phase"(%9, %8, %6, %15, %14, %12) {stores = array<i64: 0>, why = "the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%16, %arg1) {memory = "registers"} : (!red.nest, tensor<3x4xf32>) -> ()
    return %3 : tensor<3xf32>
  }
}
