module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @norm_backward(%arg0: tensor<?x16xf32> {red.extents = affine_map<()[s0] -> (s0, 16)>, red.name = "dy"}, %arg1: tensor<?x16xf32> {red.extents = affine_map<()[s0] -> (s0, 16)>, red.name = "x"}, %arg2: tensor<16xf32> {red.name = "weight"}) -> (tensor<?x16xf32>, tensor<16xf32>) attributes {red.widths = {s1 = array<i64: 1, 16, 1>}} {
    %0 = arith.mulf %arg1, %arg1 : tensor<?x16xf32>
    %1 = "red.reduce"(%0) {axes = array<i64: 1>, kind = "sum"} : (tensor<?x16xf32>) -> tensor<?xf32>
    %cst = arith.constant 1.600000e+01 : f32
    %2 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<?xf32>
    %3 = arith.divf %1, %2 : tensor<?xf32>
    %cst_0 = arith.constant 9.99999997E-7 : f32
    %4 = "red.broadcast"(%cst_0) {dims = array<i64>} : (f32) -> tensor<?xf32>
    %5 = arith.addf %3, %4 : tensor<?xf32>
    %6 = math.rsqrt %5 : tensor<?xf32>
    %7 = "red.broadcast"(%6) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x16xf32>
    %8 = arith.mulf %arg1, %7 : tensor<?x16xf32>
    %9 = arith.mulf %arg0, %8 : tensor<?x16xf32>
    %10 = "red.partial"(%9) {axes = array<i64: 0>, kind = "sum"} : (tensor<?x16xf32>) -> tensor<?x16xf32>
    %11 = "red.cut"(%10) {reason = "each resident block has a part of it"} : (tensor<?x16xf32>) -> tensor<?x16xf32>
    %12 = "red.reduce"(%11) {axes = array<i64: 0>, kind = "sum"} : (tensor<?x16xf32>) -> tensor<16xf32>
    %13 = "red.broadcast"(%arg2) {dims = array<i64: 1>} : (tensor<16xf32>) -> tensor<?x16xf32>
    %14 = arith.mulf %arg0, %13 : tensor<?x16xf32>
    %15 = arith.mulf %arg1, %14 : tensor<?x16xf32>
    %16 = "red.reduce"(%15) {axes = array<i64: 1>, kind = "sum"} : (tensor<?x16xf32>) -> tensor<?xf32>
    %17 = arith.mulf %14, %7 : tensor<?x16xf32>
    %18 = arith.mulf %6, %16 : tensor<?xf32>
    %19 = arith.mulf %6, %18 : tensor<?xf32>
    %20 = arith.mulf %6, %19 : tensor<?xf32>
    %cst_1 = arith.constant -6.250000e-02 : f32
    %21 = "red.broadcast"(%cst_1) {dims = array<i64>} : (f32) -> tensor<?xf32>
    %22 = arith.mulf %20, %21 : tensor<?xf32>
    %23 = "red.broadcast"(%22) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x16xf32>
    %24 = arith.mulf %arg1, %23 : tensor<?x16xf32>
    %25 = arith.addf %17, %24 : tensor<?x16xf32>
    %26 = "red.axis"(%0) {bound = 137438953408 : i64, dims = array<i64: 0>, role = "rows"} : (tensor<?x16xf32>) -> !red.dim
    %27:2 = "red.split"(%26) {factor = 64 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %28 = "red.bind"(%27#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %29:2 = "red.split"(%27#0) {factor = 16 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %30 = "red.bind"(%29#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %31 = "red.bind"(%29#0) {to = "serial"} : (!red.dim) -> !red.loop
    %32 = "red.axis"(%0) {dims = array<i64: 1>, role = "columns"} : (tensor<?x16xf32>) -> !red.dim
    %33:2 = "red.split"(%32) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %34 = "red.bind"(%33#1) {to = "vector"} : (!red.dim) -> !red.loop
    %35:2 = "red.split"(%33#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %36 = "red.bind"(%35#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %37 = "red.bind"(%35#0) {to = "unroll"} : (!red.dim) -> !red.loop
    %38 = "red.phase"(%31, %30, %28, %37, %36, %34) {stores = array<i64: 0, 2>, why = "resident blocks walk the rows and keep the column partials, so each input is read once; the row fits in registers, which cost the least latency"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%38, %arg0) {memory = "registers"} : (!red.nest, tensor<?x16xf32>) -> ()
    "red.place"(%38, %arg1) {memory = "registers"} : (!red.nest, tensor<?x16xf32>) -> ()
    "red.place"(%38, %arg2) {memory = "registers"} : (!red.nest, tensor<16xf32>) -> ()
    %39 = "red.axis"(%11) {dims = array<i64: 1>, role = "rows"} : (tensor<?x16xf32>) -> !red.dim
    %40:2 = "red.split"(%39) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %41 = "red.bind"(%40#1) {to = "vector"} : (!red.dim) -> !red.loop
    %42:2 = "red.split"(%40#0) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %43 = "red.bind"(%42#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %44:2 = "red.split"(%42#0) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %45 = "red.bind"(%44#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %46 = "red.bind"(%44#0) {to = "serial"} : (!red.dim) -> !red.loop
    %47 = "red.axis"(%11) {dims = array<i64: 0>, role = "columns"} : (tensor<?x16xf32>) -> !red.dim
    %48:2 = "red.split"(%47) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %49 = "red.bind"(%48#1) {to = "threadIdx.y"} : (!red.dim) -> !red.loop
    %50:2 = "red.split"(%48#0) {factor = 8 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %51 = "red.bind"(%50#0) {to = "serial"} : (!red.dim) -> !red.loop
    %52 = "red.bind"(%50#1) {to = "unroll"} : (!red.dim) -> !red.loop
    %53 = "red.phase"(%46, %45, %43, %51, %52, %49, %41) {stores = array<i64: 1>, why = "the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    return %25, %12 : tensor<?x16xf32>, tensor<16xf32>
  }
}
