#map = affine_map<() -> (1, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x16xf32> {red.name = "x"}) -> (tensor<3x2xf32>, tensor<3x2xi64>) {
    %cst = arith.constant 0.000000e+00 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<3x16xf32>
    %addf = arith.addf %x, %broadcast : tensor<3x16xf32>
    %bitcast = red.bitcast %addf : tensor<3x16xf32> -> tensor<3x16xi32>
    %cmpf = arith.cmpf oeq, %x, %x : tensor<3x16xf32>
    %c2143289344_i32 = arith.constant 2143289344 : i32
    %broadcast_1 = red.broadcast %c2143289344_i32 dims = [] : i32 -> tensor<3x16xi32>
    %select = arith.select %cmpf, %bitcast, %broadcast_1 : tensor<3x16xi1>, tensor<3x16xi32>
    %c31_i32 = arith.constant 31 : i32
    %broadcast_2 = red.broadcast %c31_i32 dims = [] : i32 -> tensor<3x16xi32>
    %shrsi = arith.shrsi %select, %broadcast_2 : tensor<3x16xi32>
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %broadcast_3 = red.broadcast %c2147483647_i32 dims = [] : i32 -> tensor<3x16xi32>
    %andi = arith.andi %shrsi, %broadcast_3 : tensor<3x16xi32>
    %xori = arith.xori %select, %andi : tensor<3x16xi32>
    %iota = red.iota axis = 0 -> tensor<16xi64>
    %argmax = red.reduce %xori kind = argmax axes = [1] : tensor<3x16xi32> -> tensor<3xi64>
    %broadcast_4 = red.broadcast %iota dims = [1] : tensor<16xi64> -> tensor<3x16xi64>
    %broadcast_5 = red.broadcast %argmax dims = [0] : tensor<3xi64> -> tensor<3x16xi64>
    %cmpi = arith.cmpi ne, %broadcast_4, %broadcast_5 : tensor<3x16xi64>
    %c-2147483648_i32 = arith.constant -2147483648 : i32
    %broadcast_6 = red.broadcast %c-2147483648_i32 dims = [] : i32 -> tensor<3x16xi32>
    %select_1 = arith.select %cmpi, %xori, %broadcast_6 : tensor<3x16xi1>, tensor<3x16xi32>
    %argmax_1 = red.reduce %select_1 kind = argmax axes = [1] : tensor<3x16xi32> -> tensor<3xi64>
    %broadcast_7 = red.broadcast %argmax dims = [0] : tensor<3xi64> -> tensor<3x1xi64>
    %broadcast_8 = red.broadcast %argmax_1 dims = [0] : tensor<3xi64> -> tensor<3x1xi64>
    %concat = red.concat %broadcast_7, %broadcast_8 axis = 1 : tensor<3x1xi64>, tensor<3x1xi64> -> tensor<3x2xi64>
    %gather = red.gather %x, %concat axis = 1 : tensor<3x16xf32>, tensor<3x2xi64> -> tensor<3x2xf32>
    %rows = red.axis %xori role = rows dims = [0] : tensor<3x16xi32>
    %outer, %inner = red.split %rows factor = 32
    %threadIdx_y = red.bind %inner to = threadIdx.y
    %blockIdx_x = red.bind %outer to = blockIdx.x
    %columns = red.axis %xori role = columns dims = [1] : tensor<3x16xi32>
    %outer_1, %inner_1 = red.split %columns factor = 4
    %vector = red.bind %inner_1 to = vector
    %outer_2, %inner_2 = red.split %outer_1 factor = 4
    %threadIdx_x = red.bind %inner_2 to = threadIdx.x
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %blockIdx_x, %threadIdx_y, %unroll, %threadIdx_x, %vector stores = [0, 1] why = "the row fits in registers, which cost the least latency; rows are short, so several share a block" sweeps = ["argmax", "argmax"]
    red.place %phase, %x memory = registers : tensor<3x16xf32>
    red.launch %phase grid = #map block = [4, 32, 1] shared_bytes = 0 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %gather, %concat : tensor<3x2xf32>, tensor<3x2xi64>
  }
}
