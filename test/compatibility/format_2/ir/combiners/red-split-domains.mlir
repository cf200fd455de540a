module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @combiners(%arg0: tensor<3x8xf32> {red.name = "x"}, %arg1: tensor<3x8xf32> {red.name = "y"}) -> (tensor<3xf32>, tensor<3x8xf32>) {
    %0:2 = "red.reduce"(%arg0, %arg1) {axes = array<i64: 1>, combine = ["%0 = arith.minimumf %arg0, %arg2 : f32", "%1 = arith.addf %arg1, %arg3 : f32", "return %0, %1 : f32, f32"], identity = ["%cst = arith.constant 0x7F800000 : f32", "%cst_0 = arith.constant 0.000000e+00 : f32", "return %cst, %cst_0 : f32, f32"], kind = "custom"} : (tensor<3x8xf32>, tensor<3x8xf32>) -> (tensor<3xf32>, tensor<3xf32>)
    %1 = arith.addf %0#0, %0#1 : tensor<3xf32>
    %2:2 = "red.scan"(%arg0, %arg1) {axes = array<i64: 1>, combine = ["%0 = arith.mulf %arg0, %arg2 : f32", "%1 = arith.mulf %arg1, %arg2 : f32", "%2 = arith.addf %1, %arg3 : f32", "return %0, %2 : f32, f32"], identity = ["%cst = arith.constant 1.000000e+00 : f32", "%cst_0 = arith.constant 0.000000e+00 : f32", "return %cst, %cst_0 : f32, f32"], kind = "custom"} : (tensor<3x8xf32>, tensor<3x8xf32>) -> (tensor<3x8xf32>, tensor<3x8xf32>)
    %3 = "red.axis"(%arg0) {dims = array<i64: 0>, role = "rows"} : (tensor<3x8xf32>) -> !red.dim
    %4:2 = "red.split"(%3) {factor = 64 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %5 = "red.bind"(%4#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %6:2 = "red.split"(%4#0) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %7 = "red.bind"(%6#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %8 = "red.bind"(%6#0) {to = "serial"} : (!red.dim) -> !red.loop
    %9 = "red.axis"(%arg0) {dims = array<i64: 1>, role = "columns"} : (tensor<3x8xf32>) -> !red.dim
    %10:2 = "red.split"(%9) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %11 = "red.bind"(%10#1) {to = "vector"} : (!red.dim) -> !red.loop
    %12:2 = "red.split"(%10#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %13 = "red.bind"(%12#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %14 = "red.bind"(%12#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %15 = "red.phase"(%8, %7, %5, %14, %13, %11) {stores = array<i64: 0, 1>, why = "the user fixed threads; the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%15, %arg0) {memory = "registers"} : (!red.nest, tensor<3x8xf32>) -> ()
    "red.place"(%15, %arg1) {memory = "registers"} : (!red.nest, tensor<3x8xf32>) -> ()
    return %1, %2#1 : tensor<3xf32>, tensor<3x8xf32>
  }
}
