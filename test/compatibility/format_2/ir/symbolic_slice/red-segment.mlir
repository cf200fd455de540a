#map = affine_map<()[s0] -> (s0 - s0 floordiv 2, s0 floordiv 2 - 1, s0 - 1, s0 - 2)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x?xf32> {red.extents = affine_map<()[s0] -> (3, s0)>, red.name = "x"}) -> tensor<3xf32> attributes {red.assume = #map, red.segments = [array<i64: 1>, array<i64: 0>]} {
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
    return %addf : tensor<3xf32>
  }
}
