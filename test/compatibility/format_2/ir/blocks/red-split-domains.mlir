module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @blocks(%arg0: tensor<3x64xf32> {red.name = "x"}) -> tensor<3x64xf32> {
    %0 = "red.reshape"(%arg0) : (tensor<3x64xf32>) -> tensor<3x4x16xf32>
    %1 = math.absf %0 : tensor<3x4x16xf32>
    %2 = "red.reduce"(%1) {axes = array<i64: 2>, kind = "max"} : (tensor<3x4x16xf32>) -> tensor<3x4xf32>
    %3 = "red.broadcast"(%2) {dims = array<i64: 0, 1>} : (tensor<3x4xf32>) -> tensor<3x4x16xf32>
    %4 = arith.divf %0, %3 : tensor<3x4x16xf32>
    %5 = "red.reshape"(%4) : (tensor<3x4x16xf32>) -> tensor<3x64xf32>
    %6 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"} : (tensor<3x64xf32>) -> tensor<3xf32>
    %cst = arith.constant 6.400000e+01 : f32
    %7 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<3xf32>
    %8 = arith.divf %6, %7 : tensor<3xf32>
    %9 = "red.broadcast"(%8) {dims = array<i64: 0>} : (tensor<3xf32>) -> tensor<3x64xf32>
    %10 = arith.subf %5, %9 : tensor<3x64xf32>
    %11 = "red.axis"(%arg0) {dims = array<i64: 0>, role = "rows"} : (tensor<3x64xf32>) -> !red.dim
    %12:2 = "red.split"(%11) {factor = 8 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %13 = "red.bind"(%12#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %14:2 = "red.split"(%12#0) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %15 = "red.bind"(%14#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %16 = "red.bind"(%14#0) {to = "serial"} : (!red.dim) -> !red.loop
    %17 = "red.axis"(%arg0) {dims = array<i64: 1>, role = "columns"} : (tensor<3x64xf32>) -> !red.dim
    %18:2 = "red.split"(%17) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %19 = "red.bind"(%18#1) {to = "vector"} : (!red.dim) -> !red.loop
    %20:2 = "red.split"(%18#0) {factor = 16 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %21 = "red.bind"(%20#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %22 = "red.bind"(%20#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %23 = "red.phase"(%16, %15, %13, %22, %21, %19) {stores = array<i64: 0>, why = "the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%23, %arg0) {memory = "registers"} : (!red.nest, tensor<3x64xf32>) -> ()
    return %10 : tensor<3x64xf32>
  }
}
