#map = affine_map<()[s0] -> (s0 - s0 floordiv 2, s0 floordiv 2 - 1, s0 - 1, s0 - 2)>
module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x?xf32> {red.extents = affine_map<()[s0] -> (3, s0)>, red.name = "x"}) -> tensor<3xf32> attributes {red.assume = #map} {
    %c1 = arith.constant 1 : index
    %dim = tensor.dim %arg0, %c1 : tensor<3x?xf32>
    %c2 = arith.constant 2 : index
    %0 = arith.divsi %dim, %c2 : index
    %c0 = arith.constant 0 : index
    %1 = "red.slice"(%arg0, %c0, %0) {axis = 1 : i64, start = 0 : i64} : (tensor<3x?xf32>, index, index) -> tensor<3x?xf32>
    %2 = "red.reduce"(%1) {axes = array<i64: 1>, kind = "sum"} : (tensor<3x?xf32>) -> tensor<3xf32>
    %c-1 = arith.constant -1 : index
    %3 = arith.addi %dim, %c-1 : index
    %4 = "red.slice"(%arg0, %c0, %3) {axis = 1 : i64, start = 1 : i64} : (tensor<3x?xf32>, index, index) -> tensor<3x?xf32>
    %5 = "red.reduce"(%4) {axes = array<i64: 1>, kind = "max"} : (tensor<3x?xf32>) -> tensor<3xf32>
    %6 = "red.cut"(%5) {reason = "it reduces s1 elements, and the kernel that uses it s2"} : (tensor<3xf32>) -> tensor<3xf32>
    %7 = arith.addf %2, %6 : tensor<3xf32>
    %8 = "red.axis"(%4) {dims = array<i64: 0>, role = "rows"} : (tensor<3x?xf32>) -> !red.dim
    %9:2 = "red.split"(%8) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %10 = "red.bind"(%9#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %11 = "red.bind"(%9#0) {to = "serial"} : (!red.dim) -> !red.loop
    %12 = "red.axis"(%4) {dims = array<i64: 1>, role = "columns"} : (tensor<3x?xf32>) -> !red.dim
    %13:2 = "red.split"(%12) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %14 = "red.bind"(%13#1) {to = "vector"} : (!red.dim) -> !red.loop
    %15:2 = "red.split"(%13#0) {factor = 288 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %16 = "red.bind"(%15#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %17 = "red.bind"(%15#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %18 = "red.phase"(%11, %10, %17, %16, %14) {stores = array<i64: 1>, why = "the row fits in registers, which cost the least latency"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%18, %arg0) {memory = "registers"} : (!red.nest, tensor<3x?xf32>) -> ()
    %19 = "red.axis"(%1) {dims = array<i64: 0>, role = "rows"} : (tensor<3x?xf32>) -> !red.dim
    %20:2 = "red.split"(%19) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %21 = "red.bind"(%20#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %22 = "red.bind"(%20#0) {to = "serial"} : (!red.dim) -> !red.loop
    %23 = "red.axis"(%1) {dims = array<i64: 1>, role = "columns"} : (tensor<3x?xf32>) -> !red.dim
    %24:2 = "red.split"(%23) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %25 = "red.bind"(%24#1) {to = "vector"} : (!red.dim) -> !red.loop
    %26:2 = "red.split"(%24#0) {factor = 288 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %27 = "red.bind"(%26#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %28 = "red.bind"(%26#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %29 = "red.phase"(%22, %21, %28, %27, %25) {stores = array<i64: 0>, why = "the row fits in registers, which cost the least latency"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%29, %arg0) {memory = "registers"} : (!red.nest, tensor<3x?xf32>) -> ()
    return %7 : tensor<3xf32>
  }
}
