#map = affine_map<() -> (1, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<10x8xf32> {red.name = "x"}) -> (tensor<10x8xf32>, tensor<10x8xf32>) attributes {red.columns = {store1 = array<i64: 0>}} {
    %sum = red.reduce %x kind = sum axes = [0] : tensor<10x8xf32> -> tensor<8xf32>
    %cst = arith.constant 1.000000e+01 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<8xf32>
    %divf = arith.divf %sum, %broadcast : tensor<8xf32>
    %broadcast_1 = red.broadcast %divf dims = [1] : tensor<8xf32> -> tensor<10x8xf32>
    %subf = arith.subf %x, %broadcast_1 : tensor<10x8xf32>
    %cst_0 = arith.constant 2.000000e+00 : f32
    %broadcast_2 = red.broadcast %cst_0 dims = [] : f32 -> tensor<10x8xf32>
    %mulf = arith.mulf %x, %broadcast_2 : tensor<10x8xf32>
    %rows = red.axis %x role = rows dims = [1] : tensor<10x8xf32>
    %outer, %inner = red.split %rows factor = 4
    %vector = red.bind %inner to = vector
    %outer_1, %inner_1 = red.split %outer factor = 2
    %threadIdx_x = red.bind %inner_1 to = threadIdx.x
    %blockIdx_x = red.bind %outer_1 to = blockIdx.x
    %columns = red.axis %x role = columns dims = [0] : tensor<10x8xf32>
    %outer_2, %inner_2 = red.split %columns factor = 2
    %threadIdx_y = red.bind %inner_2 to = threadIdx.y
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %blockIdx_x, %threadIdx_x, %unroll, %threadIdx_y, %vector stores = [0, 1] why = "the kept axes are the contiguous ones, so vectors and warps lie across rows; the row fits in registers, which cost the least latency" sweeps = ["sum", "store"]
    red.reserve %phase for = "slots of sweep 0" offset = 0 bytes = 64
    red.place %phase, %x memory = registers : tensor<10x8xf32>
    red.launch %phase grid = #map block = [2, 2, 1] shared_bytes = 64 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %subf, %mulf : tensor<10x8xf32>, tensor<10x8xf32>
  }
}
