module attributes {red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<2x1100xf32> {red.name = "x"}) -> tensor<2xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %0 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<2x1100xf32>
    %1 = arith.addf %arg0, %0 : tensor<2x1100xf32>
    %2 = "red.bitcast"(%1) : (tensor<2x1100xf32>) -> tensor<2x1100xi32>
    %3 = arith.cmpf oeq, %arg0, %arg0 : tensor<2x1100xf32>
    %c2143289344_i32 = arith.constant 2143289344 : i32
    %4 = "red.broadcast"(%c2143289344_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %5 = arith.select %3, %2, %4 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %c31_i32 = arith.constant 31 : i32
    %6 = "red.broadcast"(%c31_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %7 = arith.shrsi %5, %6 : tensor<2x1100xi32>
    %c2147483647_i32 = arith.constant 2147483647 : i32
    %8 = "red.broadcast"(%c2147483647_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %9 = arith.andi %7, %8 : tensor<2x1100xi32>
    %10 = arith.xori %5, %9 : tensor<2x1100xi32>
    %cst_0 = arith.constant 3.000000e+00 : f64
    %11 = arith.cmpf oeq, %cst_0, %cst_0 : f64
    %cst_1 = arith.constant 0x7FF0000000000000 : f64
    %12 = arith.select %11, %cst_0, %cst_1 : f64
    %cst_2 = arith.constant 1.100000e+03 : f64
    %13 = arith.minimumf %12, %cst_2 : f64
    %cst_3 = arith.constant 1.000000e+00 : f64
    %14 = arith.maximumf %13, %cst_3 : f64
    %cst_4 = arith.constant 0x41DFFFFFFFC00000 : f64
    %15 = arith.minimumf %14, %cst_4 : f64
    %cst_5 = arith.constant -1.000000e+00 : f64
    %16 = arith.maximumf %15, %cst_5 : f64
    %17 = math.ceil %16 : f64
    %18 = arith.fptosi %17 : f64 to i64
    %19 = arith.trunci %18 : i64 to i32
    %c24_i32 = arith.constant 24 : i32
    %20 = "red.broadcast"(%c24_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %21 = arith.shrsi %10, %20 : tensor<2x1100xi32>
    %c-128_i32 = arith.constant -128 : i32
    %22 = "red.broadcast"(%c-128_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %23 = arith.subi %21, %22 : tensor<2x1100xi32>
    %24 = "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "max"} : (tensor<2x1100xf32>) -> tensor<2xf32>
    %25 = "red.broadcast"(%cst) {dims = array<i64>} : (f32) -> tensor<2xf32>
    %26 = arith.addf %24, %25 : tensor<2xf32>
    %27 = "red.bitcast"(%26) : (tensor<2xf32>) -> tensor<2xi32>
    %28 = arith.cmpf oeq, %24, %24 : tensor<2xf32>
    %29 = "red.broadcast"(%c2143289344_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %30 = arith.select %28, %27, %29 : tensor<2xi1>, tensor<2xi32>
    %31 = "red.broadcast"(%c31_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %32 = arith.shrsi %30, %31 : tensor<2xi32>
    %33 = "red.broadcast"(%c2147483647_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %34 = arith.andi %32, %33 : tensor<2xi32>
    %35 = arith.xori %30, %34 : tensor<2xi32>
    %36 = arith.select %28, %35, %33 : tensor<2xi1>, tensor<2xi32>
    %37 = "red.broadcast"(%c24_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %38 = arith.shrsi %36, %37 : tensor<2xi32>
    %c1_i32 = arith.constant 1 : i32
    %39 = "red.broadcast"(%c1_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %40 = arith.subi %38, %39 : tensor<2xi32>
    %c96_i32 = arith.constant 96 : i32
    %41 = "red.broadcast"(%c96_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %42 = arith.cmpi sle, %40, %41 : tensor<2xi32>
    %c128_i32 = arith.constant 128 : i32
    %43 = "red.broadcast"(%c128_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %44 = arith.select %42, %40, %43 : tensor<2xi1>, tensor<2xi32>
    %45 = "red.broadcast"(%c-128_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %46 = arith.subi %44, %45 : tensor<2xi32>
    %c4_i32 = arith.constant 4 : i32
    %47 = "red.broadcast"(%c4_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %48 = arith.shli %44, %47 : tensor<2xi32>
    %49 = arith.subi %46, %48 : tensor<2xi32>
    %c20_i32 = arith.constant 20 : i32
    %50 = "red.broadcast"(%c20_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %51 = arith.shrsi %10, %50 : tensor<2x1100xi32>
    %52 = "red.broadcast"(%49) {dims = array<i64: 0>} : (tensor<2xi32>) -> tensor<2x1100xi32>
    %53 = arith.addi %51, %52 : tensor<2x1100xi32>
    %54 = arith.maxsi %23, %53 : tensor<2x1100xi32>
    %55 = "red.broadcast"(%19) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %56 = "red.broadcast"(%c1_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %57:2 = "red.search"(%54, %55, %56) {axes = array<i64: 1>} : (tensor<2x1100xi32>, tensor<2xi32>, tensor<2x1100xi32>) -> (tensor<2xi32>, tensor<2xi32>)
    %58 = arith.addi %57#0, %45 : tensor<2xi32>
    %59 = arith.cmpi sge, %58, %44 : tensor<2xi32>
    %60 = arith.subi %57#0, %49 : tensor<2xi32>
    %61 = "red.broadcast"(%c20_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %62 = arith.shli %60, %61 : tensor<2xi32>
    %63 = arith.shli %58, %37 : tensor<2xi32>
    %64 = arith.select %59, %62, %63 : tensor<2xi1>, tensor<2xi32>
    %c16_i32 = arith.constant 16 : i32
    %65 = "red.broadcast"(%c16_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %c256_i32 = arith.constant 256 : i32
    %66 = "red.broadcast"(%c256_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %67 = arith.select %59, %65, %66 : tensor<2xi1>, tensor<2xi32>
    %68 = arith.subi %55, %57#1 : tensor<2xi32>
    %69 = arith.shrsi %64, %31 : tensor<2xi32>
    %70 = arith.andi %69, %33 : tensor<2xi32>
    %71 = arith.xori %64, %70 : tensor<2xi32>
    %72 = "red.broadcast"(%71) {dims = array<i64: 0>} : (tensor<2xi32>) -> tensor<2x1100xi32>
    %73 = arith.xori %5, %72 : tensor<2x1100xi32>
    %74 = "red.broadcast"(%c16_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %75 = arith.shrsi %73, %74 : tensor<2x1100xi32>
    %76 = "red.broadcast"(%67) {dims = array<i64: 0>} : (tensor<2xi32>) -> tensor<2x1100xi32>
    %77 = arith.cmpi slt, %75, %76 : tensor<2x1100xi32>
    %c-1_i32 = arith.constant -1 : i32
    %78 = "red.broadcast"(%c-1_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %79 = arith.select %77, %75, %78 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %80 = arith.shli %67, %65 : tensor<2xi32>
    %81 = arith.subi %80, %39 : tensor<2xi32>
    %82 = arith.addi %64, %81 : tensor<2xi32>
    %83 = "red.bitcast"(%71) : (tensor<2xi32>) -> tensor<2xf32>
    %84 = arith.shrsi %82, %31 : tensor<2xi32>
    %85 = arith.andi %84, %33 : tensor<2xi32>
    %86 = arith.xori %82, %85 : tensor<2xi32>
    %87 = "red.bitcast"(%86) : (tensor<2xi32>) -> tensor<2xf32>
    %cst_6 = arith.constant 5.000000e-01 : f32
    %88 = "red.broadcast"(%cst_6) {dims = array<i64>} : (f32) -> tensor<2xf32>
    %89 = arith.mulf %83, %88 : tensor<2xf32>
    %90 = arith.mulf %87, %88 : tensor<2xf32>
    %91 = arith.addf %89, %90 : tensor<2xf32>
    %92 = arith.subf %83, %91 : tensor<2xf32>
    %93 = math.absf %92 : tensor<2xf32>
    %94 = arith.subf %87, %91 : tensor<2xf32>
    %95 = math.absf %94 : tensor<2xf32>
    %96 = "red.broadcast"(%91) {dims = array<i64: 0>} : (tensor<2xf32>) -> tensor<2x1100xf32>
    %97 = arith.subf %arg0, %96 : tensor<2x1100xf32>
    %98 = math.absf %97 : tensor<2x1100xf32>
    %99 = arith.maximumf %93, %95 : tensor<2xf32>
    %100 = "red.broadcast"(%99) {dims = array<i64: 0>} : (tensor<2xf32>) -> tensor<2x1100xf32>
    %101 = arith.cmpf ule, %98, %100 : tensor<2x1100xf32>
    %102 = arith.select %101, %79, %78 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %103:2 = "red.search"(%102, %68, %56) {axes = array<i64: 1>} : (tensor<2x1100xi32>, tensor<2xi32>, tensor<2x1100xi32>) -> (tensor<2xi32>, tensor<2xi32>)
    %104 = arith.shli %103#0, %65 : tensor<2xi32>
    %105 = arith.addi %64, %104 : tensor<2xi32>
    %106 = arith.subi %68, %103#1 : tensor<2xi32>
    %107 = arith.shrsi %105, %31 : tensor<2xi32>
    %108 = arith.andi %107, %33 : tensor<2xi32>
    %109 = arith.xori %105, %108 : tensor<2xi32>
    %110 = "red.broadcast"(%109) {dims = array<i64: 0>} : (tensor<2xi32>) -> tensor<2x1100xi32>
    %111 = arith.xori %5, %110 : tensor<2x1100xi32>
    %c8_i32 = arith.constant 8 : i32
    %112 = "red.broadcast"(%c8_i32) {dims = array<i64>} : (i32) -> tensor<2x1100xi32>
    %113 = arith.shrsi %111, %112 : tensor<2x1100xi32>
    %114 = arith.shli %c256_i32, %c8_i32 : i32
    %115 = arith.subi %114, %c1_i32 : i32
    %116 = "red.broadcast"(%115) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %117 = arith.addi %105, %116 : tensor<2xi32>
    %118 = "red.bitcast"(%109) : (tensor<2xi32>) -> tensor<2xf32>
    %119 = arith.shrsi %117, %31 : tensor<2xi32>
    %120 = arith.andi %119, %33 : tensor<2xi32>
    %121 = arith.xori %117, %120 : tensor<2xi32>
    %122 = "red.bitcast"(%121) : (tensor<2xi32>) -> tensor<2xf32>
    %123 = arith.mulf %118, %88 : tensor<2xf32>
    %124 = arith.mulf %122, %88 : tensor<2xf32>
    %125 = arith.addf %123, %124 : tensor<2xf32>
    %126 = arith.subf %118, %125 : tensor<2xf32>
    %127 = math.absf %126 : tensor<2xf32>
    %128 = arith.subf %122, %125 : tensor<2xf32>
    %129 = math.absf %128 : tensor<2xf32>
    %130 = "red.broadcast"(%125) {dims = array<i64: 0>} : (tensor<2xf32>) -> tensor<2x1100xf32>
    %131 = arith.subf %arg0, %130 : tensor<2x1100xf32>
    %132 = math.absf %131 : tensor<2x1100xf32>
    %133 = arith.maximumf %127, %129 : tensor<2xf32>
    %134 = "red.broadcast"(%133) {dims = array<i64: 0>} : (tensor<2xf32>) -> tensor<2x1100xf32>
    %135 = arith.cmpf ule, %132, %134 : tensor<2x1100xf32>
    %136 = arith.select %135, %113, %78 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %137:2 = "red.search"(%136, %106, %56) {axes = array<i64: 1>} : (tensor<2x1100xi32>, tensor<2xi32>, tensor<2x1100xi32>) -> (tensor<2xi32>, tensor<2xi32>)
    %138 = "red.broadcast"(%c8_i32) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %139 = arith.shli %137#0, %138 : tensor<2xi32>
    %140 = arith.addi %105, %139 : tensor<2xi32>
    %141 = arith.subi %106, %137#1 : tensor<2xi32>
    %142 = arith.shrsi %140, %31 : tensor<2xi32>
    %143 = arith.andi %142, %33 : tensor<2xi32>
    %144 = arith.xori %140, %143 : tensor<2xi32>
    %145 = "red.broadcast"(%144) {dims = array<i64: 0>} : (tensor<2xi32>) -> tensor<2x1100xi32>
    %146 = arith.xori %5, %145 : tensor<2x1100xi32>
    %147 = arith.subi %c256_i32, %c1_i32 : i32
    %148 = "red.broadcast"(%147) {dims = array<i64>} : (i32) -> tensor<2xi32>
    %149 = arith.addi %140, %148 : tensor<2xi32>
    %150 = "red.bitcast"(%144) : (tensor<2xi32>) -> tensor<2xf32>
    %151 = arith.shrsi %149, %31 : tensor<2xi32>
    %152 = arith.andi %151, %33 : tensor<2xi32>
    %153 = arith.xori %149, %152 : tensor<2xi32>
    %154 = "red.bitcast"(%153) : (tensor<2xi32>) -> tensor<2xf32>
    %155 = arith.mulf %150, %88 : tensor<2xf32>
    %156 = arith.mulf %154, %88 : tensor<2xf32>
    %157 = arith.addf %155, %156 : tensor<2xf32>
    %158 = arith.subf %150, %157 : tensor<2xf32>
    %159 = math.absf %158 : tensor<2xf32>
    %160 = arith.subf %154, %157 : tensor<2xf32>
    %161 = math.absf %160 : tensor<2xf32>
    %162 = "red.broadcast"(%157) {dims = array<i64: 0>} : (tensor<2xf32>) -> tensor<2x1100xf32>
    %163 = arith.subf %arg0, %162 : tensor<2x1100xf32>
    %164 = math.absf %163 : tensor<2x1100xf32>
    %165 = arith.maximumf %159, %161 : tensor<2xf32>
    %166 = "red.broadcast"(%165) {dims = array<i64: 0>} : (tensor<2xf32>) -> tensor<2x1100xf32>
    %167 = arith.cmpf ule, %164, %166 : tensor<2x1100xf32>
    %168 = arith.select %167, %146, %78 : tensor<2x1100xi1>, tensor<2x1100xi32>
    %169:2 = "red.search"(%168, %141, %56) {axes = array<i64: 1>} : (tensor<2x1100xi32>, tensor<2xi32>, tensor<2x1100xi32>) -> (tensor<2xi32>, tensor<2xi32>)
    %170 = arith.addi %140, %169#0 : tensor<2xi32>
    %171 = arith.shrsi %170, %31 : tensor<2xi32>
    %172 = arith.andi %171, %33 : tensor<2xi32>
    %173 = arith.xori %170, %172 : tensor<2xi32>
    %174 = "red.bitcast"(%173) : (tensor<2xi32>) -> tensor<2xf32>
    %175 = "red.axis"(%54) {dims = array<i64: 0>, role = "rows"} : (tensor<2x1100xi32>) -> !red.dim
    %176:2 = "red.split"(%175) {factor = 2147483647 : i64, grid} : (!red.dim) -> (!red.dim, !red.dim)
    %177 = "red.bind"(%176#1) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
    %178 = "red.bind"(%176#0) {to = "serial"} : (!red.dim) -> !red.loop
    %179 = "red.axis"(%54) {dims = array<i64: 1>, role = "columns"} : (tensor<2x1100xi32>) -> !red.dim
    %180:2 = "red.split"(%179) {factor = 4 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %181 = "red.bind"(%180#1) {to = "vector"} : (!red.dim) -> !red.loop
    %182:2 = "red.split"(%180#0) {factor = 256 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %183 = "red.bind"(%182#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
    %184:2 = "red.split"(%182#0) {factor = 2 : i64} : (!red.dim) -> (!red.dim, !red.dim)
    %185 = "red.bind"(%184#0) {to = "serial"} : (!red.dim) -> !red.loop
    %186 = "red.bind"(%184#1) {to = "unroll"} : (!red.dim) -> !red.loop
    %187 = "red.phase"(%178, %177, %185, %186, %183, %181) {stores = array<i64: 0>, why = "a bulk copy keeps the whole slab in flight without taking registers"} : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
    "red.place"(%187, %arg0) {memory = "shared", stages = 1 : i64} : (!red.nest, tensor<2x1100xf32>) -> ()
    return %174 : tensor<2xf32>
  }
}
