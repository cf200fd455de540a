#map = affine_map<()[s0] -> (s0 - s0 floordiv 2, s0 floordiv 2 - 1, s0 - 1, s0 - 2)>
#map1 = affine_map<()[s0, s1, s2] -> (3, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x?xf32> {red.extents = affine_map<()[s0] -> (3, s0)>, red.name = "x"}) -> tensor<3xf32> attributes {red.assume = #map} {
    %c1 = arith.constant 1 : index
    %dim = tensor.dim %x, %c1 : tensor<3x?xf32>
    %c2 = arith.constant 2 : index
    %divsi = arith.divsi %dim, %c2 : index
    %c0 = arith.constant 0 : index
    %slice = red.slice %x, %c0, %divsi axis = 1 start = 0 : tensor<3x?xf32> -> tensor<3x?xf32>
    %sum = red.reduce %slice kind = sum axes = [1] : tensor<3x?xf32> -> tensor<3xf32>
    %c-1 = arith.constant -1 : index
    %addi = arith.addi %dim, %c-1 : index
    %slice_1 = red.slice %x, %c0, %addi axis = 1 start = 1 : tensor<3x?xf32> -> tensor<3x?xf32>
    %max = red.reduce %slice_1 kind = max axes = [1] : tensor<3x?xf32> -> tensor<3xf32>
    %cut = red.cut %max reason = "it reduces s1 elements, and the kernel that uses it s2" : tensor<3xf32> -> tensor<3xf32>
    %addf = arith.addf %sum, %cut : tensor<3xf32>
    %rows = red.axis %slice_1 role = rows dims = [0] : tensor<3x?xf32>
    %blockIdx_x = red.bind %rows to = blockIdx.x
    %columns = red.axis %slice_1 role = columns dims = [1] : tensor<3x?xf32>
    %outer, %inner = red.split %columns factor = 4
    %vector = red.bind %inner to = vector
    %outer_1, %inner_1 = red.split %outer factor = 288
    %threadIdx_x = red.bind %inner_1 to = threadIdx.x
    %unroll = red.bind %outer_1 to = unroll
    %phase = red.phase %blockIdx_x, %unroll, %threadIdx_x, %vector stores = [1] why = "the row fits in registers, which cost the least latency" sweeps = ["max"]
    red.reserve %phase for = "slots of sweep 0" offset = 0 bytes = 36
    red.place %phase, %x memory = registers : tensor<3x?xf32>
    %rows_1 = red.axis %slice role = rows dims = [0] : tensor<3x?xf32>
    %blockIdx_x_1 = red.bind %rows_1 to = blockIdx.x
    %columns_1 = red.axis %slice role = columns dims = [1] : tensor<3x?xf32>
    %outer_2, %inner_2 = red.split %columns_1 factor = 4
    %vector_1 = red.bind %inner_2 to = vector
    %outer_3, %inner_3 = red.split %outer_2 factor = 288
    %threadIdx_x_1 = red.bind %inner_3 to = threadIdx.x
    %unroll_1 = red.bind %outer_3 to = unroll
    %phase_1 = red.phase %blockIdx_x_1, %unroll_1, %threadIdx_x_1, %vector_1 stores = [0] why = "the row fits in registers, which cost the least latency" sweeps = ["sum"]
    red.reserve %phase_1 for = "slots of sweep 0" offset = 0 bytes = 36
    red.place %phase_1, %x memory = registers : tensor<3x?xf32>
    red.launch %phase grid = #map1 block = [288, 1, 1] shared_bytes = 36 binds = ["threadIdx.x", "blockIdx.x"]
    red.launch %phase_1 grid = #map1 block = [288, 1, 1] shared_bytes = 36 binds = ["threadIdx.x", "blockIdx.x"]
    return %addf : tensor<3xf32>
  }
}
