#map = affine_map<()[s0, s1] -> (s0)>
#map1 = affine_map<()[s0, s1] -> (s0 ceildiv 4, 1, 1)>
#map2 = affine_map<()[s0, s1] -> ((s0 * s1) * 4, s0 * 4)>
#map3 = affine_map<()[s0, s1] -> (s1)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x?xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<()[s0, s1] -> (s0, s1)>}) -> tensor<?xf32> attributes {red.symbols = 2 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<?xf32>
    "red.launch"() {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 32, 4, 1>, buffers = array<i64: 0, 1>, grid = #map1, kernel = @red__lambda_::@red__lambda_, max_rows = 8589934588 : i64, rows = #map, shared_bytes = 0 : i64, summary = "rows: s0 = blockIdx.x x threadIdx.y(4)\0Acolumns: s1 = serial(128) x unroll(1) x threadIdx.x(32) x vector(1)\0Asweeps: sum\0Ax is streamed\0Aserves widths from 1 to 4096 that are multiples of 1\0Awhy: the user fixed threads, vector, memory, unroll; each element is used once; rows are short, so several share a block", traffic = #map2, width = #map3, widths = array<i64: 1, 4096, 1>} : () -> ()
    return %0 : tensor<?xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    gpu.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: i64, %arg3: i64) kernel attributes {known_block_size = array<i32: 32, 4, 1>} {
      %cst = arith.constant dense<0.000000e+00> : vector<1xf32>
      %c1_i32 = arith.constant 1 : i32
      %cst_0 = arith.constant dense<0> : vector<1xi32>
      %c32_i32 = arith.constant 32 : i32
      %cst_1 = arith.constant 0.000000e+00 : f32
      %c4096_i32 = arith.constant 4096 : i32
      %c15_i32 = arith.constant 15 : i32
      %c4_i32 = arith.constant 4 : i32
      %c17_i64 = arith.constant 17 : i64
      %c1_i64 = arith.constant 1 : i64
      %c0_i32 = arith.constant 0 : i32
      %c4_i64 = arith.constant 4 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %1 = arith.trunci %arg3 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.extsi %2 : i32 to i64
      %4 = arith.muli %3, %c4_i64 : i64
      %5 = nvvm.read.ptx.sreg.tid.y : i32
      %6 = arith.extsi %5 : i32 to i64
      %7 = nvvm.read.ptx.sreg.tid.x : i32
      %8 = arith.addi %4, %6 : i64
      %9 = arith.cmpi slt, %8, %arg2 : i64
      %10 = arith.subi %arg2, %c1_i64 : i64
      %11 = arith.minsi %8, %10 : i64
      %12 = arith.addi %c0_i32, %7 : i32
      %13 = arith.muli %11, %arg3 : i64
      %14 = arith.muli %13, %c4_i64 : i64
      %15 = llvm.getelementptr %arg0[%14] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %16 = arith.muli %11, %arg3 : i64
      %17 = arith.muli %arg3, %arg2 : i64
      %18 = arith.subi %17, %16 : i64
      %19 = arith.subi %18, %arg3 : i64
      %20 = arith.minsi %16, %c17_i64 : i64
      %21 = arith.trunci %20 : i64 to i32
      %22 = arith.minsi %19, %c17_i64 : i64
      %23 = arith.trunci %22 : i64 to i32
      %24 = arith.subi %c0_i32, %21 : i32
      %25 = arith.muli %24, %c4_i32 : i32
      %26 = arith.addi %1, %23 : i32
      %27 = arith.muli %26, %c4_i32 : i32
      %28 = llvm.ptrtoint %15 : !llvm.ptr<1> to i32
      %29 = arith.andi %28, %c15_i32 : i32
      %30 = scf.for %arg4 = %c0_i32 to %c4096_i32 step %c32_i32 iter_args(%arg5 = %cst_1) -> (f32)  : i32 {
        %38 = arith.addi %12, %arg4 : i32
        %39 = arith.cmpi slt, %38, %1 : i32
        %cst_2 = arith.constant dense<0> : vector<1xi32>
        %40 = vector.broadcast %38 : i32 to vector<1xi32>
        %41 = arith.addi %cst_2, %40 : vector<1xi32>
        %42 = arith.maxsi %41, %cst_0 : vector<1xi32>
        %43 = arith.subi %1, %c1_i32 : i32
        %44 = vector.broadcast %43 : i32 to vector<1xi32>
        %45 = arith.minsi %42, %44 : vector<1xi32>
        %46 = arith.extsi %45 : vector<1xi32> to vector<1xi64>
        %47 = arith.muli %38, %c4_i32 : i32
        %48 = arith.muli %1, %c4_i32 : i32
        %49 = arith.cmpi slt, %47, %48 : i32
        %50 = scf.if %49 -> (vector<1xf32>) {
          %54 = llvm.getelementptr %15[%47] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
          %55 = llvm.load %54 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
          scf.yield %55 : vector<1xf32>
        } else {
          scf.yield %cst : vector<1xf32>
        }
        %51 = vector.to_elements %50 : vector<1xf32>
        %52 = arith.select %39, %51, %cst_1 : f32
        %53 = arith.addf %arg5, %52 : f32
        scf.yield %53 : f32
      }
      %31 = llvm.mlir.poison : !llvm.struct<(f32)>
      %32 = llvm.insertvalue %30, %31[0] : !llvm.struct<(f32)> 
      %33 = "red.all_reduce"(%32, %0, %0, %c0_i32) {blocks = 1 : i64, kinds = ["sum"], rows = 4 : i64, threads = 32 : i64} : (!llvm.struct<(f32)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(f32)>
      %34 = llvm.extractvalue %33[0] : !llvm.struct<(f32)> 
      %35 = arith.addi %c0_i32, %7 : i32
      %36 = arith.cmpi eq, %35, %c0_i32 : i32
      %37 = arith.andi %9, %36 : i1
      scf.if %37 {
        %38 = arith.muli %11, %c4_i64 : i64
        %39 = llvm.getelementptr %arg1[%38] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        llvm.store %34, %39 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
