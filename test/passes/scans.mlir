// RUN: redsched-opt %s --split-input-file --emit=ptx --schedule=cluster=2 | FileCheck %s

// The warps meet by shuffles, and the blocks push their totals to each other.
// CHECK-LABEL: .entry red_from_the_end
// CHECK: shfl.sync
// CHECK: st.async
// CHECK-NOT: .entry red_from_the_end
func.func @from_the_end(%x: tensor<4x5000xf32>) -> tensor<4x5000xf32> {
  %s = "red.scan"(%x) {kind = "sum", axes = array<i64: 1>, reverse} : (tensor<4x5000xf32>) -> tensor<4x5000xf32>
  return %s : tensor<4x5000xf32>
}

// -----

// CHECK-LABEL: .entry red_own_combiner
// CHECK: or.b32
// CHECK: st.async
func.func @own_combiner(%x: tensor<4x5000xi32>) -> (tensor<4x5000xi32>, tensor<4xi32>) {
  %s = red.scan %x kind = custom axes = [1] combine = @or identity = @no_bits : tensor<4x5000xi32> -> tensor<4x5000xi32>
  %t = red.reduce %x kind = custom axes = [1] combine = @and identity = @all_bits : tensor<4x5000xi32> -> tensor<4xi32>
  return %s, %t : tensor<4x5000xi32>, tensor<4xi32>
}
func.func private @or(%a: i32, %b: i32) -> i32 {
  %0 = arith.ori %a, %b : i32
  return %0 : i32
}
func.func private @no_bits() -> i32 {
  %0 = arith.constant 0 : i32
  return %0 : i32
}
func.func private @and(%a: i32, %b: i32) -> i32 {
  %0 = arith.andi %a, %b : i32
  return %0 : i32
}
func.func private @all_bits() -> i32 {
  %0 = arith.constant -1 : i32
  return %0 : i32
}
