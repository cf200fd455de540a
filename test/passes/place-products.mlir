// RUN: redsched-opt %s --split-input-file --red-place-products --pretty | FileCheck %s
// RUN: redsched-opt %s --split-input-file --red-place-products --red-split-domains --pretty | FileCheck %s --check-prefix=KERNEL

// CHECK-LABEL: @shallow
// CHECK-NOT: red.product
// CHECK: red.reduce {{.*}} kind = sum axes = [2]
func.func @shallow(%x: tensor<100x3xf32>, %y: tensor<50x3xf32>) -> tensor<100x50xf32> {
  %s = red.product %x, %y : tensor<100x3xf32>, tensor<50x3xf32> -> tensor<100x50xf32>
  return %s : tensor<100x50xf32>
}

// -----

// CHECK-LABEL: @widened
// CHECK: red.product {{.*}} tiled : tensor<100x64xbf16>, tensor<50x64xbf16>
func.func @widened(%x: tensor<100x64xbf16>, %y: tensor<50x64xbf16>) -> tensor<100x50xf32> {
  %a = arith.extf %x : tensor<100x64xbf16> to tensor<100x64xf32>
  %b = arith.extf %y : tensor<50x64xbf16> to tensor<50x64xf32>
  %s = red.product %a, %b : tensor<100x64xf32>, tensor<50x64xf32> -> tensor<100x50xf32>
  return %s : tensor<100x50xf32>
}

// -----

// CHECK-LABEL: @two_in_one_kernel
// CHECK: red.product {{.*}} tiled
// CHECK: red.product {{.*}} swept
// KERNEL-LABEL: @two_in_one_kernel
// KERNEL-NOT: red.alloc {{.*}}512x400
// KERNEL: %[[S:[a-z_0-9]+]] = red.fold {{.*}} kind = product
// KERNEL-NEXT: math.exp %[[S]]
// KERNEL: red.fold {{.*}} kind = product
func.func @two_in_one_kernel(%x: tensor<512x32xbf16>, %y: tensor<400x32xbf16>, %v: tensor<16x400xbf16>)
    -> tensor<512x16xf32> {
  %s = red.product %x, %y : tensor<512x32xbf16>, tensor<400x32xbf16> -> tensor<512x400xf32>
  %e = math.exp %s : tensor<512x400xf32>
  %w = arith.truncf %e : tensor<512x400xf32> to tensor<512x400xbf16>
  %t = red.product %w, %v : tensor<512x400xbf16>, tensor<16x400xbf16> -> tensor<512x16xf32>
  return %t : tensor<512x16xf32>
}
