module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<10x8xf32> {red.name = "x"}) -> (tensor<10x8xf32>, tensor<10x8xf32>) {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 0>, kind = "sum"} : (tensor<10x8xf32>) -> tensor<8xf32>
    %cst = arith.constant 1.000000e+01 : f32
    %1 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<8xf32>
    %2 = arith.divf %0, %1 : tensor<8xf32>
    %3 = "red.broadcast"(%2) {dims = array<i64: 1>} : (tensor<8xf32>) -> tensor<10x8xf32>
    %4 = arith.subf %arg0, %3 : tensor<10x8xf32>
    %cst_0 = arith.constant 2.000000e+00 : f32
    %5 = "red.broadcast"(%cst_0) {dims = array<i64>} : (f32) -> tensor<10x8xf32>
    %6 = arith.mulf %arg0, %5 : tensor<10x8xf32>
    return %4, %6 : tensor<10x8xf32>, tensor<10x8xf32>
  }
}
