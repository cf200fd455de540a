#map = affine_map<() -> (1, 1, 1)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @combiners(%x: tensor<3x8xf32> {red.name = "x"}, %y: tensor<3x8xf32> {red.name = "y"}) -> (tensor<3xf32>, tensor<3x8xf32>) {
    %custom:2 = red.reduce %x, %y kind = custom axes = [1] combine = ["%0 = arith.minimumf %arg0, %arg2 : f32", "%1 = arith.addf %arg1, %arg3 : f32", "return %0, %1 : f32, f32"] identity = ["%cst = arith.constant 0x7F800000 : f32", "%cst_0 = arith.constant 0.000000e+00 : f32", "return %cst, %cst_0 : f32, f32"] : tensor<3x8xf32>, tensor<3x8xf32> -> tensor<3xf32>, tensor<3xf32>
    %addf = arith.addf %custom#0, %custom#1 : tensor<3xf32>
    %custom_1:2 = red.scan %x, %y kind = custom axes = [1] combine = ["%0 = arith.mulf %arg0, %arg2 : f32", "%1 = arith.mulf %arg1, %arg2 : f32", "%2 = arith.addf %1, %arg3 : f32", "return %0, %2 : f32, f32"] identity = ["%cst = arith.constant 1.000000e+00 : f32", "%cst_0 = arith.constant 0.000000e+00 : f32", "return %cst, %cst_0 : f32, f32"] : tensor<3x8xf32>, tensor<3x8xf32> -> tensor<3x8xf32>, tensor<3x8xf32>
    %rows = red.axis %x role = rows dims = [0] : tensor<3x8xf32>
    %outer, %inner = red.split %rows factor = 64
    %threadIdx_y = red.bind %inner to = threadIdx.y
    %blockIdx_x = red.bind %outer to = blockIdx.x
    %columns = red.axis %x role = columns dims = [1] : tensor<3x8xf32>
    %outer_1, %inner_1 = red.split %columns factor = 4
    %vector = red.bind %inner_1 to = vector
    %outer_2, %inner_2 = red.split %outer_1 factor = 2
    %threadIdx_x = red.bind %inner_2 to = threadIdx.x
    %unroll = red.bind %outer_2 to = unroll
    %phase = red.phase %blockIdx_x, %threadIdx_y, %unroll, %threadIdx_x, %vector stores = [0, 1] why = "the user fixed threads; the row fits in registers, which cost the least latency; rows are short, so several share a block" sweeps = ["custom, prefix custom", "store"]
    red.place %phase, %x memory = registers : tensor<3x8xf32>
    red.place %phase, %y memory = registers : tensor<3x8xf32>
    red.launch %phase grid = #map block = [2, 64, 1] shared_bytes = 0 binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"]
    return %addf, %custom_1#1 : tensor<3xf32>, tensor<3x8xf32>
  }
}
