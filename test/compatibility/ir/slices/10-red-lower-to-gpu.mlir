#map = affine_map<()[s0] -> (s0)>
#map1 = affine_map<()[s0] -> (s0 ceildiv 64, 1, 1)>
#map2 = affine_map<()[s0] -> (s0 * 32, s0 * 4)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<?x5xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<()[s0] -> (s0, 5)>}) -> tensor<?xf32> attributes {red.symbols = 1 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<?xf32>
    "red.launch"() {binds = ["threadIdx.x", "threadIdx.y", "blockIdx.x"], block = array<i64: 2, 64, 1>, buffers = array<i64: 0, 1>, grid = #map1, kernel = @red__lambda_::@red__lambda_, max_rows = 137438953408 : i64, rows = #map, shared_bytes = 0 : i64, summary = "rows: s0 = blockIdx.x x threadIdx.y(64)\0Acolumns: 4 = unroll(2) x threadIdx.x(2) x vector(1)\0Asweeps: max\0Ax is held in registers\0Ax is held in registers\0Awhy: the user fixed threads, vector; the row fits in registers, which cost the least latency; rows are short, so several share a block", traffic = #map2} : () -> ()
    return %0 : tensor<?xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    gpu.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: i64) kernel attributes {known_block_size = array<i32: 2, 64, 1>} {
      %cst = arith.constant 0xFF800000 : f32
      %cst_0 = arith.constant dense<0.000000e+00> : vector<1xf32>
      %c2_i32 = arith.constant 2 : i32
      %c15_i32 = arith.constant 15 : i32
      %c4_i32 = arith.constant 4 : i32
      %c17_i64 = arith.constant 17 : i64
      %c5_i64 = arith.constant 5 : i64
      %c1_i64 = arith.constant 1 : i64
      %c0_i32 = arith.constant 0 : i32
      %c64_i64 = arith.constant 64 : i64
      %c4_i64 = arith.constant 4 : i64
      %c0_i64 = arith.constant 0 : i64
      %0 = llvm.mlir.addressof @red__lambda__shared : !llvm.ptr<3>
      %1 = arith.trunci %c4_i64 : i64 to i32
      %2 = nvvm.read.ptx.sreg.ctaid.x : i32
      %3 = arith.extsi %2 : i32 to i64
      %4 = arith.muli %3, %c64_i64 : i64
      %5 = nvvm.read.ptx.sreg.tid.y : i32
      %6 = arith.extsi %5 : i32 to i64
      %7 = nvvm.read.ptx.sreg.tid.x : i32
      %8 = arith.addi %4, %6 : i64
      %9 = arith.cmpi slt, %8, %arg2 : i64
      %10 = arith.subi %arg2, %c1_i64 : i64
      %11 = arith.minsi %8, %10 : i64
      %12 = arith.addi %c0_i32, %7 : i32
      %13 = arith.muli %11, %c5_i64 : i64
      %14 = arith.addi %c1_i64, %13 : i64
      %15 = arith.muli %14, %c4_i64 : i64
      %16 = llvm.getelementptr %arg0[%15] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %17 = arith.muli %11, %c5_i64 : i64
      %18 = arith.addi %c1_i64, %17 : i64
      %19 = arith.muli %arg2, %c5_i64 : i64
      %20 = arith.subi %19, %18 : i64
      %21 = arith.subi %20, %c4_i64 : i64
      %22 = arith.minsi %18, %c17_i64 : i64
      %23 = arith.trunci %22 : i64 to i32
      %24 = arith.minsi %21, %c17_i64 : i64
      %25 = arith.trunci %24 : i64 to i32
      %26 = arith.subi %c0_i32, %23 : i32
      %27 = arith.muli %26, %c4_i32 : i32
      %28 = arith.addi %1, %25 : i32
      %29 = arith.muli %28, %c4_i32 : i32
      %30 = llvm.ptrtoint %16 : !llvm.ptr<1> to i32
      %31 = arith.andi %30, %c15_i32 : i32
      %32 = arith.muli %11, %c5_i64 : i64
      %33 = arith.muli %32, %c4_i64 : i64
      %34 = llvm.getelementptr %arg0[%33] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
      %35 = arith.muli %11, %c5_i64 : i64
      %36 = arith.muli %arg2, %c5_i64 : i64
      %37 = arith.subi %36, %35 : i64
      %38 = arith.subi %37, %c4_i64 : i64
      %39 = arith.minsi %35, %c17_i64 : i64
      %40 = arith.trunci %39 : i64 to i32
      %41 = arith.minsi %38, %c17_i64 : i64
      %42 = arith.trunci %41 : i64 to i32
      %43 = arith.subi %c0_i32, %40 : i32
      %44 = arith.muli %43, %c4_i32 : i32
      %45 = arith.addi %1, %42 : i32
      %46 = arith.muli %45, %c4_i32 : i32
      %47 = llvm.ptrtoint %34 : !llvm.ptr<1> to i32
      %48 = arith.andi %47, %c15_i32 : i32
      %49 = arith.addi %12, %c2_i32 : i32
      %50 = arith.muli %12, %c4_i32 : i32
      %51 = llvm.getelementptr %16[%50] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %52 = llvm.load %51 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      %53 = arith.muli %12, %c4_i32 : i32
      %54 = llvm.getelementptr %34[%53] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %55 = llvm.load %54 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      %56 = arith.muli %49, %c4_i32 : i32
      %57 = llvm.getelementptr %16[%56] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %58 = llvm.load %57 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      %59 = arith.muli %49, %c4_i32 : i32
      %60 = llvm.getelementptr %34[%59] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %61 = llvm.load %60 invariant {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xf32>
      %62 = arith.addi %12, %c0_i32 : i32
      %63 = arith.addi %62, %c2_i32 : i32
      %cst_1 = arith.constant dense<0> : vector<1xi32>
      %64 = vector.broadcast %62 : i32 to vector<1xi32>
      %65 = arith.addi %cst_1, %64 : vector<1xi32>
      %66 = arith.extsi %65 : vector<1xi32> to vector<1xi64>
      %cst_2 = arith.constant dense<0> : vector<1xi32>
      %67 = vector.broadcast %63 : i32 to vector<1xi32>
      %68 = arith.addi %cst_2, %67 : vector<1xi32>
      %69 = arith.extsi %68 : vector<1xi32> to vector<1xi64>
      %70 = arith.subf %52, %55 : vector<1xf32>
      %71 = arith.subf %58, %61 : vector<1xf32>
      %72 = arith.maximumf %70, %71 : vector<1xf32>
      %73 = vector.to_elements %72 : vector<1xf32>
      %74 = llvm.mlir.poison : !llvm.struct<(f32)>
      %75 = llvm.insertvalue %73, %74[0] : !llvm.struct<(f32)> 
      %76 = "red.all_reduce"(%75, %0, %0, %c0_i32) {blocks = 1 : i64, kinds = ["max"], rows = 64 : i64, threads = 2 : i64} : (!llvm.struct<(f32)>, !llvm.ptr<3>, !llvm.ptr<3>, i32) -> !llvm.struct<(f32)>
      %77 = llvm.extractvalue %76[0] : !llvm.struct<(f32)> 
      %78 = arith.addi %c0_i32, %7 : i32
      %79 = arith.cmpi eq, %78, %c0_i32 : i32
      %80 = arith.andi %9, %79 : i1
      scf.if %80 {
        %81 = arith.muli %11, %c4_i64 : i64
        %82 = llvm.getelementptr %arg1[%81] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i8
        llvm.store %77, %82 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      }
      gpu.return
    }
  }
}
