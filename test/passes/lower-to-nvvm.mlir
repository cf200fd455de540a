// RUN: redsched-opt %s --red-split-domains --red-bind-launch --red-lower-to-gpu --red-lower-collectives \
// RUN:   --red-lower-copies --red-lower-to-nvvm | FileCheck %s --implicit-check-not=scf. --implicit-check-not=arith.
// RUN: not redsched-opt %s --red-split-domains --red-bind-launch --red-lower-to-gpu --red-lower-to-nvvm 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EARLY
// RUN: redsched-opt %s --emit=llvm | FileCheck %s --check-prefix=LLVM
// RUN: redsched-opt %s --emit=ptx | FileCheck %s --check-prefix=PTX

// CHECK: llvm.func @red_odd_width({{.*}} nvvm.kernel
// EARLY: lower-to-nvvm.mlir:{{[0-9]+}}:{{[0-9]+}}: error: 'red.cluster_open' is left; run red-lower-collectives
// LLVM: define ptx_kernel void @red_odd_width(

// The width is odd, and the accesses still take 16 bytes.
// PTX: .target sm_90a
// PTX: .entry red_odd_width(
// PTX-DAG: cp.async.bulk.shared::cluster.global
// PTX-DAG: ld.shared.v{{4.b32|2.b64}}
// PTX-DAG: st.async
// PTX-DAG: st.global.v{{4.b32|2.b64}}
func.func @odd_width(%x: tensor<?x50257xf32>) -> tensor<?x50257xf32> {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<?x50257xf32>) -> tensor<?xf32>
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x50257xf32>
  %y = arith.subf %x, %all : tensor<?x50257xf32>
  return %y : tensor<?x50257xf32>
}
