#map = affine_map<() -> (1, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<5x3xf32> {red.name = "x"}, %y: tensor<16x3xf32> {red.name = "y"}) -> tensor<5xf32> {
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
    %rows = red.axis %reshape role = rows dims = [0] : tensor<5x16xf32>
    %outer, %inner = red.split %rows factor = 128
    %threadIdx_y = red.bind %inner to = threadIdx.y
    %blockIdx_x = red.bind %outer to = blockIdx.x
    %columns = red.axis %reshape role = columns dims = [1] : tensor<5x16xf32>
    %outer_1, %inner_1 = red.split %columns factor = 1
    %vector = red.bind %inner_1 to = vector
    %outer_2, %inner_2 = red.split %outer_1 factor = 1
    %threadIdx_x = red.bind %inner_2 to = threadIdx.x
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %blockIdx_x, %threadIdx_y, %unroll, %threadIdx_x, %vector stores = [0] why = "the row fits in registers, which cost the least latency; rows are short, so several share a block" sweeps = ["max"]
    red.launch %phase grid = #map block = [1, 128, 1] shared_bytes = 0 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %max : tensor<5xf32>
  }
}
