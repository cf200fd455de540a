// RUN: redsched-opt %s --schedule=cluster=2,memory=shared,threads=128 --red-split-domains --red-elide-grid-split \
// RUN:   --red-plan-memory --pretty | FileCheck %s
!m = tensor<64x8192xf32>

// CHECK-LABEL: @centre
// CHECK: %[[PHASE:.*]] = red.phase {{.*}} kernel = @centre_kernel0
// CHECK-NEXT: red.reserve %[[PHASE]] for = "stages of arg0" offset = 0 bytes = 16384
// CHECK-NEXT: red.reserve %[[PHASE]] for = "exchange barriers" offset = 16384 bytes = 8
// CHECK-NEXT: red.reserve %[[PHASE]] for = "slots of sweep 0" offset = 16400 bytes = 32
// CHECK-NEXT: red.reserve %[[PHASE]] for = "copy barriers" offset = 16432 bytes = 8
func.func @centre(%x: !m) -> !m {
  %max = red.reduce %x kind = max axes = [1] : !m -> tensor<64xf32>
  %all = red.broadcast %max dims = [0] : tensor<64xf32> -> !m
  %y = arith.subf %x, %all : !m
  return %y : !m
}
