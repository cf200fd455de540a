#map = affine_map<() -> (1, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @blocks(%x: tensor<3x64xf32> {red.name = "x"}) -> tensor<3x64xf32> {
    %reshape = red.reshape %x : tensor<3x64xf32> -> tensor<3x4x16xf32>
    %absf = math.absf %reshape : tensor<3x4x16xf32>
    %max = red.reduce %absf kind = max axes = [2] : tensor<3x4x16xf32> -> tensor<3x4xf32>
    %broadcast = red.broadcast %max dims = [0, 1] : tensor<3x4xf32> -> tensor<3x4x16xf32>
    %divf = arith.divf %reshape, %broadcast : tensor<3x4x16xf32>
    %reshape_1 = red.reshape %divf : tensor<3x4x16xf32> -> tensor<3x64xf32>
    %sum = red.reduce %x kind = sum axes = [1] : tensor<3x64xf32> -> tensor<3xf32>
    %cst = arith.constant 6.400000e+01 : f32
    %broadcast_1 = red.broadcast %cst dims = [] : f32 -> tensor<3xf32>
    %divf_1 = arith.divf %sum, %broadcast_1 : tensor<3xf32>
    %broadcast_2 = red.broadcast %divf_1 dims = [0] : tensor<3xf32> -> tensor<3x64xf32>
    %subf = arith.subf %reshape_1, %broadcast_2 : tensor<3x64xf32>
    %rows = red.axis %x role = rows dims = [0] : tensor<3x64xf32>
    %outer, %inner = red.split %rows factor = 8
    %threadIdx_y = red.bind %inner to = threadIdx.y
    %blockIdx_x = red.bind %outer to = blockIdx.x
    %columns = red.axis %x role = columns dims = [1] : tensor<3x64xf32>
    %outer_1, %inner_1 = red.split %columns factor = 4
    %vector = red.bind %inner_1 to = vector
    %outer_2, %inner_2 = red.split %outer_1 factor = 16
    %threadIdx_x = red.bind %inner_2 to = threadIdx.x
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %blockIdx_x, %threadIdx_y, %unroll, %threadIdx_x, %vector stores = [0] why = "the row fits in registers, which cost the least latency; rows are short, so several share a block" sweeps = ["sum", "store"]
    red.place %phase, %x memory = registers : tensor<3x64xf32>
    red.launch %phase grid = #map block = [16, 8, 1] shared_bytes = 0 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %subf : tensor<3x64xf32>
  }
}
