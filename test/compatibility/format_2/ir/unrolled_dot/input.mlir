module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<5x3xf32> {red.name = "x"}, %arg1: tensor<16x3xf32> {red.name = "y"}) -> tensor<5xf32> {
    %0 = "red.broadcast"(%arg0) {dims = array<i64: 0, 2>} : (tensor<5x3xf32>) -> tensor<5x16x3xf32>
    %1 = "red.broadcast"(%arg1) {dims = array<i64: 1, 2>} : (tensor<16x3xf32>) -> tensor<5x16x3xf32>
    %2 = arith.mulf %0, %1 : tensor<5x16x3xf32>
    %3 = "red.reduce"(%2) {axes = array<i64: 2>, kind = "sum"} : (tensor<5x16x3xf32>) -> tensor<5x16xf32>
    %4 = "red.reduce"(%3) {axes = array<i64: 1>, kind = "max"} : (tensor<5x16xf32>) -> tensor<5xf32>
    return %4 : tensor<5xf32>
  }
}
