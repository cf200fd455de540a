#map = affine_map<()[s0, s1] -> (s1, 1, 32, 1)>
#map1 = affine_map<()[s0, s1] -> (s0)>
#map2 = affine_map<()[s0, s1] -> (8)>
#map3 = affine_map<()[s0, s1] -> (s1, 8)>
#map4 = affine_map<()[s0, s1] -> (s1, 1, 1)>
#map5 = affine_map<()[s0, s1] -> (s1, 32)>
#map6 = affine_map<()[s0, s1] -> (s0 * 32 + s1 * 32, s0 * 4 + s1 * 32 + 32)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%x: tensor<?x8xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<()[s0, s1] -> (s0, 8)>}) -> (tensor<?xf32>, tensor<8xf32>) attributes {red.guards = {ranges = #map}, red.symbols = 2 : i64} {
    %alloc = red.alloc shape = #map1 align = 16 -> tensor<?xf32>
    %alloc_1 = red.alloc shape = #map2 align = 16 -> tensor<8xf32>
    %alloc_2 = red.alloc shape = #map3 align = 16 -> tensor<?x8xf32>
    %alloc_3 = red.alloc shape = #map2 zeroed = 8 -> tensor<8xi32>
    red.launch grid = #map4 block = [2, 1, 1] shared_bytes = 0 binds = ["threadIdx.x", "blockIdx.x"] max_grid = [32, 65535, 65535] kernel = @red__lambda_::@red__lambda_ buffers = [0, 1, 2, 3, 4] rows = #map1 cooperative resident = #map5 min_grid = 1 traffic = #map6 summary = "rows: s0 = serial x blockIdx.x(32)\0Acolumns: 8 = unroll(1) x threadIdx.x(2) x vector(4)\0Asweeps: sum, store\0Ax is held in registers\0Acut0 is a column sum, kept in registers by resident blocks\0Acut0 goes through memory, because each resident block has a part of it\0Awhy: the user fixed threads, rows_per_block, cooperative; resident blocks walk the rows and keep the column partials, so each input is read once; the row fits in registers, which cost the least latency\0Athen, after a grid barrier:\0A  rows: 8 = blockIdx.x x threadIdx.x(2) x vector(4)\0A  columns: s1 = serial(4) x unroll(8) x threadIdx.y(1)\0A  sweeps: sum\0A  cut0 is streamed\0A  serves widths from 1 to 32 that are multiples of 1\0A  why: the user fixed cluster, threads, rows_per_block, spread, along; the kept axes are the contiguous ones, so vectors and warps lie across rows; each element is used once\0Aestimate for 8388608 rows: 63106.8 us, limited by latency, with about 30 registers"
    return %alloc, %alloc_1 : tensor<?xf32>, tensor<8xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    gpu.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: !llvm.ptr<1>, %arg3: !llvm.ptr<1>, %arg4: !llvm.ptr<1>, %arg5: i64, %arg6: i64) kernel attributes {known_block_size = array<i32: 2, 1, 1>} {
      %c32_i32 = arith.constant 32 : i32
      %c8_i32 = arith.constant 8 : i32
      %c7_i32 = arith.constant 7 : i32
      %c6_i32 = arith.constant 6 : i32
      %c5_i32 = arith.constant 5 : i32
      %c3_i32 = arith.constant 3 : i32
      %c1_i32 = arith.constant 1 : i32
      %c-1_i64 = arith.constant -1 : i64
      %c2_i32 = arith.constant 2 : i32
      %cst = arith.constant 0.000000e+00 : f32
      %c20_i64 = arith.constant 20 : i64
      %c4_i64 = arith.constant 4 : i64
      %c1_i64 = arith.constant 1 : i64
      %cst_0 = arith.constant dense<0.000000e+00> : vector<4xf32>
      %c4_i32 = arith.constant 4 : i32
      %c0_i32 = arith.constant 0 : i32
      %c8_i64 = arith.constant 8 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %1 = arith.trunci %c8_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.extsi %2 : i32 to i64
      %4 = nvvm.read.ptx.sreg.tid.x : i32
      %5 = arith.muli %4, %c4_i32 : i32
      %6 = arith.subi %arg5, %3 : i64
      %7 = arith.maxsi %6, %c0_i64 : i64
      %8 = arith.addi %7, %arg6 : i64
      %9 = arith.subi %8, %c1_i64 : i64
      %10 = arith.divui %9, %arg6 : i64
      %11 = arith.addi %3, %c0_i64 : i64
      %12 = arith.cmpi slt, %11, %arg5 : i64
      %13 = arith.subi %arg5, %c1_i64 : i64
      %14 = arith.minsi %11, %13 : i64
      %15 = arith.addi %c0_i32, %5 : i32
      %16:3 = scf.for %arg7 = %c0_i64 to %10 step %c1_i64 iter_args(%arg8 = %c0_i32, %arg9 = %c0_i32, %arg10 = %cst_0) -> (i32, i32, vector<4xf32>)  : i64 {
        %198 = arith.muli %arg7, %arg6 : i64
        %199 = arith.addi %11, %198 : i64
        %200 = arith.cmpi slt, %199, %arg5 : i64
        %201 = arith.subi %arg5, %c1_i64 : i64
        %202 = arith.minsi %199, %201 : i64
        %203 = arith.addi %arg7, %c1_i64 : i64
        %204 = arith.muli %203, %arg6 : i64
        %205 = arith.addi %11, %204 : i64
        %206 = arith.cmpi slt, %205, %arg5 : i64
        %207 = arith.subi %arg5, %c1_i64 : i64
        %208 = arith.minsi %205, %207 : i64
        %209 = arith.trunci %arg7 : i64 to i32
        %210 = arith.addi %c0_i32, %5 : i32
        %211 = arith.muli %202, %c8_i64 : i64
        %212 = arith.muli %211, %c4_i64 : i64
        %213 = llvm.getelementptr %arg0[%212] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %214 = arith.muli %202, %c8_i64 : i64
        %215 = arith.muli %arg5, %c8_i64 : i64
        %216 = arith.subi %215, %214 : i64
        %217 = arith.subi %216, %c8_i64 : i64
        %218 = arith.minsi %214, %c20_i64 : i64
        %219 = arith.trunci %218 : i64 to i32
        %220 = arith.minsi %217, %c20_i64 : i64
        %221 = arith.trunci %220 : i64 to i32
        %222 = arith.subi %c0_i32, %219 : i32
        %223 = arith.muli %222, %c4_i32 : i32
        %224 = arith.addi %1, %221 : i32
        %225 = arith.muli %224, %c4_i32 : i32
        %226 = arith.muli %210, %c4_i32 : i32
        %227 = llvm.getelementptr %213[%226] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
        %228 = llvm.load %227 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %229 = arith.addi %210, %c0_i32 : i32
        %cst_2 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
        %230 = vector.broadcast %229 : i32 to vector<4xi32>
        %231 = arith.addi %cst_2, %230 : vector<4xi32>
        %232 = arith.extsi %231 : vector<4xi32> to vector<4xi64>
        %233 = arith.addf %arg10, %228 : vector<4xf32>
        %234 = vector.shuffle %228, %228 [0, 1] : vector<4xf32>, vector<4xf32>
        %235 = vector.shuffle %228, %228 [2, 3] : vector<4xf32>, vector<4xf32>
        %236 = arith.addf %234, %235 : vector<2xf32>
        %237:2 = vector.to_elements %236 : vector<2xf32>
        %238 = arith.addf %237#0, %237#1 : f32
        %239 = llvm.mlir.poison : !llvm.struct<(f32)>
        %240 = llvm.insertvalue %238, %239[0] : !llvm.struct<(f32)> 
        %241 = red.all_reduce %240, %0, %0, %209 kinds = ["sum"] threads = 2 rows = 1 blocks = 1 : !llvm.struct<(f32)> -> !llvm.struct<(f32)>
        %242 = llvm.extractvalue %241[0] : !llvm.struct<(f32)> 
        %243 = arith.addi %c0_i32, %5 : i32
        %244 = arith.cmpi eq, %243, %c0_i32 : i32
        %245 = arith.andi %200, %244 : i1
        scf.if %245 {
          %246 = arith.muli %202, %c4_i64 : i64
          %247 = llvm.getelementptr %arg1[%246] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
          llvm.store %242, %247 {alignment = 4 : i64} : f32, !llvm.ptr<1>
        }
        scf.yield %arg8, %arg9, %233 : i32, i32, vector<4xf32>
      }
      %17 = arith.cmpi slt, %11, %arg5 : i64
      %18 = arith.subi %arg5, %c1_i64 : i64
      %19 = arith.minsi %11, %18 : i64
      %20 = nvvm.read.ptx.sreg.ctaid.x : i32
      %21 = arith.extsi %20 : i32 to i64
      %22 = arith.muli %21, %c8_i64 : i64
      %23 = arith.muli %22, %c4_i64 : i64
      %24 = llvm.getelementptr %arg3[%23] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %25 = arith.muli %21, %c8_i64 : i64
      %26 = arith.muli %arg6, %c8_i64 : i64
      %27 = arith.subi %26, %25 : i64
      %28 = arith.subi %27, %c8_i64 : i64
      %29 = arith.minsi %25, %c20_i64 : i64
      %30 = arith.trunci %29 : i64 to i32
      %31 = arith.minsi %28, %c20_i64 : i64
      %32 = arith.trunci %31 : i64 to i32
      %33 = arith.subi %c0_i32, %30 : i32
      %34 = arith.muli %33, %c4_i32 : i32
      %35 = arith.addi %1, %32 : i32
      %36 = arith.muli %35, %c4_i32 : i32
      %37 = arith.cmpi eq, %c0_i64, %c0_i64 : i64
      %38 = arith.muli %15, %c4_i32 : i32
      %39 = llvm.getelementptr %24[%38] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      scf.if %37 {
        llvm.store %16#2, %39 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      }
      red.grid_barrier %arg4
      %40 = arith.trunci %arg6 : i64 to i32
      %41 = nvvm.read.ptx.sreg.ctaid.x : i32
      %42 = arith.extsi %41 : i32 to i64
      %43 = arith.muli %42, %c8_i64 : i64
      %44 = nvvm.read.ptx.sreg.tid.x : i32
      %45 = arith.remui %44, %c2_i32 : i32
      %46 = arith.extsi %45 : i32 to i64
      %47 = arith.muli %46, %c4_i64 : i64
      %48 = arith.addi %43, %47 : i64
      %49 = arith.cmpi slt, %48, %c8_i64 : i64
      %50 = arith.subi %c8_i64, %c4_i64 : i64
      %51 = arith.minsi %48, %50 : i64
      %cst_1 = arith.constant dense<[0, 1, 2, 3]> : vector<4xi64>
      %52 = vector.broadcast %51 : i64 to vector<4xi64>
      %53 = arith.addi %cst_1, %52 : vector<4xi64>
      %54 = arith.addi %c0_i32, %c0_i32 : i32
      %55 = arith.addi %54, %c0_i32 : i32
      %56 = arith.extsi %55 : i32 to i64
      %57 = arith.andi %56, %c-1_i64 : i64
      %58 = arith.addi %55, %c1_i32 : i32
      %59 = arith.cmpi slt, %58, %40 : i32
      %60 = arith.maxsi %58, %c0_i32 : i32
      %61 = arith.subi %40, %c1_i32 : i32
      %62 = arith.minsi %60, %61 : i32
      %63 = arith.extsi %62 : i32 to i64
      %64 = arith.andi %63, %c-1_i64 : i64
      %65 = arith.addi %55, %c2_i32 : i32
      %66 = arith.cmpi slt, %65, %40 : i32
      %67 = arith.maxsi %65, %c0_i32 : i32
      %68 = arith.subi %40, %c1_i32 : i32
      %69 = arith.minsi %67, %68 : i32
      %70 = arith.extsi %69 : i32 to i64
      %71 = arith.andi %70, %c-1_i64 : i64
      %72 = arith.addi %55, %c3_i32 : i32
      %73 = arith.cmpi slt, %72, %40 : i32
      %74 = arith.maxsi %72, %c0_i32 : i32
      %75 = arith.subi %40, %c1_i32 : i32
      %76 = arith.minsi %74, %75 : i32
      %77 = arith.extsi %76 : i32 to i64
      %78 = arith.andi %77, %c-1_i64 : i64
      %79 = arith.addi %55, %c4_i32 : i32
      %80 = arith.cmpi slt, %79, %40 : i32
      %81 = arith.maxsi %79, %c0_i32 : i32
      %82 = arith.subi %40, %c1_i32 : i32
      %83 = arith.minsi %81, %82 : i32
      %84 = arith.extsi %83 : i32 to i64
      %85 = arith.andi %84, %c-1_i64 : i64
      %86 = arith.addi %55, %c5_i32 : i32
      %87 = arith.cmpi slt, %86, %40 : i32
      %88 = arith.maxsi %86, %c0_i32 : i32
      %89 = arith.subi %40, %c1_i32 : i32
      %90 = arith.minsi %88, %89 : i32
      %91 = arith.extsi %90 : i32 to i64
      %92 = arith.andi %91, %c-1_i64 : i64
      %93 = arith.addi %55, %c6_i32 : i32
      %94 = arith.cmpi slt, %93, %40 : i32
      %95 = arith.maxsi %93, %c0_i32 : i32
      %96 = arith.subi %40, %c1_i32 : i32
      %97 = arith.minsi %95, %96 : i32
      %98 = arith.extsi %97 : i32 to i64
      %99 = arith.andi %98, %c-1_i64 : i64
      %100 = arith.addi %55, %c7_i32 : i32
      %101 = arith.cmpi slt, %100, %40 : i32
      %102 = arith.maxsi %100, %c0_i32 : i32
      %103 = arith.subi %40, %c1_i32 : i32
      %104 = arith.minsi %102, %103 : i32
      %105 = arith.extsi %104 : i32 to i64
      %106 = arith.andi %105, %c-1_i64 : i64
      %107 = arith.extsi %55 : i32 to i64
      %108 = arith.muli %57, %c8_i64 : i64
      %109 = arith.addi %108, %51 : i64
      %110 = arith.muli %109, %c4_i64 : i64
      %111 = llvm.getelementptr %arg3[%110] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %112 = llvm.load %111 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %113 = arith.maxsi %58, %c0_i32 : i32
      %114 = arith.subi %40, %c1_i32 : i32
      %115 = arith.minsi %113, %114 : i32
      %116 = arith.extsi %115 : i32 to i64
      %117 = arith.muli %64, %c8_i64 : i64
      %118 = arith.addi %117, %51 : i64
      %119 = arith.muli %118, %c4_i64 : i64
      %120 = llvm.getelementptr %arg3[%119] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %121 = llvm.load %120 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %122 = arith.maxsi %65, %c0_i32 : i32
      %123 = arith.subi %40, %c1_i32 : i32
      %124 = arith.minsi %122, %123 : i32
      %125 = arith.extsi %124 : i32 to i64
      %126 = arith.muli %71, %c8_i64 : i64
      %127 = arith.addi %126, %51 : i64
      %128 = arith.muli %127, %c4_i64 : i64
      %129 = llvm.getelementptr %arg3[%128] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %130 = llvm.load %129 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %131 = arith.maxsi %72, %c0_i32 : i32
      %132 = arith.subi %40, %c1_i32 : i32
      %133 = arith.minsi %131, %132 : i32
      %134 = arith.extsi %133 : i32 to i64
      %135 = arith.muli %78, %c8_i64 : i64
      %136 = arith.addi %135, %51 : i64
      %137 = arith.muli %136, %c4_i64 : i64
      %138 = llvm.getelementptr %arg3[%137] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %139 = llvm.load %138 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %140 = arith.maxsi %79, %c0_i32 : i32
      %141 = arith.subi %40, %c1_i32 : i32
      %142 = arith.minsi %140, %141 : i32
      %143 = arith.extsi %142 : i32 to i64
      %144 = arith.muli %85, %c8_i64 : i64
      %145 = arith.addi %144, %51 : i64
      %146 = arith.muli %145, %c4_i64 : i64
      %147 = llvm.getelementptr %arg3[%146] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %148 = llvm.load %147 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %149 = arith.maxsi %86, %c0_i32 : i32
      %150 = arith.subi %40, %c1_i32 : i32
      %151 = arith.minsi %149, %150 : i32
      %152 = arith.extsi %151 : i32 to i64
      %153 = arith.muli %92, %c8_i64 : i64
      %154 = arith.addi %153, %51 : i64
      %155 = arith.muli %154, %c4_i64 : i64
      %156 = llvm.getelementptr %arg3[%155] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %157 = llvm.load %156 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %158 = arith.maxsi %93, %c0_i32 : i32
      %159 = arith.subi %40, %c1_i32 : i32
      %160 = arith.minsi %158, %159 : i32
      %161 = arith.extsi %160 : i32 to i64
      %162 = arith.muli %99, %c8_i64 : i64
      %163 = arith.addi %162, %51 : i64
      %164 = arith.muli %163, %c4_i64 : i64
      %165 = llvm.getelementptr %arg3[%164] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %166 = llvm.load %165 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %167 = arith.maxsi %100, %c0_i32 : i32
      %168 = arith.subi %40, %c1_i32 : i32
      %169 = arith.minsi %167, %168 : i32
      %170 = arith.extsi %169 : i32 to i64
      %171 = arith.muli %106, %c8_i64 : i64
      %172 = arith.addi %171, %51 : i64
      %173 = arith.muli %172, %c4_i64 : i64
      %174 = llvm.getelementptr %arg3[%173] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %175 = llvm.load %174 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %176 = arith.select %59, %121, %cst_0 : vector<4xf32>
      %177 = arith.select %66, %130, %cst_0 : vector<4xf32>
      %178 = arith.select %73, %139, %cst_0 : vector<4xf32>
      %179 = arith.select %80, %148, %cst_0 : vector<4xf32>
      %180 = arith.select %87, %157, %cst_0 : vector<4xf32>
      %181 = arith.select %94, %166, %cst_0 : vector<4xf32>
      %182 = arith.select %101, %175, %cst_0 : vector<4xf32>
      %183 = arith.addf %176, %177 : vector<4xf32>
      %184 = arith.addf %183, %178 : vector<4xf32>
      %185 = arith.addf %184, %179 : vector<4xf32>
      %186 = arith.addf %185, %180 : vector<4xf32>
      %187 = arith.addf %186, %181 : vector<4xf32>
      %188 = arith.addf %187, %182 : vector<4xf32>
      %189 = arith.addf %188, %112 : vector<4xf32>
      %190 = scf.for %arg7 = %c8_i32 to %c32_i32 step %c8_i32 iter_args(%arg8 = %189) -> (vector<4xf32>)  : i32 {
        %198 = arith.addi %54, %arg7 : i32
        %199 = arith.cmpi slt, %198, %40 : i32
        %200 = arith.maxsi %198, %c0_i32 : i32
        %201 = arith.subi %40, %c1_i32 : i32
        %202 = arith.minsi %200, %201 : i32
        %203 = arith.extsi %202 : i32 to i64
        %204 = arith.andi %203, %c-1_i64 : i64
        %205 = arith.addi %198, %c1_i32 : i32
        %206 = arith.cmpi slt, %205, %40 : i32
        %207 = arith.maxsi %205, %c0_i32 : i32
        %208 = arith.subi %40, %c1_i32 : i32
        %209 = arith.minsi %207, %208 : i32
        %210 = arith.extsi %209 : i32 to i64
        %211 = arith.andi %210, %c-1_i64 : i64
        %212 = arith.addi %198, %c2_i32 : i32
        %213 = arith.cmpi slt, %212, %40 : i32
        %214 = arith.maxsi %212, %c0_i32 : i32
        %215 = arith.subi %40, %c1_i32 : i32
        %216 = arith.minsi %214, %215 : i32
        %217 = arith.extsi %216 : i32 to i64
        %218 = arith.andi %217, %c-1_i64 : i64
        %219 = arith.addi %198, %c3_i32 : i32
        %220 = arith.cmpi slt, %219, %40 : i32
        %221 = arith.maxsi %219, %c0_i32 : i32
        %222 = arith.subi %40, %c1_i32 : i32
        %223 = arith.minsi %221, %222 : i32
        %224 = arith.extsi %223 : i32 to i64
        %225 = arith.andi %224, %c-1_i64 : i64
        %226 = arith.addi %198, %c4_i32 : i32
        %227 = arith.cmpi slt, %226, %40 : i32
        %228 = arith.maxsi %226, %c0_i32 : i32
        %229 = arith.subi %40, %c1_i32 : i32
        %230 = arith.minsi %228, %229 : i32
        %231 = arith.extsi %230 : i32 to i64
        %232 = arith.andi %231, %c-1_i64 : i64
        %233 = arith.addi %198, %c5_i32 : i32
        %234 = arith.cmpi slt, %233, %40 : i32
        %235 = arith.maxsi %233, %c0_i32 : i32
        %236 = arith.subi %40, %c1_i32 : i32
        %237 = arith.minsi %235, %236 : i32
        %238 = arith.extsi %237 : i32 to i64
        %239 = arith.andi %238, %c-1_i64 : i64
        %240 = arith.addi %198, %c6_i32 : i32
        %241 = arith.cmpi slt, %240, %40 : i32
        %242 = arith.maxsi %240, %c0_i32 : i32
        %243 = arith.subi %40, %c1_i32 : i32
        %244 = arith.minsi %242, %243 : i32
        %245 = arith.extsi %244 : i32 to i64
        %246 = arith.andi %245, %c-1_i64 : i64
        %247 = arith.addi %198, %c7_i32 : i32
        %248 = arith.cmpi slt, %247, %40 : i32
        %249 = arith.maxsi %247, %c0_i32 : i32
        %250 = arith.subi %40, %c1_i32 : i32
        %251 = arith.minsi %249, %250 : i32
        %252 = arith.extsi %251 : i32 to i64
        %253 = arith.andi %252, %c-1_i64 : i64
        %254 = arith.maxsi %198, %c0_i32 : i32
        %255 = arith.subi %40, %c1_i32 : i32
        %256 = arith.minsi %254, %255 : i32
        %257 = arith.extsi %256 : i32 to i64
        %258 = arith.muli %204, %c8_i64 : i64
        %259 = arith.addi %258, %51 : i64
        %260 = arith.muli %259, %c4_i64 : i64
        %261 = llvm.getelementptr %arg3[%260] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %262 = llvm.load %261 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %263 = arith.maxsi %205, %c0_i32 : i32
        %264 = arith.subi %40, %c1_i32 : i32
        %265 = arith.minsi %263, %264 : i32
        %266 = arith.extsi %265 : i32 to i64
        %267 = arith.muli %211, %c8_i64 : i64
        %268 = arith.addi %267, %51 : i64
        %269 = arith.muli %268, %c4_i64 : i64
        %270 = llvm.getelementptr %arg3[%269] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %271 = llvm.load %270 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %272 = arith.maxsi %212, %c0_i32 : i32
        %273 = arith.subi %40, %c1_i32 : i32
        %274 = arith.minsi %272, %273 : i32
        %275 = arith.extsi %274 : i32 to i64
        %276 = arith.muli %218, %c8_i64 : i64
        %277 = arith.addi %276, %51 : i64
        %278 = arith.muli %277, %c4_i64 : i64
        %279 = llvm.getelementptr %arg3[%278] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %280 = llvm.load %279 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %281 = arith.maxsi %219, %c0_i32 : i32
        %282 = arith.subi %40, %c1_i32 : i32
        %283 = arith.minsi %281, %282 : i32
        %284 = arith.extsi %283 : i32 to i64
        %285 = arith.muli %225, %c8_i64 : i64
        %286 = arith.addi %285, %51 : i64
        %287 = arith.muli %286, %c4_i64 : i64
        %288 = llvm.getelementptr %arg3[%287] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %289 = llvm.load %288 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %290 = arith.maxsi %226, %c0_i32 : i32
        %291 = arith.subi %40, %c1_i32 : i32
        %292 = arith.minsi %290, %291 : i32
        %293 = arith.extsi %292 : i32 to i64
        %294 = arith.muli %232, %c8_i64 : i64
        %295 = arith.addi %294, %51 : i64
        %296 = arith.muli %295, %c4_i64 : i64
        %297 = llvm.getelementptr %arg3[%296] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %298 = llvm.load %297 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %299 = arith.maxsi %233, %c0_i32 : i32
        %300 = arith.subi %40, %c1_i32 : i32
        %301 = arith.minsi %299, %300 : i32
        %302 = arith.extsi %301 : i32 to i64
        %303 = arith.muli %239, %c8_i64 : i64
        %304 = arith.addi %303, %51 : i64
        %305 = arith.muli %304, %c4_i64 : i64
        %306 = llvm.getelementptr %arg3[%305] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %307 = llvm.load %306 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %308 = arith.maxsi %240, %c0_i32 : i32
        %309 = arith.subi %40, %c1_i32 : i32
        %310 = arith.minsi %308, %309 : i32
        %311 = arith.extsi %310 : i32 to i64
        %312 = arith.muli %246, %c8_i64 : i64
        %313 = arith.addi %312, %51 : i64
        %314 = arith.muli %313, %c4_i64 : i64
        %315 = llvm.getelementptr %arg3[%314] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %316 = llvm.load %315 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %317 = arith.maxsi %247, %c0_i32 : i32
        %318 = arith.subi %40, %c1_i32 : i32
        %319 = arith.minsi %317, %318 : i32
        %320 = arith.extsi %319 : i32 to i64
        %321 = arith.muli %253, %c8_i64 : i64
        %322 = arith.addi %321, %51 : i64
        %323 = arith.muli %322, %c4_i64 : i64
        %324 = llvm.getelementptr %arg3[%323] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        %325 = llvm.load %324 {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
        %326 = arith.select %199, %262, %cst_0 : vector<4xf32>
        %327 = arith.select %206, %271, %cst_0 : vector<4xf32>
        %328 = arith.select %213, %280, %cst_0 : vector<4xf32>
        %329 = arith.select %220, %289, %cst_0 : vector<4xf32>
        %330 = arith.select %227, %298, %cst_0 : vector<4xf32>
        %331 = arith.select %234, %307, %cst_0 : vector<4xf32>
        %332 = arith.select %241, %316, %cst_0 : vector<4xf32>
        %333 = arith.select %248, %325, %cst_0 : vector<4xf32>
        %334 = arith.addf %arg8, %326 : vector<4xf32>
        %335 = arith.addf %334, %327 : vector<4xf32>
        %336 = arith.addf %335, %328 : vector<4xf32>
        %337 = arith.addf %336, %329 : vector<4xf32>
        %338 = arith.addf %337, %330 : vector<4xf32>
        %339 = arith.addf %338, %331 : vector<4xf32>
        %340 = arith.addf %339, %332 : vector<4xf32>
        %341 = arith.addf %340, %333 : vector<4xf32>
        scf.yield %341 : vector<4xf32>
      }
      %191 = llvm.mlir.poison : !llvm.struct<(vector<4xf32>)>
      %192 = llvm.insertvalue %190, %191[0] : !llvm.struct<(vector<4xf32>)> 
      %193 = red.all_reduce %192, %0, %0, %c0_i32 kinds = ["sum"] threads = 1 rows = 2 blocks = 1 : !llvm.struct<(vector<4xf32>)> -> !llvm.struct<(vector<4xf32>)>
      %194 = llvm.extractvalue %193[0] : !llvm.struct<(vector<4xf32>)> 
      %195 = arith.addi %c0_i32, %c0_i32 : i32
      %196 = arith.cmpi eq, %195, %c0_i32 : i32
      %197 = arith.andi %49, %196 : i1
      scf.if %197 {
        %198 = arith.muli %51, %c4_i64 : i64
        %199 = llvm.getelementptr %arg2[%198] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        llvm.store %194, %199 {alignment = 16 : i64} : vector<4xf32>, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
