module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<3x16xf32> {red.name = "x"}) -> (tensor<3x2xf32>, tensor<3x2xi64>) {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<3x16xf32>
    %1 = arith.addf %arg0, %0 : tensor<3x16xf32>
    %2 = "red.bitcast"(%1) : (tensor<3x16xf32>) -> tensor<3x16xi32>
    %3 = arith.cmpf oeq, %arg0, %arg0 : tensor<3x16xf32>
    %c2143289344_i32 = arith.constant 2143289344 : i32
    %4 = "red.broadcast"(%c2143289344_i32) {dims = array<i64>} : (i32) -> tensor<3x16xi32>
    %5 = arith.select %3, %2, %4 : tensor<3x16xi1>, tensor<3x16xi32>
    %c31_i32 = arith.constant 31 : i32
    %6 = "red.broadcast"(%c31_i32) {dims = array<i64>} : (i32) -> tensor<3x16xi32>
    %7 = arith.shrsi %5, %6 : tensor<3x16xi32>
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %8 = "red.broadcast"(%c2147483647_i32) {dims = array<i64>} : (i32) -> tensor<3x16xi32>
    %9 = arith.andi %7, %8 : tensor<3x16xi32>
    %10 = arith.xori %5, %9 : tensor<3x16xi32>
    %11 = "red.iota"() {axis = 0 : i64} : () -> tensor<16xi64>
    %12 = "red.reduce"(%10) {axes = array<i64: 1>, kind = "argmax"} : (tensor<3x16xi32>) -> tensor<3xi64>
    %13 = "red.broadcast"(%11) {dims = array<i64: 1>} : (tensor<16xi64>) -> tensor<3x16xi64>
    %14 = "red.broadcast"(%12) {dims = array<i64: 0>} : (tensor<3xi64>) -> tensor<3x16xi64>
    %15 = arith.cmpi ne, %13, %14 : tensor<3x16xi64>
    %c-2147483648_i32 = arith.constant -2147483648 : i32
    %16 = "red.broadcast"(%c-2147483648_i32) {dims = array<i64>} : (i32) -> tensor<3x16xi32>
    %17 = arith.select %15, %10, %16 : tensor<3x16xi1>, tensor<3x16xi32>
    %18 = "red.reduce"(%17) {axes = array<i64: 1>, kind = "argmax"} : (tensor<3x16xi32>) -> tensor<3xi64>
    %19 = "red.broadcast"(%12) {dims = array<i64: 0>} : (tensor<3xi64>) -> tensor<3x1xi64>
    %20 = "red.broadcast"(%18) {dims = array<i64: 0>} : (tensor<3xi64>) -> tensor<3x1xi64>
    %21 = "red.concat"(%19, %20) {axis = 1 : i64} : (tensor<3x1xi64>, tensor<3x1xi64>) -> tensor<3x2xi64>
    %22 = "red.gather"(%arg0, %21) {axis = 1 : i64} : (tensor<3x16xf32>, tensor<3x2xi64>) -> tensor<3x2xf32>
    %23 = "red.axis"(%10) {dims = array<i64: 0>, role = "rows"} : (tensor<3x16xi32>) -> !red.dim
    %24:2 = "red.split"(%23) {factor = 32 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %25 = "red.bind"(%24#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %26:2 = "red.split"(%24#0) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %27 = "red.bind"(%26#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %28 = "red.bind"(%26#0) {to = "serial"} : (!red.dim) -> !red.loop
    %29 = "red.axis"(%10) {dims = array<i64: 1>, role = "columns"} : (tensor<3x16xi32>) -> !red.dim
    %30:2 = "red.split"(%29) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %31 = "red.bind"(%30#1) {to = "vector"} : (!red.dim) -> !red.loop
    %32:2 = "red.split"(%30#0) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %33 = "red.bind"(%32#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %34 = "red.bind"(%32#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %35 = "red.phase"(%28, %27, %25, %34, %33, %31) {stores = array<i64: 0, 1>, why = "the row fits in registers, which cost the least latency; rows are short, so several share a block"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%35, %arg0) {memory = "registers"} : (!red.nest, tensor<3x16xf32>) -> ()
    return %22, %21 : tensor<3x2xf32>, tensor<3x2xi64>
  }
}
