#map = affine_map<() -> (1, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x8xf32> {red.name = "x"}, %flag: tensor<1xf32> {red.name = "flag"}) -> tensor<3x8xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<1xf32>
    %cmpf = arith.cmpf ogt, %flag, %broadcast : tensor<1xf32>
    %cst_0 = arith.constant 2.000000e+00 : f32
    %broadcast_1 = red.broadcast %cst_0 dims = [] : f32 -> tensor<3x8xf32>
    %mulf = arith.mulf %x, %broadcast_1 : tensor<3x8xf32>
    %reshape = red.reshape %cmpf : tensor<1xi1> -> tensor<i1>
    %when = red.when %reshape, %mulf, %x : tensor<i1>, tensor<3x8xf32>, tensor<3x8xf32> -> tensor<3x8xf32>
    %rows = red.axis %when role = rows dims = [] : tensor<3x8xf32>
    %outer, %inner = red.split %rows factor = 16
    %threadIdx_y = red.bind %inner to = threadIdx.y
    %blockIdx_x = red.bind %outer to = blockIdx.x
    %columns = red.axis %when role = columns dims = [0, 1] : tensor<3x8xf32>
    %outer_1, %inner_1 = red.split %columns factor = 4
    %vector = red.bind %inner_1 to = vector
    %outer_2, %inner_2 = red.split %outer_1 factor = 8
    %threadIdx_x = red.bind %inner_2 to = threadIdx.x
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %blockIdx_x, %threadIdx_y, %unroll, %threadIdx_x, %vector stores = [0] why = "the row fits in registers, which cost the least latency; rows are short, so several share a block" sweeps = ["store"]
    red.place %phase, %x memory = registers : tensor<3x8xf32>
    red.launch %phase grid = #map block = [8, 16, 1] shared_bytes = 0 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %when : tensor<3x8xf32>
  }
}
