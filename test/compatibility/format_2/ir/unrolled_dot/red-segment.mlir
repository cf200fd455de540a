module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<5x3xf32> {red.name = "x"}, %y: tensor<16x3xf32> {red.name = "y"}) -> tensor<5xf32> attributes {red.segments = [array<i64: 0>]} {
    %broadcast = red.broadcast %x dims = [0, 2] : tensor<5x3xf32> -> tensor<5x16x3xf32>
    %broadcast_1 = red.broadcast %y dims = [1, 2] : tensor<16x3xf32> -> tensor<5x16x3xf32>
    %mulf = arith.mulf %broadcast, %broadcast_1 : tensor<5x16x3xf32>
    %slice = red.slice %mulf axis = 2 start = 0 : tensor<5x16x3xf32> -> tensor<5x16x1xf32>
    %slice_1 = red.slice %broadcast axis = 2 start = 1 : tensor<5x16x3xf32> -> tensor<5x16x1xf32>
    %slice_2 = red.slice %broadcast_1 axis = 2 start = 1 : tensor<5x16x3xf32> -> tensor<5x16x1xf32>
    %fma = math.fma %slice_1, %slice_2, %slice : tensor<5x16x1xf32>
    %slice_3 = red.slice %broadcast axis = 2 start = 2 : tensor<5x16x3xf32> -> tensor<5x16x1xf32>
    %slice_4 = red.slice %broadcast_1 axis = 2 start = 2 : tensor<5x16x3xf32> -> tensor<5x16x1xf32>
    %fma_1 = math.fma %slice_3, %slice_4, %fma : tensor<5x16x1xf32>
    %reshape = red.reshape %fma_1 : tensor<5x16x1xf32> -> tensor<5x16xf32>
    %max = red.reduce %reshape kind = max axes = [1] : tensor<5x16xf32> -> tensor<5xf32>
    return %max : tensor<5xf32>
  }
}
