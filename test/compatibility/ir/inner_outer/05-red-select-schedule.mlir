module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x8xf32> {red.name = "x"}) -> (tensor<?xf32>, tensor<8xf32>) attributes {red.schedule = [{cluster = 0 : i64, memory = "registers", rows_per_block = 1 : i64, threads = 2 : i64, tma = false, unroll = 1 : i64, vector = 4 : i64, why = "the user fixed threads, rows_per_block; resident blocks walk the rows and keep the column partials, so each input is read once; the row fits in registers, which cost the least latency"}, {along = "rows", cluster = 0 : i64, memory = "streamed", rows_per_block = 2 : i64, threads = 4 : i64, tma = false, unroll = 8 : i64, vector = 4 : i64, why = "the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once"}], red.widths = {s1 = array<i64: 1, 32, 1>}} {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"} : (tensor<?x8xf32>) -> tensor<?xf32>
    %1 = "red.partial"(%arg0) {axes = array<i64: 0>, kind = "sum"} : (tensor<?x8xf32>) -> tensor<?x8xf32>
    %2 = "red.cut"(%1) {reason = "each resident block has a part of it"} : (tensor<?x8xf32>) -> tensor<?x8xf32>
    %3 = "red.reduce"(%2) {axes = array<i64: 0>, kind = "sum"} : (tensor<?x8xf32>) -> tensor<8xf32>
    return %0, %3 : tensor<?xf32>, tensor<8xf32>
  }
}
