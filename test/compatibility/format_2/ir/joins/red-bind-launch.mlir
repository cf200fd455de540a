#map = affine_map<()[s0, s1] -> (s1, 1, 1)>
#map1 = affine_map<()[s0, s1] -> (s1, 32)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<?x8xf32> {red.name = "x"}) -> (tensor<?xf32>, tensor<8xf32>) attributes {red.widths = {s1 = array<i64: 1, 32, 1>}} {
    %sum = red.reduce %x kind = sum axes = [1] : tensor<?x8xf32> -> tensor<?xf32>
    %sum_1 = red.partial %x kind = sum axes = [0] : tensor<?x8xf32> -> tensor<?x8xf32>
    %cut = red.cut %sum_1 reason = "each resident block has a part of it" : tensor<?x8xf32> -> tensor<?x8xf32>
    %sum_2 = red.reduce %cut kind = sum axes = [0] : tensor<?x8xf32> -> tensor<8xf32>
    %rows = red.axis %x role = rows dims = [0] bound = 2147483647 : tensor<?x8xf32>
    %outer, %inner = red.split %rows factor = 32 grid
    %blockIdx_x = red.bind %inner to = blockIdx.x
    %serial = red.bind %outer to = serial
    %columns = red.axis %x role = columns dims = [1] : tensor<?x8xf32>
    %outer_1, %inner_1 = red.split %columns factor = 4
    %vector = red.bind %inner_1 to = vector
    %outer_2, %inner_2 = red.split %outer_1 factor = 2
    %threadIdx_x = red.bind %inner_2 to = threadIdx.x
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %serial, %blockIdx_x, %unroll, %threadIdx_x, %vector stores = [0, 2] why = "the user fixed threads, rows_per_block, cooperative; resident blocks walk the rows and keep the column partials, so each input is read once; the row fits in registers, which cost the least latency" sweeps = ["sum, store"]
    red.place %phase, %x memory = registers : tensor<?x8xf32>
    %rows_1 = red.axis %cut role = rows dims = [1] : tensor<?x8xf32>
    %outer_3, %inner_3 = red.split %rows_1 factor = 4
    %vector_1 = red.bind %inner_3 to = vector
    %outer_4, %inner_4 = red.split %outer_3 factor = 2
    %threadIdx_x_1 = red.bind %inner_4 to = threadIdx.x
    %blockIdx_x_1 = red.bind %outer_4 to = blockIdx.x
    %columns_1 = red.axis %cut role = columns dims = [0] : tensor<?x8xf32>
    %outer_5, %inner_5 = red.split %columns_1 factor = 1
    %threadIdx_y = red.bind %inner_5 to = threadIdx.y
    %outer_6, %inner_6 = red.split %outer_5 factor = 8
    %serial_1 = red.bind %outer_6 to = serial
    %unroll_1 = red.bind %inner_6 to = unroll
    %phase_1 = red.phase %blockIdx_x_1, %threadIdx_x_1, %serial_1, %unroll_1, %threadIdx_y, %vector_1 stores = [1] joins why = "the user fixed cluster, threads, rows_per_block, spread, along; the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once" sweeps = ["sum"]
    red.launch %phase grid = #map block = [2, 1, 1] shared_bytes = 0 binds = ["threadIdx.x", "blockIdx.x"] max_grid = [32, 65535, 65535] cooperative resident = #map1 min_grid = 1
    return %sum, %sum_2 : tensor<?xf32>, tensor<8xf32>
  }
}
