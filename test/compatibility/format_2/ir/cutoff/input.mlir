module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<2x1100xf32> {red.name = "x"}) -> tensor<2xf32> {
    %cst = arith.constant 3.000000e+00 : f64
    %0 = "red.broadcast"(%cst) {dims = array<i64>} : (f64) -> tensor<2xf64>
    %1 = "red.cutoff"(%arg0, %0) {axes = array<i64: 1>} : (tensor<2x1100xf32>, tensor<2xf64>) -> tensor<2xf32>
    return %1 : tensor<2xf32>
  }
}
