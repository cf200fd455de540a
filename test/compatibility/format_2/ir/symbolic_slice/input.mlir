#map = affine_map<()[s0] -> (s0 - s0 floordiv 2, s0 floordiv 2 - 1, s0 - 1, s0 - 2)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x?xf32> {red.extents = affine_map<()[s0] -> (3, s0)>, red.name = "x"}) -> tensor<3xf32> attributes {red.assume = #map} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %dim = tensor.dim %arg0, %c1 : tensor<3x?xf32>
    %c2 = arith.constant 2 : index
    %0 = arith.divsi %dim, %c2 : index
    %1 = "red.slice"(%arg0, %c0, %0) {axis = 1 : i64, start = 0 : i64} : (tensor<3x?xf32>, index, index) -> tensor<3x?xf32>
    %2 = "red.reduce"(%1) {axes = array<i64: 1>, kind = "sum"} : (tensor<3x?xf32>) -> tensor<3xf32>
    %c0_0 = arith.constant 0 : index
    %c1_1 = arith.constant 1 : index
    %dim_2 = tensor.dim %arg0, %c1_1 : tensor<3x?xf32>
    %c-1 = arith.constant -1 : index
    %3 = arith.addi %dim_2, %c-1 : index
    %4 = "red.slice"(%arg0, %c0_0, %3) {axis = 1 : i64, start = 1 : i64} : (tensor<3x?xf32>, index, index) -> tensor<3x?xf32>
    %5 = "red.reduce"(%4) {axes = array<i64: 1>, kind = "max"} : (tensor<3x?xf32>) -> tensor<3xf32>
    %6 = arith.addf %2, %5 : tensor<3xf32>
    return %6 : tensor<3xf32>
  }
}
