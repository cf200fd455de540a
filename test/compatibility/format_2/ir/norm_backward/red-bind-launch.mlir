#map = affine_map<()[s0, s1] -> (s1, 1, 1)>
#map1 = affine_map<()[s0, s1] -> (s1, s0 ceildiv 64)>
#map2 = affine_map<()[s0, s1] -> (1, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @norm_backward(%dy: tensor<?x16xf32> {red.extents = affine_map<()[s0] -> (s0, 16)>, red.name = "dy"}, %x: tensor<?x16xf32> {red.extents = affine_map<()[s0] -> (s0, 16)>, red.name = "x"}, %weight: tensor<16xf32> {red.name = "weight"}) -> (tensor<?x16xf32>, tensor<16xf32>) attributes {red.widths = {s1 = array<i64: 1, 16, 1>}} {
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
    %rows = red.axis %mulf role = rows dims = [0] bound = 137438953408 : tensor<?x16xf32>
    %outer, %inner = red.split %rows factor = 64
    %threadIdx_y = red.bind %inner to = threadIdx.y
    %outer_1, %inner_1 = red.split %outer factor = 16 grid
    %blockIdx_x = red.bind %inner_1 to = blockIdx.x
    %serial = red.bind %outer_1 to = serial
    %columns = red.axis %mulf role = columns dims = [1] : tensor<?x16xf32>
    %outer_2, %inner_2 = red.split %columns factor = 4
    %vector = red.bind %inner_2 to = vector
    %outer_3, %inner_3 = red.split %outer_2 factor = 2
    %threadIdx_x = red.bind %inner_3 to = threadIdx.x
    %unroll = red.bind %outer_3 to = unroll
    %phase = red.phase %serial, %blockIdx_x, %threadIdx_y, %unroll, %threadIdx_x, %vector stores = [0, 2] why = "resident blocks walk the rows and keep the column partials, so each input is read once; the row fits in registers, which cost the least latency" sweeps = ["sum, sum", "store"]
    red.reserve %phase for = "column partials" offset = 0 bytes = 256
    red.place %phase, %dy memory = registers : tensor<?x16xf32>
    red.place %phase, %x memory = registers : tensor<?x16xf32>
    red.place %phase, %weight memory = registers : tensor<16xf32>
    %rows_1 = red.axis %cut role = rows dims = [1] : tensor<?x16xf32>
    %outer_4, %inner_4 = red.split %rows_1 factor = 4
    %vector_1 = red.bind %inner_4 to = vector
    %outer_5, %inner_5 = red.split %outer_4 factor = 4
    %threadIdx_x_1 = red.bind %inner_5 to = threadIdx.x
    %blockIdx_x_1 = red.bind %outer_5 to = blockIdx.x
    %columns_1 = red.axis %cut role = columns dims = [0] : tensor<?x16xf32>
    %outer_6, %inner_6 = red.split %columns_1 factor = 2
    %threadIdx_y_1 = red.bind %inner_6 to = threadIdx.y
    %outer_7, %inner_7 = red.split %outer_6 factor = 8
    %serial_1 = red.bind %outer_7 to = serial
    %unroll_1 = red.bind %inner_7 to = unroll
    %phase_1 = red.phase %blockIdx_x_1, %threadIdx_x_1, %serial_1, %unroll_1, %threadIdx_y_1, %vector_1 stores = [1] why = "the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once" sweeps = ["sum"]
    red.reserve %phase_1 for = "slots of sweep 0" offset = 0 bytes = 128
    red.launch %phase grid = #map block = [2, 64, 1] shared_bytes = 256 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"] max_grid = [16, 65535, 65535] resident = #map1
    red.launch %phase_1 grid = #map2 block = [4, 2, 1] shared_bytes = 128 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %addf_1, %sum_2 : tensor<?x16xf32>, tensor<16xf32>
  }
}
