module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<?x8xf32> {red.name = "x"}) -> (tensor<?xf32>, tensor<8xf32>) attributes {red.schedule = {cooperative = true, rows_per_block = 1 : i64, threads = 2 : i64}, red.segments = [array<i64: 0, 2>, array<i64: 1>]} {
    %sum = red.reduce %x kind = sum axes = [1] : tensor<?x8xf32> -> tensor<?xf32>
    %sum_1 = red.partial %x kind = sum axes = [0] : tensor<?x8xf32> -> tensor<?x8xf32>
    %cut = red.cut %sum_1 reason = "each resident block has a part of it" : tensor<?x8xf32> -> tensor<?x8xf32>
    %sum_2 = red.reduce %cut kind = sum axes = [0] : tensor<?x8xf32> -> tensor<8xf32>
    return %sum, %sum_2 : tensor<?xf32>, tensor<8xf32>
  }
}
