module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x8xf32> {red.name = "x"}) -> (tensor<?xf32>, tensor<8xf32>) attributes {red.widths = {s1 = array<i64: 1, 32, 1>}} {
    %0 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"} : (tensor<?x8xf32>) -> tensor<?xf32>
    %1 = "red.partial"(%arg0) {axes = array<i64: 0>, kind = "sum"} : (tensor<?x8xf32>) -> tensor<?x8xf32>
    %2 = "red.cut"(%1) {reason = "each resident block has a part of it"} : (tensor<?x8xf32>) -> tensor<?x8xf32>
    %3 = "red.reduce"(%2) {axes = array<i64: 0>, kind = "sum"} : (tensor<?x8xf32>) -> tensor<8xf32>
    %4 = "red.axis"(%arg0) {bound = 2147483647 : i64, dims = array<i64: 0>, role = "rows"} : (tensor<?x8xf32>) -> !red.dim
    %5:2 = "red.split"(%4) {factor = 32 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %6 = "red.bind"(%5#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %7 = "red.bind"(%5#0) {to = "serial"} : (!red.dim) -> !red.loop
    %8 = "red.axis"(%arg0) {dims = array<i64: 1>, role = "columns"} : (tensor<?x8xf32>) -> !red.dim
    %9:2 = "red.split"(%8) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %10 = "red.bind"(%9#1) {to = "vector"} : (!red.dim) -> !red.loop
    %11:2 = "red.split"(%9#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %12 = "red.bind"(%11#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %13 = "red.bind"(%11#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %14 = "red.phase"(%7, %6, %13, %12, %10) {stores = array<i64: 0, 2>, why = "the user fixed threads, rows_per_block, cooperative; resident blocks walk the rows and keep the column partials, so each input is read once; the row fits in registers, which cost the least latency"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%14, %arg0) {memory = "registers"} : (!red.nest, tensor<?x8xf32>) -> ()
    %15 = "red.axis"(%2) {dims = array<i64: 1>, role = "rows"} : (tensor<?x8xf32>) -> !red.dim
    %16:2 = "red.split"(%15) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %17 = "red.bind"(%16#1) {to = "vector"} : (!red.dim) -> !red.loop
    %18:2 = "red.split"(%16#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %19 = "red.bind"(%18#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %20:2 = "red.split"(%18#0) {factor = 32 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %21 = "red.bind"(%20#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %22 = "red.bind"(%20#0) {to = "serial"} : (!red.dim) -> !red.loop
    %23 = "red.axis"(%2) {dims = array<i64: 0>, role = "columns"} : (tensor<?x8xf32>) -> !red.dim
    %24:2 = "red.split"(%23) {factor = 1 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %25 = "red.bind"(%24#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %26:2 = "red.split"(%24#0) {factor = 8 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %27 = "red.bind"(%26#0) {to = "serial"} : (!red.dim) -> !red.loop
    %28 = "red.bind"(%26#1) {to = "unroll"} : (!red.dim) -> !red.loop
    %29 = "red.phase"(%22, %21, %19, %27, %28, %25, %17) {joins, stores = array<i64: 1>, why = "the user fixed cluster, threads, rows_per_block, spread, along; the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    return %0, %3 : tensor<?xf32>, tensor<8xf32>
  }
}
