module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x?xf32> {red.name = "x"}) -> tensor<?xf32> {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"} : (tensor<?x?xf32>) -> tensor<?xf32>
    %1 = "red.axis"(%arg0) {bound = 8589934588 : i64, dims = array<i64: 0>, role = "rows"} : (tensor<?x?xf32>) -> !red.dim
    %2:2 = "red.split"(%1) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %3 = "red.bind"(%2#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %4 = "red.bind"(%2#0) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %5 = "red.axis"(%arg0) {dims = array<i64: 1>, role = "columns"} : (tensor<?x?xf32>) -> !red.dim
    %6:2 = "red.split"(%5) {factor = 1 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %7 = "red.bind"(%6#1) {to = "vector"} : (!red.dim) -> !red.loop
    %8:2 = "red.split"(%6#0) {factor = 32 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %9 = "red.bind"(%8#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %10:2 = "red.split"(%8#0) {factor = 1 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %11 = "red.bind"(%10#0) {to = "serial"} : (!red.dim) -> !red.loop
    %12 = "red.bind"(%10#1) {to = "unroll"} : (!red.dim) -> !red.loop
    %13 = "red.phase"(%4, %3, %11, %12, %9, %7) {stores = array<i64: 0>, why = "the user fixed threads, vector, memory, unroll; each element is used once; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    return %0 : tensor<?xf32>
  }
}
