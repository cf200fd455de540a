module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x8xf32> {red.name = "x"}) -> tensor<3xf32> {
    %c7_i64 = arith.constant 7 : i64
    %0 = "red.broadcast"(%c7_i64) {dims = array<i64>} : (i64) -> tensor<1x1xi64>
    %c0_i64 = arith.constant 0 : i64
    %1 = "red.broadcast"(%c0_i64) {dims = array<i64>} : (i64) -> tensor<1x1xi64>
    %2 = "red.broadcast"(%0) {dims = array<i64: 0, 1>} : (tensor<1x1xi64>) -> tensor<3x8xi64>
    %3 = "red.broadcast"(%1) {dims = array<i64: 0, 1>} : (tensor<1x1xi64>) -> tensor<3x8xi64>
    %4 = "red.random"(%2, %3) {rows = 0 : i64} : (tensor<3x8xi64>, tensor<3x8xi64>) -> tensor<3x8xf32>
    %5 = arith.mulf %arg0, %4 : tensor<3x8xf32>
    %6 = "red.reduce"(%5) {axes = array<i64: 1>, kind = "sum"} : (tensor<3x8xf32>) -> tensor<3xf32>
    return %6 : tensor<3xf32>
  }
}
