module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x?xf32> {red.name = "x"}) -> tensor<?xf32> attributes {red.schedule = [{cluster = 0 : i64, memory = "streamed", rows_per_block = 4 : i64, threads = 32 : i64, tma = false, unroll = 1 : i64, vector = 1 : i64, why = "the user fixed threads, vector, memory, unroll; each element is used once; rows are short, so several share a block"}]} {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"} : (tensor<?x?xf32>) -> tensor<?xf32>
    return %0 : tensor<?xf32>
  }
}
