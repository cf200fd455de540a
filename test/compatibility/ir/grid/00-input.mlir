module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<1x16xf32> {red.name = "x"}) -> tensor<1xf32> attributes {red.schedule = {spread = 2 : i64, threads = 2 : i64}} {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max"} : (tensor<1x16xf32>) -> tensor<1xf32>
    return %0 : tensor<1xf32>
  }
}
