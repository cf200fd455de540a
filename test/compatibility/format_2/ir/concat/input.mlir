module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x8xf32> {red.name = "x"}, %arg1: tensor<3x4xf32> {red.name = "y"}) -> tensor<3xf32> {
    %cst = arith.constant 2.000000e+00 : f32
    %0 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<3x4xf32>
    %1 = arith.mulf %arg1, %0 : tensor<3x4xf32>
    %2 = "red.concat"(%arg0, %1) {axis = 1 : i64} : (tensor<3x8xf32>, tensor<3x4xf32>) -> tensor<3x12xf32>
    %3 = "red.reduce"(%2) {axes = array<i64: 1>, kind = "max"} : (tensor<3x12xf32>) -> tensor<3xf32>
    return %3 : tensor<3xf32>
  }
}
