module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x8xf32> {red.name = "x"}, %arg1: tensor<1xf32> {red.name = "flag"}) -> tensor<3x8xf32> {
    %0 = "red.reduce"(%arg1) {axes = array<i64: 0>, kind = "sum"} : (tensor<1xf32>) -> tensor<f32>
    %cst = arith.constant 0.000000e+00 : f32
    %1 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<f32>
    %2 = arith.cmpf olt, %1, %0 : tensor<f32>
    %cst_0 = arith.constant 2.000000e+00 : f32
    %3 = "red.broadcast"(%cst_0) {dims = array<i64>} : (f32) -> tensor<3x8xf32>
    %4 = arith.mulf %arg0, %3 : tensor<3x8xf32>
    %5 = "red.when"(%2, %4, %arg0) : (tensor<i1>, tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32>
    return %5 : tensor<3x8xf32>
  }
}
