module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @combiners(%x: tensor<3x8xf32> {red.name = "x"}, %y: tensor<3x8xf32> {red.name = "y"}) -> (tensor<3xf32>, tensor<3x8xf32>) attributes {red.schedule = {threads = 2 : i64}, red.segments = [array<i64: 0, 1>]} {
    %custom:2 = red.reduce %x, %y kind = custom axes = [1] combine = ["%0 = arith.minimumf %arg0, %arg2 : f32", "%1 = arith.addf %arg1, %arg3 : f32", "return %0, %1 : f32, f32"] identity = ["%cst = arith.constant 0x7F800000 : f32", "%cst_0 = arith.constant 0.000000e+00 : f32", "return %cst, %cst_0 : f32, f32"] : tensor<3x8xf32>, tensor<3x8xf32> -> tensor<3xf32>, tensor<3xf32>
    %addf = arith.addf %custom#0, %custom#1 : tensor<3xf32>
    %custom_1:2 = red.scan %x, %y kind = custom axes = [1] combine = ["%0 = arith.mulf %arg0, %arg2 : f32", "%1 = arith.mulf %arg1, %arg2 : f32", "%2 = arith.addf %1, %arg3 : f32", "return %0, %2 : f32, f32"] identity = ["%cst = arith.constant 1.000000e+00 : f32", "%cst_0 = arith.constant 0.000000e+00 : f32", "return %cst, %cst_0 : f32, f32"] : tensor<3x8xf32>, tensor<3x8xf32> -> tensor<3x8xf32>, tensor<3x8xf32>
    return %addf, %custom_1#1 : tensor<3xf32>, tensor<3x8xf32>
  }
}
