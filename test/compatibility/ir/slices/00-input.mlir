module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x5xf32> {red.name = "x"}) -> tensor<?xf32> attributes {red.schedule = {threads = 2 : i64, vector = 1 : i64}} {
    %0 = "red.slice"(%arg0) {axis = 1 : i64, start = 1 : i64} : (tensor<?x5xf32>) -> tensor<?x4xf32>
    %1 = "red.slice"(%arg0) {axis = 1 : i64, start = 0 : i64} : (tensor<?x5xf32>) -> tensor<?x4xf32>
    %2 = arith.subf %0, %1 : tensor<?x4xf32>
    %3 = "red.reduce"(%2) {axes = array<i64: 1>, kind = "max"} : (tensor<?x4xf32>) -> tensor<?xf32>
    return %3 : tensor<?xf32>
  }
}
