#map = affine_map<()[s0] -> (s0 * 2, 1, 1)>
#map1 = affine_map<()[s0] -> (s0, 512)>
#map2 = affine_map<()[s0] -> (2, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<2x512x512xf32> {red.name = "x"}) -> (tensor<2x512xf32>, tensor<2x512xf32>) attributes {red.widths = {s0 = array<i64: 1, 16, 1>}} {
    %sum = red.reduce %x kind = sum axes = [2] : tensor<2x512x512xf32> -> tensor<2x512xf32>
    %sum_1 = red.partial %x kind = sum axes = [1] : tensor<2x512x512xf32> -> tensor<?x2x512xf32>
    %cut = red.cut %sum_1 reason = "each resident block has a part of it" : tensor<?x2x512xf32> -> tensor<?x2x512xf32>
    %sum_2 = red.reduce %cut kind = sum axes = [0] : tensor<?x2x512xf32> -> tensor<2x512xf32>
    %rows = red.axis %x role = rows dims = [0, 1] : tensor<2x512x512xf32>
    %outer, %inner = red.split %rows factor = 16 grid
    %blockIdx_x = red.bind %inner to = blockIdx.x
    %serial = red.bind %outer to = serial
    %columns = red.axis %x role = columns dims = [2] : tensor<2x512x512xf32>
    %outer_1, %inner_1 = red.split %columns factor = 4
    %vector = red.bind %inner_1 to = vector
    %outer_2, %inner_2 = red.split %outer_1 factor = 32
    %threadIdx_x = red.bind %inner_2 to = threadIdx.x
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %serial, %blockIdx_x, %unroll, %threadIdx_x, %vector stores = [0, 2] why = "resident blocks walk the rows and keep the column partials, so each input is read once; a bulk copy keeps the whole slab in flight without taking registers; the estimate for this is 12 us, and for the usual choice 19" sweeps = ["sum, store"]
    red.reserve %phase for = "stages of x" offset = 0 bytes = 6144
    red.reserve %phase for = "copy barriers" offset = 6144 bytes = 24
    red.place %phase, %x memory = shared stages = 3 : tensor<2x512x512xf32>
    %rows_1 = red.axis %cut role = rows dims = [1, 2] : tensor<?x2x512xf32>
    %outer_3, %inner_3 = red.split %rows_1 factor = 4
    %vector_1 = red.bind %inner_3 to = vector
    %outer_4, %inner_4 = red.split %outer_3 factor = 128
    %threadIdx_x_1 = red.bind %inner_4 to = threadIdx.x
    %blockIdx_x_1 = red.bind %outer_4 to = blockIdx.x
    %columns_1 = red.axis %cut role = columns dims = [0] : tensor<?x2x512xf32>
    %outer_5, %inner_5 = red.split %columns_1 factor = 2
    %threadIdx_y = red.bind %inner_5 to = threadIdx.y
    %outer_6, %inner_6 = red.split %outer_5 factor = 8
    %serial_1 = red.bind %outer_6 to = serial
    %unroll_1 = red.bind %inner_6 to = unroll
    %phase_1 = red.phase %blockIdx_x_1, %threadIdx_x_1, %serial_1, %unroll_1, %threadIdx_y, %vector_1 stores = [1] why = "the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once" sweeps = ["sum"]
    red.reserve %phase_1 for = "slots of sweep 0" offset = 0 bytes = 4096
    red.launch %phase grid = #map block = [32, 1, 1] shared_bytes = 6168 binds = ["threadIdx.x", "blockIdx.x"] max_grid = [16, 65535, 65535] resident = #map1
    red.launch %phase_1 grid = #map2 block = [128, 2, 1] shared_bytes = 4096 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %sum, %sum_2 : tensor<2x512xf32>, tensor<2x512xf32>
  }
}
