// RUN: redsched-run %s --shape 3x4096 --schedule=cluster=1 --output %t.npy | FileCheck %s
// RUN: redsched-run %examples/softmax.mlir --shape 2 | FileCheck %s --check-prefix=EXAMPLE
// RUN: redsched-run %examples/cross_entropy.mlir --target=sm_80 | FileCheck %s --check-prefix=EXAMPLE
// RUN: not redsched-run %s --shape 3x100 2>&1 | FileCheck %s --check-prefix=SHAPE
// RUN: not redsched-run %s --input %t.npy 2>&1 | FileCheck %s --check-prefix=INPUT
// RUN: not redsched-run %s --input %s 2>&1 | FileCheck %s --check-prefix=FORMAT

// CHECK: launch: grid (3, 1, 1), block ({{[0-9]+}}, 1, 1), cluster (1, 1, 1)
// CHECK: running on the simulator
// CHECK: result0 matches the float64 reference
// EXAMPLE: result0 matches the float64 reference
// SHAPE: --shape (3, 100) does not fit arg0, which is [s0, 4096]
// INPUT: was compiled for arg0 of float32[s0, 4096]{{.*}}, but got float32[3]
// FORMAT: run.mlir is not a whole .npy file
func.func @row_sum(%x: tensor<?x4096xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x4096xf32>) -> tensor<?xf32>
  return %sum : tensor<?xf32>
}
