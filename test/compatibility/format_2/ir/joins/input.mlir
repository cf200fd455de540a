module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x8xf32> {red.name = "x"}) -> (tensor<?xf32>, tensor<8xf32>) attributes {red.schedule = {cooperative = true, rows_per_block = 1 : i64, threads = 2 : i64}} {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"} : (tensor<?x8xf32>) -> tensor<?xf32>
    %1 = "red.reduce"(%arg0) {axes = array<i64: 0>, kind = "sum"} : (tensor<?x8xf32>) -> tensor<8xf32>
    return %0, %1 : tensor<?xf32>, tensor<8xf32>
  }
}
