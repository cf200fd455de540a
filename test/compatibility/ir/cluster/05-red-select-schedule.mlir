module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x16xf32> {red.name = "x"}) -> tensor<?x16xf32> attributes {red.schedule = [{cluster = 2 : i64, memory = "shared", rows_per_block = 1 : i64, stages = 1 : i64, threads = 2 : i64, tma = true, unroll = 1 : i64, vector = 4 : i64, why = "the user fixed cluster, threads, tma; a row of 64 bytes is cut into slabs for a cluster; a bulk copy keeps the whole slab in flight without taking registers"}]} {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max"} : (tensor<?x16xf32>) -> tensor<?xf32>
    %1 = "red.broadcast"(%0) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x16xf32>
    %2 = arith.subf %arg0, %1 : tensor<?x16xf32>
    return %2 : tensor<?x16xf32>
  }
}
