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
    return %7 : tensor<3xf32>
  }
}
