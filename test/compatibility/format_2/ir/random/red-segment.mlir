module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x8xf32> {red.name = "x"}) -> tensor<3xf32> attributes {red.segments = [array<i64: 0>]} {
    %c7_i64 = arith.constant 7 : i64
    %broadcast = red.broadcast %c7_i64 dims = [] : i64 -> tensor<3x8xi64>
    %c0_i64 = arith.constant 0 : i64
    %broadcast_1 = red.broadcast %c0_i64 dims = [] : i64 -> tensor<3x8xi64>
    %random = red.random %broadcast, %broadcast_1 rows = 0 : tensor<3x8xi64>, tensor<3x8xi64> -> tensor<3x8xf32>
    %mulf = arith.mulf %random, %x : tensor<3x8xf32>
    %sum = red.reduce %mulf kind = sum axes = [1] : tensor<3x8xf32> -> tensor<3xf32>
    return %sum : tensor<3xf32>
  }
}
