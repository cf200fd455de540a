module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x8xf32> {red.name = "x"}, %y: tensor<3x4xf32> {red.name = "y"}) -> tensor<3xf32> attributes {red.segments = [array<i64: 0>]} {
    %cst = arith.constant 2.000000e+00 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<3x4xf32>
    %mulf = arith.mulf %y, %broadcast : tensor<3x4xf32>
    %concat = red.concat %x, %mulf axis = 1 : tensor<3x8xf32>, tensor<3x4xf32> -> tensor<3x12xf32>
    %max = red.reduce %concat kind = max axes = [1] : tensor<3x12xf32> -> tensor<3xf32>
    return %max : tensor<3xf32>
  }
}
