module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<1x16xf32> {red.name = "x"}) -> tensor<1xf32> attributes {red.schedule = [{cluster = 0 : i64, memory = "registers", rows_per_block = 1 : i64, spread = 2 : i64, threads = 2 : i64, tma = false, unroll = 1 : i64, vector = 4 : i64, why = "the user fixed threads, spread; rows are few, or too long for a cluster, so each is spread over the grid; the row fits in registers, which cost the least latency"}]} {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max"} : (tensor<1x16xf32>) -> tensor<1xf32>
    return %0 : tensor<1xf32>
  }
}
