#map = affine_map<() -> (1)>
#map1 = affine_map<() -> (16)>
#map2 = affine_map<() -> (1, 2, 1)>
#map3 = affine_map<() -> (64, 4)>
module attributes {gpu.container_module, red.target = {chip = "sm_90a", max_cluster = 16 : i64, shared_per_block = 232448 : i64, sms = 2 : i64, threads_per_sm = 2048 : i64}} {
  func.func @"<lambda>"(%arg0: tensor<1x16xf32> {red.align = 16 : i64, red.name = "x", red.shape = affine_map<() -> (1, 16)>}) -> tensor<1xf32> attributes {red.symbols = 0 : i64} {
    %0 = "red.alloc"() {align = 16 : i64, shape = #map} : () -> tensor<1xf32>
    %1 = "red.alloc"() {shape = #map1, zeroed = 8 : i64} : () -> tensor<16xi32>
    "red.launch"() {binds = ["threadIdx.x", "blockIdx.x", "blockIdx.y"], block = array<i64: 2, 1, 1>, buffers = array<i64: 0, 1, 2>, cooperative, grid = #map2, kernel = @red__lambda_::@red__lambda_, rows = #map, shared_bytes = 0 : i64, summary = "rows: 1 = blockIdx.x\0Acolumns: 16 = blockIdx.y(2) x unroll(1) x threadIdx.x(2) x vector(4)\0Asweeps: max\0Ax is held in registers\0Awhy: the user fixed threads, spread; rows are few, or too long for a cluster, so each is spread over the grid; the row fits in registers, which cost the least latency", traffic = #map3} : () -> ()
    return %0 : tensor<1xf32>
  }
  gpu.module @red__lambda_ [#nvvm.target<O = 3, chip = "sm_90a", features = "+ptx83">] {
    llvm.mlir.global external @red__lambda__shared() {addr_space = 3 : i32, alignment = 128 : i64} : !llvm.array<0 x i8>
    llvm.func @red__lambda_(%arg0: !llvm.ptr<1>, %arg1: !llvm.ptr<1>, %arg2: !llvm.ptr<1>) attributes {gpu.kernel, gpu.known_block_size = array<i32: 2, 1, 1>, nvvm.kernel, nvvm.maxntid = array<i32: 2, 1, 1>, nvvm.minctasm = 1 : i32} {
      %0 = llvm.mlir.constant(1 : i32) : i32
      %1 = llvm.mlir.constant(4 : i32) : i32
      %2 = llvm.mlir.constant(0 : i32) : i32
      %3 = llvm.mlir.constant(2 : i32) : i32
      %4 = llvm.mlir.constant(31 : i32) : i32
      %5 = llvm.mlir.constant(32 : i32) : i32
      %6 = llvm.mlir.constant(3 : i32) : i32
      %7 = llvm.mlir.constant(16 : i32) : i32
      %8 = llvm.mlir.constant(1 : i64) : i64
      %9 = llvm.mlir.constant(8 : i32) : i32
      %10 = nvvm.read.ptx.sreg.ctaid.x : i32
      %11 = llvm.sext %10 : i32 to i64
      %12 = nvvm.read.ptx.sreg.ctaid.y : i32
      %13 = llvm.mul %12, %9 : i32
      %14 = nvvm.read.ptx.sreg.tid.x : i32
      %15 = llvm.mul %14, %1 : i32
      %16 = llvm.icmp "slt" %11, %8 : i64
      %17 = llvm.add %13, %15 : i32
      %18 = llvm.mul %17, %1 : i32
      %19 = llvm.getelementptr %arg0[%18] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %20 = llvm.load %19 invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xf32>
      %21 = llvm.shufflevector %20, %20 [0, 1] : vector<4xf32> 
      %22 = llvm.shufflevector %20, %20 [2, 3] : vector<4xf32> 
      %23 = llvm.intr.maximum(%21, %22) : (vector<2xf32>, vector<2xf32>) -> vector<2xf32>
      %24 = llvm.mlir.constant(0 : i64) : i64
      %25 = llvm.extractelement %23[%24 : i64] : vector<2xf32>
      %26 = llvm.mlir.constant(1 : i64) : i64
      %27 = llvm.extractelement %23[%26 : i64] : vector<2xf32>
      %28 = llvm.intr.maximum(%25, %27) : (f32, f32) -> f32
      %29 = nvvm.read.ptx.sreg.tid.x : i32
      %30 = llvm.urem %29, %3 : i32
      %31 = llvm.urem %29, %5 : i32
      %32 = llvm.urem %30, %3 : i32
      %33 = llvm.sub %31, %32 : i32
      %34 = llvm.shl %6, %33 : i32
      %35 = llvm.bitcast %28 : f32 to i32
      %36 = nvvm.shfl.sync  bfly %34, %35, %0, %4 : i32 -> i32
      %37 = llvm.bitcast %36 : i32 to f32
      %38 = llvm.intr.maximum(%28, %37) : (f32, f32) -> f32
      %39 = nvvm.read.ptx.sreg.ctaid.x : i32
      %40 = llvm.mul %39, %3 : i32
      %41 = llvm.mul %40, %7 : i32
      %42 = llvm.add %41, %5 : i32
      %43 = llvm.getelementptr %arg2[%42] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %44 = llvm.mul %39, %5 : i32
      %45 = llvm.getelementptr %arg2[%44] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %46 = nvvm.read.ptx.sreg.tid.x : i32
      %47 = llvm.urem %46, %3 : i32
      %48 = llvm.udiv %46, %3 : i32
      %49 = llvm.icmp "eq" %47, %2 : i32
      llvm.cond_br %49, ^bb1, ^bb2
    ^bb1:  // pred: ^bb0
      %50 = nvvm.read.ptx.sreg.ctaid.y : i32
      %51 = llvm.add %48, %50 : i32
      %52 = llvm.mul %51, %1 : i32
      %53 = llvm.getelementptr %43[%52] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %54 = llvm.bitcast %38 : f32 to i32
      %55 = llvm.mlir.poison : vector<1xi32>
      %56 = llvm.mlir.constant(0 : i64) : i64
      %57 = llvm.insertelement %54, %55[%56 : i64] : vector<1xi32>
      llvm.store %57, %53 {alignment = 4 : i64} : vector<1xi32>, !llvm.ptr<1>
      llvm.br ^bb2
    ^bb2:  // 2 preds: ^bb0, ^bb1
      nvvm.barrier0
      %58 = nvvm.read.ptx.sreg.tid.x : i32
      %59 = llvm.icmp "eq" %58, %2 : i32
      llvm.cond_br %59, ^bb3, ^bb4
    ^bb3:  // pred: ^bb2
      %60 = llvm.ptrtoint %45 : !llvm.ptr<1> to i64
      llvm.inline_asm has_side_effects "red.release.gpu.global.add.u32 [$0], 1;", "l,~{memory}" %60 : (i64) -> ()
      llvm.inline_asm has_side_effects "{ .reg .pred early; .reg .b32 seen; again: ld.acquire.gpu.global.u32 seen, [$0]; sub.s32 seen, seen, $1; setp.lt.s32 early, seen, 0; @early bra again; }", "l,r,~{memory}" %60, %3 : (i64, i32) -> ()
      llvm.br ^bb4
    ^bb4:  // 2 preds: ^bb2, ^bb3
      nvvm.barrier0
      %61 = llvm.urem %47, %3 : i32
      %62 = llvm.add %48, %61 : i32
      %63 = llvm.mul %62, %1 : i32
      %64 = llvm.getelementptr %43[%63] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %65 = llvm.load %64 {alignment = 4 : i64} : !llvm.ptr<1> -> vector<1xi32>
      %66 = llvm.mlir.constant(0 : i64) : i64
      %67 = llvm.extractelement %65[%66 : i64] : vector<1xi32>
      %68 = llvm.bitcast %67 : i32 to f32
      %69 = nvvm.read.ptx.sreg.tid.x : i32
      %70 = llvm.urem %69, %3 : i32
      %71 = llvm.urem %69, %5 : i32
      %72 = llvm.urem %70, %3 : i32
      %73 = llvm.sub %71, %72 : i32
      %74 = llvm.shl %6, %73 : i32
      %75 = nvvm.shfl.sync  bfly %74, %67, %0, %4 : i32 -> i32
      %76 = llvm.bitcast %75 : i32 to f32
      %77 = llvm.intr.maximum(%68, %76) : (f32, f32) -> f32
      %78 = llvm.add %13, %15 : i32
      %79 = llvm.icmp "eq" %78, %2 : i32
      %80 = llvm.and %16, %79 : i1
      llvm.cond_br %80, ^bb5, ^bb6
    ^bb5:  // pred: ^bb4
      llvm.store %77, %arg1 {alignment = 4 : i64} : f32, !llvm.ptr<1>
      llvm.br ^bb6
    ^bb6:  // 2 preds: ^bb4, ^bb5
      llvm.return
    }
  }
}
