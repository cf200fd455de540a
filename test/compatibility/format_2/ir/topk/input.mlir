module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x16xf32> {red.name = "x"}) -> (tensor<3x2xf32>, tensor<3x2xi64>) {
    %0 = "red.topk"(%arg0) {axes = array<i64: 1>} : (tensor<3x16xf32>) -> tensor<3x2xi64>
    %1 = "red.gather"(%arg0, %0) {axis = 1 : i64} : (tensor<3x16xf32>, tensor<3x2xi64>) -> tensor<3x2xf32>
    return %1, %0 : tensor<3x2xf32>, tensor<3x2xi64>
  }
}
