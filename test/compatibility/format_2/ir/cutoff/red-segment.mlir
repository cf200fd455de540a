module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<2x1100xf32> {red.name = "x"}) -> tensor<2xf32> attributes {red.segments = [array<i64: 0>]} {
    %cst = arith.constant 0.000000e+00 : f32
    %broadcast = red.broadcast %cst dims = [] : f32 -> tensor<2x1100xf32>
    %addf = arith.addf %x, %broadcast : tensor<2x1100xf32>
    %bitcast = red.bitcast %addf : tensor<2x1100xf32> -> tensor<2x1100xi32>
    %cmpf = arith.cmpf oeq, %x, %x : tensor<2x1100xf32>
    %c2143289344_i32 = arith.constant 2143289344 : i32
    %broadcast_1 = red.broadcast %c2143289344_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %select = arith.select %cmpf, %bitcast, %broadcast_1 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %c31_i32 = arith.constant 31 : i32
    %broadcast_2 = red.broadcast %c31_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %shrsi = arith.shrsi %select, %broadcast_2 : tensor<2x1100xi32>
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %broadcast_3 = red.broadcast %c2147483647_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %andi = arith.andi %shrsi, %broadcast_3 : tensor<2x1100xi32>
    %xori = arith.xori %select, %andi : tensor<2x1100xi32>
    %cst_0 = arith.constant 3.000000e+00 : f64
    %cmpf_1 = arith.cmpf oeq, %cst_0, %cst_0 : f64
    %cst_1 = arith.constant 0x7FF0000000000000 : f64
    %select_1 = arith.select %cmpf_1, %cst_0, %cst_1 : f64
    %cst_2 = arith.constant 1.100000e+03 : f64
    %minimumf = arith.minimumf %select_1, %cst_2 : f64
    %cst_3 = arith.constant 1.000000e+00 : f64
    %maximumf = arith.maximumf %minimumf, %cst_3 : f64
    %cst_4 = arith.constant 0x41DFFFFFFFC00000 : f64
    %minimumf_1 = arith.minimumf %maximumf, %cst_4 : f64
    %cst_5 = arith.constant -1.000000e+00 : f64
    %maximumf_1 = arith.maximumf %minimumf_1, %cst_5 : f64
    %ceil = math.ceil %maximumf_1 : f64
    %fptosi = arith.fptosi %ceil : f64 to i64
    %trunci = arith.trunci %fptosi : i64 to i32
    %c24_i32 = arith.constant 24 : i32
    %broadcast_4 = red.broadcast %c24_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %shrsi_1 = arith.shrsi %xori, %broadcast_4 : tensor<2x1100xi32>
    %c-128_i32 = arith.constant -128 : i32
    %broadcast_5 = red.broadcast %c-128_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %subi = arith.subi %shrsi_1, %broadcast_5 : tensor<2x1100xi32>
    %max = red.reduce %x kind = max axes = [1] : tensor<2x1100xf32> -> tensor<2xf32>
    %broadcast_6 = red.broadcast %cst dims = [] : f32 -> tensor<2xf32>
    %addf_1 = arith.addf %max, %broadcast_6 : tensor<2xf32>
    %bitcast_1 = red.bitcast %addf_1 : tensor<2xf32> -> tensor<2xi32>
    %cmpf_2 = arith.cmpf oeq, %max, %max : tensor<2xf32>
    %broadcast_7 = red.broadcast %c2143289344_i32 dims = [] : i32 -> tensor<2xi32>
    %select_2 = arith.select %cmpf_2, %bitcast_1, %broadcast_7 : tensor<2xi1>, tensor<2xi32>
    %broadcast_8 = red.broadcast %c31_i32 dims = [] : i32 -> tensor<2xi32>
    %shrsi_2 = arith.shrsi %select_2, %broadcast_8 : tensor<2xi32>
    %broadcast_9 = red.broadcast %c2147483647_i32 dims = [] : i32 -> tensor<2xi32>
    %andi_1 = arith.andi %shrsi_2, %broadcast_9 : tensor<2xi32>
    %xori_1 = arith.xori %select_2, %andi_1 : tensor<2xi32>
    %select_3 = arith.select %cmpf_2, %xori_1, %broadcast_9 : tensor<2xi1>, tensor<2xi32>
    %broadcast_10 = red.broadcast %c24_i32 dims = [] : i32 -> tensor<2xi32>
    %shrsi_3 = arith.shrsi %select_3, %broadcast_10 : tensor<2xi32>
    %c1_i32 = arith.constant 1 : i32
    %broadcast_11 = red.broadcast %c1_i32 dims = [] : i32 -> tensor<2xi32>
    %subi_1 = arith.subi %shrsi_3, %broadcast_11 : tensor<2xi32>
    %c96_i32 = arith.constant 96 : i32
    %broadcast_12 = red.broadcast %c96_i32 dims = [] : i32 -> tensor<2xi32>
    %cmpi = arith.cmpi sle, %subi_1, %broadcast_12 : tensor<2xi32>
    %c128_i32 = arith.constant 128 : i32
    %broadcast_13 = red.broadcast %c128_i32 dims = [] : i32 -> tensor<2xi32>
    %select_4 = arith.select %cmpi, %subi_1, %broadcast_13 : tensor<2xi1>, tensor<2xi32>
    %broadcast_14 = red.broadcast %c-128_i32 dims = [] : i32 -> tensor<2xi32>
    %subi_2 = arith.subi %select_4, %broadcast_14 : tensor<2xi32>
    %c4_i32 = arith.constant 4 : i32
    %broadcast_15 = red.broadcast %c4_i32 dims = [] : i32 -> tensor<2xi32>
    %shli = arith.shli %select_4, %broadcast_15 : tensor<2xi32>
    %subi_3 = arith.subi %subi_2, %shli : tensor<2xi32>
    %c20_i32 = arith.constant 20 : i32
    %broadcast_16 = red.broadcast %c20_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %shrsi_4 = arith.shrsi %xori, %broadcast_16 : tensor<2x1100xi32>
    %broadcast_17 = red.broadcast %subi_3 dims = [0] : tensor<2xi32> -> tensor<2x1100xi32>
    %addi = arith.addi %shrsi_4, %broadcast_17 : tensor<2x1100xi32>
    %maxsi = arith.maxsi %subi, %addi : tensor<2x1100xi32>
    %broadcast_18 = red.broadcast %trunci dims = [] : i32 -> tensor<2xi32>
    %broadcast_19 = red.broadcast %c1_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %bin, %above = red.search %maxsi, %broadcast_18, %broadcast_19 axes = [1] : tensor<2x1100xi32>, tensor<2xi32>, tensor<2x1100xi32> -> tensor<2xi32>, tensor<2xi32>
    %addi_1 = arith.addi %bin, %broadcast_14 : tensor<2xi32>
    %cmpi_1 = arith.cmpi sge, %addi_1, %select_4 : tensor<2xi32>
    %subi_4 = arith.subi %bin, %subi_3 : tensor<2xi32>
    %broadcast_20 = red.broadcast %c20_i32 dims = [] : i32 -> tensor<2xi32>
    %shli_1 = arith.shli %subi_4, %broadcast_20 : tensor<2xi32>
    %shli_2 = arith.shli %addi_1, %broadcast_10 : tensor<2xi32>
    %select_5 = arith.select %cmpi_1, %shli_1, %shli_2 : tensor<2xi1>, tensor<2xi32>
    %c16_i32 = arith.constant 16 : i32
    %broadcast_21 = red.broadcast %c16_i32 dims = [] : i32 -> tensor<2xi32>
    %c256_i32 = arith.constant 256 : i32
    %broadcast_22 = red.broadcast %c256_i32 dims = [] : i32 -> tensor<2xi32>
    %select_6 = arith.select %cmpi_1, %broadcast_21, %broadcast_22 : tensor<2xi1>, tensor<2xi32>
    %subi_5 = arith.subi %broadcast_18, %above : tensor<2xi32>
    %shrsi_5 = arith.shrsi %select_5, %broadcast_8 : tensor<2xi32>
    %andi_2 = arith.andi %shrsi_5, %broadcast_9 : tensor<2xi32>
    %xori_2 = arith.xori %select_5, %andi_2 : tensor<2xi32>
    %broadcast_23 = red.broadcast %xori_2 dims = [0] : tensor<2xi32> -> tensor<2x1100xi32>
    %xori_3 = arith.xori %select, %broadcast_23 : tensor<2x1100xi32>
    %broadcast_24 = red.broadcast %c16_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %shrsi_6 = arith.shrsi %xori_3, %broadcast_24 : tensor<2x1100xi32>
    %broadcast_25 = red.broadcast %select_6 dims = [0] : tensor<2xi32> -> tensor<2x1100xi32>
    %cmpi_2 = arith.cmpi slt, %shrsi_6, %broadcast_25 : tensor<2x1100xi32>
    %c-1_i32 = arith.constant -1 : i32
    %broadcast_26 = red.broadcast %c-1_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %select_7 = arith.select %cmpi_2, %shrsi_6, %broadcast_26 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %shli_3 = arith.shli %select_6, %broadcast_21 : tensor<2xi32>
    %subi_6 = arith.subi %shli_3, %broadcast_11 : tensor<2xi32>
    %addi_2 = arith.addi %select_5, %subi_6 : tensor<2xi32>
    %bitcast_2 = red.bitcast %xori_2 : tensor<2xi32> -> tensor<2xf32>
    %shrsi_7 = arith.shrsi %addi_2, %broadcast_8 : tensor<2xi32>
    %andi_3 = arith.andi %shrsi_7, %broadcast_9 : tensor<2xi32>
    %xori_4 = arith.xori %addi_2, %andi_3 : tensor<2xi32>
    %bitcast_3 = red.bitcast %xori_4 : tensor<2xi32> -> tensor<2xf32>
    %cst_6 = arith.constant 5.000000e-01 : f32
    %broadcast_27 = red.broadcast %cst_6 dims = [] : f32 -> tensor<2xf32>
    %mulf = arith.mulf %bitcast_2, %broadcast_27 : tensor<2xf32>
    %mulf_1 = arith.mulf %bitcast_3, %broadcast_27 : tensor<2xf32>
    %addf_2 = arith.addf %mulf, %mulf_1 : tensor<2xf32>
    %subf = arith.subf %bitcast_2, %addf_2 : tensor<2xf32>
    %absf = math.absf %subf : tensor<2xf32>
    %subf_1 = arith.subf %bitcast_3, %addf_2 : tensor<2xf32>
    %absf_1 = math.absf %subf_1 : tensor<2xf32>
    %broadcast_28 = red.broadcast %addf_2 dims = [0] : tensor<2xf32> -> tensor<2x1100xf32>
    %subf_2 = arith.subf %x, %broadcast_28 : tensor<2x1100xf32>
    %absf_2 = math.absf %subf_2 : tensor<2x1100xf32>
    %maximumf_2 = arith.maximumf %absf, %absf_1 : tensor<2xf32>
    %broadcast_29 = red.broadcast %maximumf_2 dims = [0] : tensor<2xf32> -> tensor<2x1100xf32>
    %cmpf_3 = arith.cmpf ule, %absf_2, %broadcast_29 : tensor<2x1100xf32>
    %select_8 = arith.select %cmpf_3, %select_7, %broadcast_26 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %bin_1, %above_1 = red.search %select_8, %subi_5, %broadcast_19 axes = [1] : tensor<2x1100xi32>, tensor<2xi32>, tensor<2x1100xi32> -> tensor<2xi32>, tensor<2xi32>
    %shli_4 = arith.shli %bin_1, %broadcast_21 : tensor<2xi32>
    %addi_3 = arith.addi %select_5, %shli_4 : tensor<2xi32>
    %subi_7 = arith.subi %subi_5, %above_1 : tensor<2xi32>
    %shrsi_8 = arith.shrsi %addi_3, %broadcast_8 : tensor<2xi32>
    %andi_4 = arith.andi %shrsi_8, %broadcast_9 : tensor<2xi32>
    %xori_5 = arith.xori %addi_3, %andi_4 : tensor<2xi32>
    %broadcast_30 = red.broadcast %xori_5 dims = [0] : tensor<2xi32> -> tensor<2x1100xi32>
    %xori_6 = arith.xori %select, %broadcast_30 : tensor<2x1100xi32>
    %c8_i32 = arith.constant 8 : i32
    %broadcast_31 = red.broadcast %c8_i32 dims = [] : i32 -> tensor<2x1100xi32>
    %shrsi_9 = arith.shrsi %xori_6, %broadcast_31 : tensor<2x1100xi32>
    %shli_5 = arith.shli %c256_i32, %c8_i32 : i32
    %subi_8 = arith.subi %shli_5, %c1_i32 : i32
    %broadcast_32 = red.broadcast %subi_8 dims = [] : i32 -> tensor<2xi32>
    %addi_4 = arith.addi %addi_3, %broadcast_32 : tensor<2xi32>
    %bitcast_4 = red.bitcast %xori_5 : tensor<2xi32> -> tensor<2xf32>
    %shrsi_10 = arith.shrsi %addi_4, %broadcast_8 : tensor<2xi32>
    %andi_5 = arith.andi %shrsi_10, %broadcast_9 : tensor<2xi32>
    %xori_7 = arith.xori %addi_4, %andi_5 : tensor<2xi32>
    %bitcast_5 = red.bitcast %xori_7 : tensor<2xi32> -> tensor<2xf32>
    %mulf_2 = arith.mulf %bitcast_4, %broadcast_27 : tensor<2xf32>
    %mulf_3 = arith.mulf %bitcast_5, %broadcast_27 : tensor<2xf32>
    %addf_3 = arith.addf %mulf_2, %mulf_3 : tensor<2xf32>
    %subf_3 = arith.subf %bitcast_4, %addf_3 : tensor<2xf32>
    %absf_3 = math.absf %subf_3 : tensor<2xf32>
    %subf_4 = arith.subf %bitcast_5, %addf_3 : tensor<2xf32>
    %absf_4 = math.absf %subf_4 : tensor<2xf32>
    %broadcast_33 = red.broadcast %addf_3 dims = [0] : tensor<2xf32> -> tensor<2x1100xf32>
    %subf_5 = arith.subf %x, %broadcast_33 : tensor<2x1100xf32>
    %absf_5 = math.absf %subf_5 : tensor<2x1100xf32>
    %maximumf_3 = arith.maximumf %absf_3, %absf_4 : tensor<2xf32>
    %broadcast_34 = red.broadcast %maximumf_3 dims = [0] : tensor<2xf32> -> tensor<2x1100xf32>
    %cmpf_4 = arith.cmpf ule, %absf_5, %broadcast_34 : tensor<2x1100xf32>
    %select_9 = arith.select %cmpf_4, %shrsi_9, %broadcast_26 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %bin_2, %above_2 = red.search %select_9, %subi_7, %broadcast_19 axes = [1] : tensor<2x1100xi32>, tensor<2xi32>, tensor<2x1100xi32> -> tensor<2xi32>, tensor<2xi32>
    %broadcast_35 = red.broadcast %c8_i32 dims = [] : i32 -> tensor<2xi32>
    %shli_6 = arith.shli %bin_2, %broadcast_35 : tensor<2xi32>
    %addi_5 = arith.addi %addi_3, %shli_6 : tensor<2xi32>
    %subi_9 = arith.subi %subi_7, %above_2 : tensor<2xi32>
    %shrsi_11 = arith.shrsi %addi_5, %broadcast_8 : tensor<2xi32>
    %andi_6 = arith.andi %shrsi_11, %broadcast_9 : tensor<2xi32>
    %xori_8 = arith.xori %addi_5, %andi_6 : tensor<2xi32>
    %broadcast_36 = red.broadcast %xori_8 dims = [0] : tensor<2xi32> -> tensor<2x1100xi32>
    %xori_9 = arith.xori %select, %broadcast_36 : tensor<2x1100xi32>
    %subi_10 = arith.subi %c256_i32, %c1_i32 : i32
    %broadcast_37 = red.broadcast %subi_10 dims = [] : i32 -> tensor<2xi32>
    %addi_6 = arith.addi %addi_5, %broadcast_37 : tensor<2xi32>
    %bitcast_6 = red.bitcast %xori_8 : tensor<2xi32> -> tensor<2xf32>
    %shrsi_12 = arith.shrsi %addi_6, %broadcast_8 : tensor<2xi32>
    %andi_7 = arith.andi %shrsi_12, %broadcast_9 : tensor<2xi32>
    %xori_10 = arith.xori %addi_6, %andi_7 : tensor<2xi32>
    %bitcast_7 = red.bitcast %xori_10 : tensor<2xi32> -> tensor<2xf32>
    %mulf_4 = arith.mulf %bitcast_6, %broadcast_27 : tensor<2xf32>
    %mulf_5 = arith.mulf %bitcast_7, %broadcast_27 : tensor<2xf32>
    %addf_4 = arith.addf %mulf_4, %mulf_5 : tensor<2xf32>
    %subf_6 = arith.subf %bitcast_6, %addf_4 : tensor<2xf32>
    %absf_6 = math.absf %subf_6 : tensor<2xf32>
    %subf_7 = arith.subf %bitcast_7, %addf_4 : tensor<2xf32>
    %absf_7 = math.absf %subf_7 : tensor<2xf32>
    %broadcast_38 = red.broadcast %addf_4 dims = [0] : tensor<2xf32> -> tensor<2x1100xf32>
    %subf_8 = arith.subf %x, %broadcast_38 : tensor<2x1100xf32>
    %absf_8 = math.absf %subf_8 : tensor<2x1100xf32>
    %maximumf_4 = arith.maximumf %absf_6, %absf_7 : tensor<2xf32>
    %broadcast_39 = red.broadcast %maximumf_4 dims = [0] : tensor<2xf32> -> tensor<2x1100xf32>
    %cmpf_5 = arith.cmpf ule, %absf_8, %broadcast_39 : tensor<2x1100xf32>
    %select_10 = arith.select %cmpf_5, %xori_9, %broadcast_26 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %bin_3, %above_3 = red.search %select_10, %subi_9, %broadcast_19 axes = [1] : tensor<2x1100xi32>, tensor<2xi32>, tensor<2x1100xi32> -> tensor<2xi32>, tensor<2xi32>
    %addi_7 = arith.addi %addi_5, %bin_3 : tensor<2xi32>
    %shrsi_13 = arith.shrsi %addi_7, %broadcast_8 : tensor<2xi32>
    %andi_8 = arith.andi %shrsi_13, %broadcast_9 : tensor<2xi32>
    %xori_11 = arith.xori %addi_7, %andi_8 : tensor<2xi32>
    %bitcast_8 = red.bitcast %xori_11 : tensor<2xi32> -> tensor<2xf32>
    return %bitcast_8 : tensor<2xf32>
  }
}
