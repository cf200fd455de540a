module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @norm_backward(%arg0: tensor<?x16xf32> {red.extents = affine_map<()[s0] -> (s0, 16)>, red.name = "dy"}, %arg1: tensor<?x16xf32> {red.extents = affine_map<()[s0] -> (s0, 16)>, red.name = "x"}, %arg2: tensor<16xf32> {red.name = "weight"}) -> (tensor<?x16xf32>, tensor<16xf32>) {
    %0 = "red.variable"(%arg1) : (tensor<?x16xf32>) -> tensor<?x16xf32>
    %1 = "red.variable"(%arg2) : (tensor<16xf32>) -> tensor<16xf32>
    %2 = arith.mulf %0, %0 : tensor<?x16xf32>
    %3 = "red.reduce"(%2) {axes = array<i64: 1>, kind = "sum"} : (tensor<?x16xf32>) -> tensor<?xf32>
    %cst = arith.constant 1.600000e+01 : f32
    %4 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<?xf32>
    %5 = arith.divf %3, %4 : tensor<?xf32>
    %cst_0 = arith.constant 9.99999997E-7 : f32
    %6 = "red.broadcast"(%cst_0) {dims = array<i64>} : (f32) -> tensor<?xf32>
    %7 = arith.addf %5, %6 : tensor<?xf32>
    %8 = math.rsqrt %7 : tensor<?xf32>
    %9 = "red.broadcast"(%8) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x16xf32>
    %10 = arith.mulf %0, %9 : tensor<?x16xf32>
    %11 = "red.broadcast"(%1) {dims = array<i64: 1>} : (tensor<16xf32>) -> tensor<?x16xf32>
    %12 = arith.mulf %10, %11 : tensor<?x16xf32>
    %13 = "red.seed"(%12, %arg0) : (tensor<?x16xf32>, tensor<?x16xf32>) -> !red.pair
    %14 = "red.gradient"(%0, %13) : (tensor<?x16xf32>, !red.pair) -> tensor<?x16xf32>
    %15 = "red.gradient"(%1, %13) : (tensor<16xf32>, !red.pair) -> tensor<16xf32>
    return %14, %15 : tensor<?x16xf32>, tensor<16xf32>
  }
}
