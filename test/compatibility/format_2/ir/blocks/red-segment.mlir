module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @blocks(%x: tensor<3x64xf32> {red.name = "x"}) -> tensor<3x64xf32> attributes {red.segments = [array<i64: 0>]} {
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
    return %subf : tensor<3x64xf32>
  }
}
