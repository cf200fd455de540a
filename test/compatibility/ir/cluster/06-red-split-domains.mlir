module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x16xf32> {red.name = "x"}) -> tensor<?x16xf32> {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max"} : (tensor<?x16xf32>) -> tensor<?xf32>
    %1 = "red.broadcast"(%0) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x16xf32>
    %2 = arith.subf %arg0, %1 : tensor<?x16xf32>
    %3 = "red.axis"(%arg0) {bound = 1073741823 : i64, dims = array<i64: 0>, role = "rows"} : (tensor<?x16xf32>) -> !red.dim
    %4:2 = "red.split"(%3) {factor = 1073741823 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %5 = "red.bind"(%4#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %6 = "red.bind"(%4#0) {to = "serial"} : (!red.dim) -> !red.loop
    %7 = "red.axis"(%arg0) {dims = array<i64: 1>, role = "columns"} : (tensor<?x16xf32>) -> !red.dim
    %8:2 = "red.split"(%7) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %9 = "red.bind"(%8#1) {to = "vector"} : (!red.dim) -> !red.loop
    %10:2 = "red.split"(%8#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %11 = "red.bind"(%10#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %12:2 = "red.split"(%10#0) {parts = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %13 = "red.bind"(%12#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
    %14:2 = "red.split"(%12#1) {factor = 1 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %15 = "red.bind"(%14#0) {to = "serial"} : (!red.dim) -> !red.loop
    %16 = "red.bind"(%14#1) {to = "unroll"} : (!red.dim) -> !red.loop
    %17 = "red.phase"(%6, %5, %13, %15, %16, %11, %9) {cluster, stores = array<i64: 0>, why = "the user fixed cluster, threads, tma; a row of 64 bytes is cut into slabs for a cluster; a bulk copy keeps the whole slab in flight without taking registers"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%17, %arg0) {memory = "shared", stages = 1 : i64} : (!red.nest, tensor<?x16xf32>) -> ()
    return %2 : tensor<?x16xf32>
  }
}
