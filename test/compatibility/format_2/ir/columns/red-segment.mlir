module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<10x8xf32> {red.name = "x"}) -> (tensor<10x8xf32>, tensor<10x8xf32>) attributes {red.columns = {store1 = array<i64: 0>}, red.segments = [array<i64: 0, 1>]} {
    %sum = red.reduce %x kind = sum axes = [0] : tensor<10x8xf32> -> tensor<8xf32>
    %cst = arith.constant 1.000000e+01 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<8xf32>
    %divf = arith.divf %sum, %broadcast : tensor<8xf32>
    %broadcast_1 = red.broadcast %divf dims = [1] : tensor<8xf32> -> tensor<10x8xf32>
    %subf = arith.subf %x, %broadcast_1 : tensor<10x8xf32>
    %cst_0 = arith.constant 2.000000e+00 : f32
    %broadcast_2 = red.broadcast %cst_0 dims = [] : f32 -> tensor<10x8xf32>
    %mulf = arith.mulf %x, %broadcast_2 : tensor<10x8xf32>
    return %subf, %mulf : tensor<10x8xf32>, tensor<10x8xf32>
  }
}
