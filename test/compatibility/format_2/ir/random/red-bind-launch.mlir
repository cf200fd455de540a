#map = affine_map<() -> (1, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x8xf32> {red.name = "x"}) -> tensor<3xf32> {
    %c7_i64 = arith.constant 7 : i64
    %broadcast = red.broadcast %c7_i64 dims = [] : i64 -> tensor<3x8xi64>
    %c0_i64 = arith.constant 0 : i64
    %broadcast_1 = red.broadcast %c0_i64 dims = [] : i64 -> tensor<3x8xi64>
    %random = red.random %broadcast, %broadcast_1 rows = 0 : tensor<3x8xi64>, tensor<3x8xi64> -> tensor<3x8xf32>
    %mulf = arith.mulf %random, %x : tensor<3x8xf32>
    %sum = red.reduce %mulf kind = sum axes = [1] : tensor<3x8xf32> -> tensor<3xf32>
    %rows = red.axis %mulf role = rows dims = [0] : tensor<3x8xf32>
    %outer, %inner = red.split %rows factor = 64
    %threadIdx_y = red.bind %inner to = threadIdx.y
    %blockIdx_x = red.bind %outer to = blockIdx.x
    %columns = red.axis %mulf role = columns dims = [1] : tensor<3x8xf32>
    %outer_1, %inner_1 = red.split %columns factor = 4
    %vector = red.bind %inner_1 to = vector
    %outer_2, %inner_2 = red.split %outer_1 factor = 2
    %threadIdx_x = red.bind %inner_2 to = threadIdx.x
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %blockIdx_x, %threadIdx_y, %unroll, %threadIdx_x, %vector stores = [0] why = "the row fits in registers, which cost the least latency; rows are short, so several share a block" sweeps = ["sum"]
    red.place %phase, %x memory = registers : tensor<3x8xf32>
    red.launch %phase grid = #map block = [2, 64, 1] shared_bytes = 0 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %sum : tensor<3xf32>
  }
}
