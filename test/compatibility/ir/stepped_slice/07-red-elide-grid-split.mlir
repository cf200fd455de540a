module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x8xf32> {red.name = "x"}) -> tensor<3xf32> {
    %0 = "red.iota"() {axis = 0 : i64} : () -> tensor<4xi64>
    %c2_i64 = arith.constant 2 : i64
    %1 = "red.broadcast"(%c2_i64) {dims = array<i64>} : (i64) -> tensor<4xi64>
    %2 = arith.muli %0, %1 : tensor<4xi64>
    %c0_i64 = arith.constant 0 : i64
    %3 = "red.broadcast"(%c0_i64) {dims = array<i64>} : (i64) -> tensor<4xi64>
    %4 = arith.addi %2, %3 : tensor<4xi64>
    %5 = "red.broadcast"(%4) {dims = array<i64: 1>} : (tensor<4xi64>) -> tensor<3x4xi64>
    %6 = "red.gather"(%arg0, %5) {axis = 1 : i64} : (tensor<3x8xf32>, tensor<3x4xi64>) -> tensor<3x4xf32>
    %7 = "red.reduce"(%6) {axes = array<i64: 1>, kind = "min"} : (tensor<3x4xf32>) -> tensor<3xf32>
    %8 = "red.axis"(%6) {dims = array<i64: 0>, role = "rows"} : (tensor<3x4xf32>) -> !red.dim
    %9:2 = "red.split"(%8) {factor = 32 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %10 = "red.bind"(%9#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %11 = "red.bind"(%9#0) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %12 = "red.axis"(%6) {dims = array<i64: 1>, role = "columns"} : (tensor<3x4xf32>) -> !red.dim
    %13:2 = "red.split"(%12) {factor = 1 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %14 = "red.bind"(%13#1) {to = "vector"} : (!red.dim) -> !red.loop
    %15:2 = "red.split"(%13#0) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %16 = "red.bind"(%15#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %17 = "red.bind"(%15#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %18 = "red.phase"(%11, %10, %17, %16, %14) {stores = array<i64: 0>, why = "the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%18, %arg0) {memory = "registers"} : (!red.nest, tensor<3x8xf32>) -> ()
    return %7 : tensor<3xf32>
  }
}
