module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x8xf32> {red.name = "x"}, %flag: tensor<1xf32> {red.name = "flag"}) -> tensor<3x8xf32> attributes {red.segments = [array<i64: 0>]} {
    %cst = arith.constant 0.000000e+00 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<1xf32>
    %cmpf = arith.cmpf ogt, %flag, %broadcast : tensor<1xf32>
    %cst_0 = arith.constant 2.000000e+00 : f32
    %broadcast_1 = red.broadcast %cst_0 dims = [] : f32 -> tensor<3x8xf32>
    %mulf = arith.mulf %x, %broadcast_1 : tensor<3x8xf32>
    %reshape = red.reshape %cmpf : tensor<1xi1> -> tensor<i1>
    %when = red.when %reshape, %mulf, %x : tensor<i1>, tensor<3x8xf32>, tensor<3x8xf32> -> tensor<3x8xf32>
    return %when : tensor<3x8xf32>
  }
}
