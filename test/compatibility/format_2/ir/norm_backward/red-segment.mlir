module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @norm_backward(%dy: tensor<?x16xf32> {red.extents = affine_map<()[s0] -> (s0, 16)>, red.name = "dy"}, %x: tensor<?x16xf32> {red.extents = affine_map<()[s0] -> (s0, 16)>, red.name = "x"}, %weight: tensor<16xf32> {red.name = "weight"}) -> (tensor<?x16xf32>, tensor<16xf32>) attributes {red.segments = [array<i64: 0, 2>, array<i64: 1>]} {
    %mulf = arith.mulf %x, %x : tensor<?x16xf32>
    %sum = red.reduce %mulf kind = sum axes = [1] : tensor<?x16xf32> -> tensor<?xf32>
    %cst = arith.constant 1.600000e+01 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<?xf32>
    %divf = arith.divf %sum, %broadcast : tensor<?xf32>
    %cst_0 = arith.constant 9.99999997E-7 : f32
    %broadcast_1 = red.broadcast %cst_0 dims = [] : f32 -> tensor<?xf32>
    %addf = arith.addf %divf, %broadcast_1 : tensor<?xf32>
    %rsqrt = math.rsqrt %addf : tensor<?xf32>
    %broadcast_2 = red.broadcast %rsqrt dims = [0] : tensor<?xf32> -> tensor<?x16xf32>
    %mulf_1 = arith.mulf %x, %broadcast_2 : tensor<?x16xf32>
    %mulf_2 = arith.mulf %dy, %mulf_1 : tensor<?x16xf32>
    %sum_1 = red.partial %mulf_2 kind = sum axes = [0] : tensor<?x16xf32> -> tensor<?x16xf32>
    %cut = red.cut %sum_1 reason = "each resident block has a part of it" : tensor<?x16xf32> -> tensor<?x16xf32>
    %sum_2 = red.reduce %cut kind = sum axes = [0] : tensor<?x16xf32> -> tensor<16xf32>
    %broadcast_3 = red.broadcast %weight dims = [1] : tensor<16xf32> -> tensor<?x16xf32>
    %mulf_3 = arith.mulf %dy, %broadcast_3 : tensor<?x16xf32>
    %mulf_4 = arith.mulf %x, %mulf_3 : tensor<?x16xf32>
    %sum_3 = red.reduce %mulf_4 kind = sum axes = [1] : tensor<?x16xf32> -> tensor<?xf32>
    %mulf_5 = arith.mulf %mulf_3, %broadcast_2 : tensor<?x16xf32>
    %mulf_6 = arith.mulf %rsqrt, %sum_3 : tensor<?xf32>
    %mulf_7 = arith.mulf %rsqrt, %mulf_6 : tensor<?xf32>
    %mulf_8 = arith.mulf %rsqrt, %mulf_7 : tensor<?xf32>
    %cst_1 = arith.constant -6.250000e-02 : f32
    %broadcast_4 = red.broadcast %cst_1 dims = [] : f32 -> tensor<?xf32>
    %mulf_9 = arith.mulf %mulf_8, %broadcast_4 : tensor<?xf32>
    %broadcast_5 = red.broadcast %mulf_9 dims = [0] : tensor<?xf32> -> tensor<?x16xf32>
    %mulf_10 = arith.mulf %x, %broadcast_5 : tensor<?x16xf32>
    %addf_1 = arith.addf %mulf_5, %mulf_10 : tensor<?x16xf32>
    return %addf_1, %sum_2 : tensor<?x16xf32>, tensor<16xf32>
  }
}
