module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<3x16xf32> {red.name = "x"}) -> (tensor<3x2xf32>, tensor<3x2xi64>) attributes {red.segments = [array<i64: 0, 1>]} {
    %cst = arith.constant 0.000000e+00 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<3x16xf32>
    %addf = arith.addf %x, %broadcast : tensor<3x16xf32>
    %bitcast = red.bitcast %addf : tensor<3x16xf32> -> tensor<3x16xi32>
    %cmpf = arith.cmpf oeq, %x, %x : tensor<3x16xf32>
    %c2143289344_i32 = arith.constant 2143289344 : i32
    %broadcast_1 = red.broadcast %c2143289344_i32 dims = [] : i32 -> tensor<3x16xi32>
    %select = arith.select %cmpf, %bitcast, %broadcast_1 : tensor<3x16xi1>, tensor<3x16xi32>
    %c31_i32 = arith.constant 31 : i32
    %broadcast_2 = red.broadcast %c31_i32 dims = [] : i32 -> tensor<3x16xi32>
    %shrsi = arith.shrsi %select, %broadcast_2 : tensor<3x16xi32>
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %broadcast_3 = red.broadcast %c2147483647_i32 dims = [] : i32 -> tensor<3x16xi32>
    %andi = arith.andi %shrsi, %broadcast_3 : tensor<3x16xi32>
    %xori = arith.xori %select, %andi : tensor<3x16xi32>
    %iota = red.iota axis = 0 -> tensor<16xi64>
    %argmax = red.reduce %xori kind = argmax axes = [1] : tensor<3x16xi32> -> tensor<3xi64>
    %broadcast_4 = red.broadcast %iota dims = [1] : tensor<16xi64> -> tensor<3x16xi64>
    %broadcast_5 = red.broadcast %argmax dims = [0] : tensor<3xi64> -> tensor<3x16xi64>
    %cmpi = arith.cmpi ne, %broadcast_4, %broadcast_5 : tensor<3x16xi64>
    %c-2147483648_i32 = arith.constant -2147483648 : i32
    %broadcast_6 = red.broadcast %c-2147483648_i32 dims = [] : i32 -> tensor<3x16xi32>
    %select_1 = arith.select %cmpi, %xori, %broadcast_6 : tensor<3x16xi1>, tensor<3x16xi32>
    %argmax_1 = red.reduce %select_1 kind = argmax axes = [1] : tensor<3x16xi32> -> tensor<3xi64>
    %broadcast_7 = red.broadcast %argmax dims = [0] : tensor<3xi64> -> tensor<3x1xi64>
    %broadcast_8 = red.broadcast %argmax_1 dims = [0] : tensor<3xi64> -> tensor<3x1xi64>
    %concat = red.concat %broadcast_7, %broadcast_8 axis = 1 : tensor<3x1xi64>, tensor<3x1xi64> -> tensor<3x2xi64>
    %gather = red.gather %x, %concat axis = 1 : tensor<3x16xf32>, tensor<3x2xi64> -> tensor<3x2xf32>
    return %gather, %concat : tensor<3x2xf32>, tensor<3x2xi64>
  }
}
