module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @blocks(%arg0: tensor<3x64xf32> {red.name = "x"}) -> tensor<3x64xf32> {
    %0 = "red.reshape"(%arg0) : (tensor<3x64xf32>) -> tensor<3x4x16xf32>
    %1 = math.absf %0 : tensor<3x4x16xf32>
    %2 = "red.reduce"(%1) {axes = array<i64: 2>, kind = "max"} : (tensor<3x4x16xf32>) -> tensor<3x4xf32>
    %3 = "red.broadcast"(%2) {dims = array<i64: 0, 1>} : (tensor<3x4xf32>) -> tensor<3x4x16xf32>
    %4 = arith.divf %0, %3 : tensor<3x4x16xf32>
    %5 = "red.reshape"(%4) : (tensor<3x4x16xf32>) -> tensor<3x64xf32>
    %6 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"} : (tensor<3x64xf32>) -> tensor<3xf32>
    %7 = "red.broadcast"(%6) {dims = array<i64: 0>} : (tensor<3xf32>) -> tensor<3x1xf32>
    %cst = arith.constant 6.400000e+01 : f32
    %8 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<3x1xf32>
    %9 = arith.divf %7, %8 : tensor<3x1xf32>
    %10 = "red.broadcast"(%9) {dims = array<i64: 0, 1>} : (tensor<3x1xf32>) -> tensor<3x64xf32>
    %11 = arith.subf %5, %10 : tensor<3x64xf32>
    return %11 : tensor<3x64xf32>
  }
}
