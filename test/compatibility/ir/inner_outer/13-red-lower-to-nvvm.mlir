#map = affine_map<()[s0, s1] -> (s0)>
#map1 = affine_map<()[s0, s1] -> (8)>
#map2 = affine_map<()[s0, s1] -> (s1, 8)>
#map3 = affine_map<()[s0, s1] -> (s1, 1, 1)>
#map4 = affine_map<()[s0, s1] -> (s1, s0)>
#map5 = affine_map<()[s0, s1] -> (s0 * 32, s0 * 4 + s1 * 32)>
#map6 = affine_map<()[s0, s1] -> (1, 1, 1)>
#map7 = affine_map<()[s0, s1] -> (s1 * 32, 32)>
#map8 = affine_map<()[s0, s1] -> (s1)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x8xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<()[s0, s1] -> (s0, 8)>}) -> (tensor<?xf32>, tensor<8xf32>) attributes {red.symbols = 2 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<?xf32>
    %1 = "red.alloc"() {align = 16 : i64, shape = #map1} : () -> tensor<8xf32>
    %2 = "red.alloc"() {align = 16 : i64, shape = #map2} : () -> tensor<?x8xf32>
    "red.launch"() {binds = ["threadIdx.x", "blockIdx.x"], block = array<i64: 2, 1, 1>, buffers = array<i64: 0, 1, 3>, grid = #map3, kernel = @red__lambda_::@red__lambda__0, max_grid = array<i64: 32, 65535, 65535>, resident = #map4, rows = #map, shared_bytes = 0 : i64, summary = "rows: s0 = serial x blockIdx.x(32)\0Acolumns: 8 = unroll(1) x threadIdx.x(2) x vector(4)\0Asweeps: sum, store\0Ax is held in registers\0Acut0 is a column sum, kept in registers by resident blocks\0Acut0 goes through memory, because each resident block has a part of it\0Awhy: the user fixed threads, rows_per_block; resident blocks walk the rows and keep the column partials, so each input is read once; the row fits in registers, which cost the least latency", traffic = #map5} : () -> ()
    "red.launch"() {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 2, 4, 1>, buffers = array<i64: 2, 3>, grid = #map6, kernel = @red__lambda_::@red__lambda__1, rows = #map1, shared_bytes = 128 : i64, summary = "rows: 8 = blockIdx.x x threadIdx.x(2) x vector(4)\0Acolumns: s1 = serial(1) x unroll(8) x threadIdx.y(4)\0Asweeps: sum\0Acut0 is streamed\0Aserves widths from 1 to 32 that are multiples of 1\0Awhy: the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once", traffic = #map7, width = #map8, widths = array<i64: 1, 32, 1>} : () -> ()
    return %0, %1 : tensor<?xf32>, tensor<8xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__0_shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    llvm.func @red__lambda__0(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: !llvm.ptr<1>, %arg3: i64, %arg4: i64) attributes {gpu.kernel, gpu.known_block_size = array<i32: 2, 1, 1>, nvvm.kernel, nvvm.maxntid = array<i32: 2, 1, 1>} {
      %0 = llvm.mlir.constant(true) : i1
      %1 = llvm.mlir.constant(31 : i32) : i32
      %2 = llvm.mlir.constant(1 : i32) : i32
      %3 = llvm.mlir.constant(32 : i32) : i32
      %4 = llvm.mlir.constant(3 : i32) : i32
      %5 = llvm.mlir.constant(2 : i32) : i32
      %6 = llvm.mlir.constant(4 : i64) : i64
      %7 = llvm.mlir.constant(1 : i64) : i64
      %8 = llvm.mlir.constant(dense<0.000000e+00> : vector<4xf32>) : vector<4xf32>
      %9 = llvm.mlir.constant(4 : i32) : i32
      %10 = llvm.mlir.constant(0 : i32) : i32
      %11 = llvm.mlir.constant(8 : i64) : i64
      %12 = llvm.mlir.constant(0 : i64) : i64
      %13 = nvvm.read.ptx.sreg.ctaid.x : i32
      %14 = llvm.sext %13 : i32 to i64
      %15 = nvvm.read.ptx.sreg.tid.x : i32
      %16 = llvm.mul %15, %9 : i32
      %17 = llvm.sub %arg3, %14 : i64
      %18 = llvm.intr.smax(%17, %12) : (i64, i64) -> i64
      %19 = llvm.add %18, %arg4 : i64
      %20 = llvm.sub %19, %7 : i64
      %21 = llvm.udiv %20, %arg4 : i64
      llvm.br ^bb1(%12, %8 : i64, vector<4xf32>)
    ^bb1(%22: i64, %23: vector<4xf32>):  // 2 preds: ^bb0, ^bb4
      %24 = llvm.icmp "slt" %22, %21 : i64
      llvm.cond_br %24, ^bb2, ^bb5
    ^bb2:  // pred: ^bb1
      %25 = llvm.mul %22, %arg4 : i64
      %26 = llvm.add %14, %25 : i64
      %27 = llvm.icmp "slt" %26, %arg3 : i64
      %28 = llvm.sub %arg3, %7 : i64
      %29 = llvm.intr.smin(%26, %28) : (i64, i64) -> i64
      %30 = llvm.mul %29, %11 : i64
      %31 = llvm.mul %30, %6 : i64
      %32 = llvm.getelementptr %arg0[%31] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %33 = llvm.mul %16, %9 : i32
      %34 = llvm.getelementptr %32[%33] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %35 = llvm.load %34 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %36 = llvm.fadd %23, %35 : vector<4xf32>
      %37 = llvm.shufflevector %35, %35 [0, 1] : vector<4xf32> 
      %38 = llvm.shufflevector %35, %35 [2, 3] : vector<4xf32> 
      %39 = llvm.fadd %37, %38 : vector<2xf32>
      %40 = llvm.mlir.constant(0 : i64) : i64
      %41 = llvm.extractelement %39[%40 : i64] : vector<2xf32>
      %42 = llvm.mlir.constant(1 : i64) : i64
      %43 = llvm.extractelement %39[%42 : i64] : vector<2xf32>
      %44 = llvm.fadd %41, %43 : f32
      %45 = nvvm.read.ptx.sreg.tid.x : i32
      %46 = llvm.urem %45, %5 : i32
      %47 = llvm.urem %45, %3 : i32
      %48 = llvm.urem %46, %5 : i32
      %49 = llvm.sub %47, %48 : i32
      %50 = llvm.shl %4, %49 : i32
      %51 = llvm.bitcast %44 : f32 to i32
      %52 = nvvm.shfl.sync  bfly %50, %51, %2, %1 : i32 -> i32
      %53 = llvm.bitcast %52 : i32 to f32
      %54 = llvm.fadd %44, %53 : f32
      %55 = llvm.icmp "eq" %16, %10 : i32
      %56 = llvm.and %27, %55 : i1
      llvm.cond_br %56, ^bb3, ^bb4
    ^bb3:  // pred: ^bb2
      %57 = llvm.mul %29, %6 : i64
      %58 = llvm.getelementptr %arg1[%57] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      llvm.store %54, %58 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      llvm.br ^bb4
    ^bb4:  // 2 preds: ^bb2, ^bb3
      %59 = llvm.add %22, %7 : i64
      llvm.br ^bb1(%59, %36 : i64, vector<4xf32>)
    ^bb5:  // pred: ^bb1
      %60 = nvvm.read.ptx.sreg.ctaid.x : i32
      %61 = llvm.sext %60 : i32 to i64
      %62 = llvm.mul %61, %11 : i64
      %63 = llvm.mul %62, %6 : i64
      %64 = llvm.getelementptr %arg2[%63] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %65 = llvm.mul %16, %9 : i32
      %66 = llvm.getelementptr %64[%65] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      llvm.cond_br %0, ^bb6, ^bb7
    ^bb6:  // pred: ^bb5
      llvm.store %23, %66 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      llvm.br ^bb7
    ^bb7:  // 2 preds: ^bb5, ^bb6
      llvm.return
    }
    llvm.mlir.global external @red__lambda__1_shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    llvm.func @red__lambda__1(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: i64, %arg3: i64) attributes {gpu.kernel, gpu.known_block_size = array<i32: 2, 4, 1>, nvvm.kernel, nvvm.maxntid = array<i32: 2, 4, 1>, nvvm.minctasm = 32 : i32} {
      %0 = llvm.mlir.constant(6 : i32) : i32
      %1 = llvm.mlir.constant(true) : i1
      %2 = llvm.mlir.constant(dense<0.000000e+00> : vector<4xf32>) : vector<4xf32>
      %3 = llvm.mlir.constant(16 : i32) : i32
      %4 = llvm.mlir.constant(0 : i32) : i32
      %5 = llvm.mlir.constant(1 : i32) : i32
      %6 = llvm.mlir.constant(4 : i32) : i32
      %7 = llvm.mlir.constant(2 : i32) : i32
      %8 = llvm.mlir.constant(28 : i32) : i32
      %9 = llvm.mlir.constant(24 : i32) : i32
      %10 = llvm.mlir.constant(20 : i32) : i32
      %11 = llvm.mlir.constant(12 : i32) : i32
      %12 = llvm.mlir.constant(8 : i32) : i32
      %13 = llvm.mlir.constant(4 : i64) : i64
      %14 = llvm.mlir.constant(8 : i64) : i64
      %15 = llvm.mlir.addressof @red__lambda__1_shared : !llvm.ptr<3>
      %16 = llvm.trunc %arg3 : i64 to i32
      %17 = nvvm.read.ptx.sreg.ctaid.x : i32
      %18 = llvm.sext %17 : i32 to i64
      %19 = llvm.mul %18, %14 : i64
      %20 = nvvm.read.ptx.sreg.tid.x : i32
      %21 = llvm.sext %20 : i32 to i64
      %22 = llvm.mul %21, %13 : i64
      %23 = nvvm.read.ptx.sreg.tid.y : i32
      %24 = llvm.add %19, %22 : i64
      %25 = llvm.icmp "slt" %24, %14 : i64
      %26 = llvm.intr.smin(%24, %13) : (i64, i64) -> i64
      %27 = llvm.icmp "slt" %23, %16 : i32
      %28 = llvm.intr.smax(%23, %4) : (i32, i32) -> i32
      %29 = llvm.sub %16, %5 : i32
      %30 = llvm.intr.smin(%28, %29) : (i32, i32) -> i32
      %31 = llvm.sext %30 : i32 to i64
      %32 = llvm.add %23, %6 : i32
      %33 = llvm.icmp "slt" %32, %16 : i32
      %34 = llvm.intr.smax(%32, %4) : (i32, i32) -> i32
      %35 = llvm.sub %16, %5 : i32
      %36 = llvm.intr.smin(%34, %35) : (i32, i32) -> i32
      %37 = llvm.sext %36 : i32 to i64
      %38 = llvm.add %23, %12 : i32
      %39 = llvm.icmp "slt" %38, %16 : i32
      %40 = llvm.intr.smax(%38, %4) : (i32, i32) -> i32
      %41 = llvm.sub %16, %5 : i32
      %42 = llvm.intr.smin(%40, %41) : (i32, i32) -> i32
      %43 = llvm.sext %42 : i32 to i64
      %44 = llvm.add %23, %11 : i32
      %45 = llvm.icmp "slt" %44, %16 : i32
      %46 = llvm.intr.smax(%44, %4) : (i32, i32) -> i32
      %47 = llvm.sub %16, %5 : i32
      %48 = llvm.intr.smin(%46, %47) : (i32, i32) -> i32
      %49 = llvm.sext %48 : i32 to i64
      %50 = llvm.add %23, %3 : i32
      %51 = llvm.icmp "slt" %50, %16 : i32
      %52 = llvm.intr.smax(%50, %4) : (i32, i32) -> i32
      %53 = llvm.sub %16, %5 : i32
      %54 = llvm.intr.smin(%52, %53) : (i32, i32) -> i32
      %55 = llvm.sext %54 : i32 to i64
      %56 = llvm.add %23, %10 : i32
      %57 = llvm.icmp "slt" %56, %16 : i32
      %58 = llvm.intr.smax(%56, %4) : (i32, i32) -> i32
      %59 = llvm.sub %16, %5 : i32
      %60 = llvm.intr.smin(%58, %59) : (i32, i32) -> i32
      %61 = llvm.sext %60 : i32 to i64
      %62 = llvm.add %23, %9 : i32
      %63 = llvm.icmp "slt" %62, %16 : i32
      %64 = llvm.intr.smax(%62, %4) : (i32, i32) -> i32
      %65 = llvm.sub %16, %5 : i32
      %66 = llvm.intr.smin(%64, %65) : (i32, i32) -> i32
      %67 = llvm.sext %66 : i32 to i64
      %68 = llvm.add %23, %8 : i32
      %69 = llvm.icmp "slt" %68, %16 : i32
      %70 = llvm.intr.smax(%68, %4) : (i32, i32) -> i32
      %71 = llvm.sub %16, %5 : i32
      %72 = llvm.intr.smin(%70, %71) : (i32, i32) -> i32
      %73 = llvm.sext %72 : i32 to i64
      %74 = llvm.mul %31, %14 : i64
      %75 = llvm.add %74, %26 : i64
      %76 = llvm.mul %75, %13 : i64
      %77 = llvm.getelementptr %arg1[%76] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %78 = llvm.load %77 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %79 = llvm.mul %37, %14 : i64
      %80 = llvm.add %79, %26 : i64
      %81 = llvm.mul %80, %13 : i64
      %82 = llvm.getelementptr %arg1[%81] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %83 = llvm.load %82 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %84 = llvm.mul %43, %14 : i64
      %85 = llvm.add %84, %26 : i64
      %86 = llvm.mul %85, %13 : i64
      %87 = llvm.getelementptr %arg1[%86] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %88 = llvm.load %87 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %89 = llvm.mul %49, %14 : i64
      %90 = llvm.add %89, %26 : i64
      %91 = llvm.mul %90, %13 : i64
      %92 = llvm.getelementptr %arg1[%91] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %93 = llvm.load %92 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %94 = llvm.mul %55, %14 : i64
      %95 = llvm.add %94, %26 : i64
      %96 = llvm.mul %95, %13 : i64
      %97 = llvm.getelementptr %arg1[%96] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %98 = llvm.load %97 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %99 = llvm.mul %61, %14 : i64
      %100 = llvm.add %99, %26 : i64
      %101 = llvm.mul %100, %13 : i64
      %102 = llvm.getelementptr %arg1[%101] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %103 = llvm.load %102 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %104 = llvm.mul %67, %14 : i64
      %105 = llvm.add %104, %26 : i64
      %106 = llvm.mul %105, %13 : i64
      %107 = llvm.getelementptr %arg1[%106] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %108 = llvm.load %107 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %109 = llvm.mul %73, %14 : i64
      %110 = llvm.add %109, %26 : i64
      %111 = llvm.mul %110, %13 : i64
      %112 = llvm.getelementptr %arg1[%111] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %113 = llvm.load %112 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %114 = llvm.select %27, %78, %2 : i1, vector<4xf32>
      %115 = llvm.select %33, %83, %2 : i1, vector<4xf32>
      %116 = llvm.select %39, %88, %2 : i1, vector<4xf32>
      %117 = llvm.select %45, %93, %2 : i1, vector<4xf32>
      %118 = llvm.select %51, %98, %2 : i1, vector<4xf32>
      %119 = llvm.select %57, %103, %2 : i1, vector<4xf32>
      %120 = llvm.select %63, %108, %2 : i1, vector<4xf32>
      %121 = llvm.select %69, %113, %2 : i1, vector<4xf32>
      %122 = llvm.fadd %114, %115 : vector<4xf32>
      %123 = llvm.fadd %122, %116 : vector<4xf32>
      %124 = llvm.fadd %123, %117 : vector<4xf32>
      %125 = llvm.fadd %124, %118 : vector<4xf32>
      %126 = llvm.fadd %125, %119 : vector<4xf32>
      %127 = llvm.fadd %126, %120 : vector<4xf32>
      %128 = llvm.fadd %127, %121 : vector<4xf32>
      %129 = nvvm.read.ptx.sreg.tid.x : i32
      %130 = nvvm.read.ptx.sreg.tid.y : i32
      %131 = llvm.mul %130, %7 : i32
      %132 = llvm.add %129, %131 : i32
      %133 = llvm.udiv %132, %7 : i32
      %134 = llvm.urem %133, %6 : i32
      %135 = llvm.urem %132, %7 : i32
      llvm.cond_br %1, ^bb1, ^bb2
    ^bb1:  // pred: ^bb0
      %136 = llvm.mul %134, %7 : i32
      %137 = llvm.add %135, %136 : i32
      %138 = llvm.mul %137, %3 : i32
      %139 = llvm.getelementptr %15[%138] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %140 = llvm.bitcast %128 : vector<4xf32> to vector<4xi32>
      llvm.store %140, %139 {alignment = 16 : i64} : vector<4xi32>, !llvm.ptr<3>
      llvm.br ^bb2
    ^bb2:  // 2 preds: ^bb0, ^bb1
      nvvm.barrier0
      %141 = llvm.mul %135, %3 : i32
      %142 = llvm.getelementptr %15[%141] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %143 = llvm.load %142 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xi32>
      %144 = llvm.bitcast %143 : vector<4xi32> to vector<4xf32>
      %145 = llvm.add %135, %7 : i32
      %146 = llvm.mul %145, %3 : i32
      %147 = llvm.getelementptr %15[%146] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %148 = llvm.load %147 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xi32>
      %149 = llvm.bitcast %148 : vector<4xi32> to vector<4xf32>
      %150 = llvm.add %135, %6 : i32
      %151 = llvm.mul %150, %3 : i32
      %152 = llvm.getelementptr %15[%151] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %153 = llvm.load %152 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xi32>
      %154 = llvm.bitcast %153 : vector<4xi32> to vector<4xf32>
      %155 = llvm.add %135, %0 : i32
      %156 = llvm.mul %155, %3 : i32
      %157 = llvm.getelementptr %15[%156] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i8
      %158 = llvm.load %157 {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xi32>
      %159 = llvm.bitcast %158 : vector<4xi32> to vector<4xf32>
      %160 = llvm.fadd %144, %149 : vector<4xf32>
      %161 = llvm.fadd %160, %154 : vector<4xf32>
      %162 = llvm.fadd %161, %159 : vector<4xf32>
      %163 = llvm.icmp "eq" %23, %4 : i32
      %164 = llvm.and %25, %163 : i1
      llvm.cond_br %164, ^bb3, ^bb4
    ^bb3:  // pred: ^bb2
      %165 = llvm.mul %26, %13 : i64
      %166 = llvm.getelementptr %arg0[%165] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      llvm.store %162, %166 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      llvm.br ^bb4
    ^bb4:  // 2 preds: ^bb2, ^bb3
      llvm.return
    }
  }
}
