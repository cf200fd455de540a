module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<5x3xf32> {red.name = "x"}, %arg1: tensor<16x3xf32> {red.name = "y"}) -> tensor<5xf32> {
    %0 = "red.broadcast"(%arg0) {dims = array<i64: 0, 2>} : (tensor<5x3xf32>) -> tensor<5x16x3xf32>
    %1 = "red.broadcast"(%arg1) {dims = array<i64: 1, 2>} : (tensor<16x3xf32>) -> tensor<5x16x3xf32>
    %2 = arith.mulf %0, %1 : tensor<5x16x3xf32>
    %3 = "red.slice"(%2) {axis = 2 : i64, start = 0 : i64} : (tensor<5x16x3xf32>) -> tensor<5x16x1xf32>
    %4 = "red.slice"(%0) {axis = 2 : i64, start = 1 : i64} : (tensor<5x16x3xf32>) -> tensor<5x16x1xf32>
    %5 = "red.slice"(%1) {axis = 2 : i64, start = 1 : i64} : (tensor<5x16x3xf32>) -> tensor<5x16x1xf32>
    %6 = math.fma %4, %5, %3 : tensor<5x16x1xf32>
    %7 = "red.slice"(%0) {axis = 2 : i64, start = 2 : i64} : (tensor<5x16x3xf32>) -> tensor<5x16x1xf32>
    %8 = "red.slice"(%1) {axis = 2 : i64, start = 2 : i64} : (tensor<5x16x3xf32>) -> tensor<5x16x1xf32>
    %9 = math.fma %7, %8, %6 : tensor<5x16x1xf32>
    %10 = "red.reshape"(%9) : (tensor<5x16x1xf32>) -> tensor<5x16xf32>
    %11 = "red.reduce"(%10) {axes = array<i64: 1>, kind = "max"} : (tensor<5x16xf32>) -> tensor<5xf32>
    %12 = "red.axis"(%10) {dims = array<i64: 0>, role = "rows"} : (tensor<5x16xf32>) -> !red.dim
    %13:2 = "red.split"(%12) {factor = 128 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %14 = "red.bind"(%13#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %15:2 = "red.split"(%13#0) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %16 = "red.bind"(%15#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %17 = "red.bind"(%15#0) {to = "serial"} : (!red.dim) -> !red.loop
    %18 = "red.axis"(%10) {dims = array<i64: 1>, role = "columns"} : (tensor<5x16xf32>) -> !red.dim
    %19:2 = "red.split"(%18) {factor = 1 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %20 = "red.bind"(%19#1) {to = "vector"} : (!red.dim) -> !red.loop
    %21:2 = "red.split"(%19#0) {factor = 1 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %22 = "red.bind"(%21#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %23 = "red.bind"(%21#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %24 = "red.phase"(%17, %16, %14, %23, %22, %20) {stores = array<i64: 0>, why = "the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    return %11 : tensor<5xf32>
  }
}
