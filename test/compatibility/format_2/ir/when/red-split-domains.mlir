module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x8xf32> {red.name = "x"}, %arg1: tensor<1xf32> {red.name = "flag"}) -> tensor<3x8xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<1xf32>
    %1 = arith.cmpf ogt, %arg1, %0 : tensor<1xf32>
    %cst_0 = arith.constant 2.000000e+00 : f32
    %2 = "red.broadcast"(%cst_0) {dims = array<i64>} : (f32) -> tensor<3x8xf32>
    %3 = arith.mulf %arg0, %2 : tensor<3x8xf32>
    %4 = "red.reshape"(%1) : (tensor<1xi1>) -> tensor<i1>
    %5 = "red.when"(%4, %3, %arg0) : (tensor<i1>, tensor<3x8xf32>, tensor<3x8xf32>) -> tensor<3x8xf32>
    %6 = "red.axis"(%5) {dims = array<i64>, role = "rows"} : (tensor<3x8xf32>) -> !red.dim
    %7:2 = "red.split"(%6) {factor = 16 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %8 = "red.bind"(%7#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %9:2 = "red.split"(%7#0) {factor = 64 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %10 = "red.bind"(%9#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %11 = "red.bind"(%9#0) {to = "serial"} : (!red.dim) -> !red.loop
    %12 = "red.axis"(%5) {dims = array<i64: 0, 1>, role = "columns"} : (tensor<3x8xf32>) -> !red.dim
    %13:2 = "red.split"(%12) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %14 = "red.bind"(%13#1) {to = "vector"} : (!red.dim) -> !red.loop
    %15:2 = "red.split"(%13#0) {factor = 8 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %16 = "red.bind"(%15#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %17 = "red.bind"(%15#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %18 = "red.phase"(%11, %10, %8, %17, %16, %14) {stores = array<i64: 0>, why = "the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%18, %arg0) {memory = "registers"} : (!red.nest, tensor<3x8xf32>) -> ()
    return %5 : tensor<3x8xf32>
  }
}
