module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x8xf32> {red.name = "x"}) -> tensor<3xf32> {
    %c7_i64 = arith.constant 7 : i64
    %0 = "red.broadcast"(%c7_i64) {dims = array<i64>} : (i64) -> tensor<3x8xi64>
    %c0_i64 = arith.constant 0 : i64
    %1 = "red.broadcast"(%c0_i64) {dims = array<i64>} : (i64) -> tensor<3x8xi64>
    %2 = "red.random"(%0, %1) {rows = 0 : i64} : (tensor<3x8xi64>, tensor<3x8xi64>) -> tensor<3x8xf32>
    %3 = arith.mulf %2, %arg0 : tensor<3x8xf32>
    %4 = "red.reduce"(%3) {axes = array<i64: 1>, kind = "sum"} : (tensor<3x8xf32>) -> tensor<3xf32>
    %5 = "red.axis"(%3) {dims = array<i64: 0>, role = "rows"} : (tensor<3x8xf32>) -> !red.dim
    %6:2 = "red.split"(%5) {factor = 64 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %7 = "red.bind"(%6#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %8:2 = "red.split"(%6#0) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %9 = "red.bind"(%8#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %10 = "red.bind"(%8#0) {to = "serial"} : (!red.dim) -> !red.loop
    %11 = "red.axis"(%3) {dims = array<i64: 1>, role = "columns"} : (tensor<3x8xf32>) -> !red.dim
    %12:2 = "red.split"(%11) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %13 = "red.bind"(%12#1) {to = "vector"} : (!red.dim) -> !red.loop
    %14:2 = "red.split"(%12#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %15 = "red.bind"(%14#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %16 = "red.bind"(%14#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %17 = "red.phase"(%10, %9, %7, %16, %15, %13) {stores = array<i64: 0>, why = "the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%17, %arg0) {memory = "registers"} : (!red.nest, tensor<3x8xf32>) -> ()
    return %4 : tensor<3xf32>
  }
}
