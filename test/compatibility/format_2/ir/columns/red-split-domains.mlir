module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<10x8xf32> {red.name = "x"}) -> (tensor<10x8xf32>, tensor<10x8xf32>) attributes {red.columns = {store1 = array<i64: 0>}} {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 0>, kind = "sum"} : (tensor<10x8xf32>) -> tensor<8xf32>
    %cst = arith.constant 1.000000e+01 : f32
    %1 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<8xf32>
    %2 = arith.divf %0, %1 : tensor<8xf32>
    %3 = "red.broadcast"(%2) {dims = array<i64: 1>} : (tensor<8xf32>) -> tensor<10x8xf32>
    %4 = arith.subf %arg0, %3 : tensor<10x8xf32>
    %cst_0 = arith.constant 2.000000e+00 : f32
    %5 = "red.broadcast"(%cst_0) {dims = array<i64>} : (f32) -> tensor<10x8xf32>
    %6 = arith.mulf %arg0, %5 : tensor<10x8xf32>
    %7 = "red.axis"(%arg0) {dims = array<i64: 1>, role = "rows"} : (tensor<10x8xf32>) -> !red.dim
    %8:2 = "red.split"(%7) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %9 = "red.bind"(%8#1) {to = "vector"} : (!red.dim) -> !red.loop
    %10:2 = "red.split"(%8#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %11 = "red.bind"(%10#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %12:2 = "red.split"(%10#0) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %13 = "red.bind"(%12#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %14 = "red.bind"(%12#0) {to = "serial"} : (!red.dim) -> !red.loop
    %15 = "red.axis"(%arg0) {dims = array<i64: 0>, role = "columns"} : (tensor<10x8xf32>) -> !red.dim
    %16:2 = "red.split"(%15) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %17 = "red.bind"(%16#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %18 = "red.bind"(%16#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %19 = "red.phase"(%14, %13, %11, %18, %17, %9) {stores = array<i64: 0, 1>, why = "the kept axes are the contiguous ones, so vectors and warps lie across rows; the row fits in registers, which cost the least latency"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%19, %arg0) {memory = "registers"} : (!red.nest, tensor<10x8xf32>) -> ()
    return %4, %6 : tensor<10x8xf32>, tensor<10x8xf32>
  }
}
