module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<2x512x512xf32> {red.name = "x"}) -> (tensor<2x512xf32>, tensor<2x512xf32>) {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 2>, kind = "sum"} : (tensor<2x512x512xf32>) -> tensor<2x512xf32>
    %1 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"} : (tensor<2x512x512xf32>) -> tensor<2x512xf32>
    return %0, %1 : tensor<2x512xf32>, tensor<2x512xf32>
  }
}
