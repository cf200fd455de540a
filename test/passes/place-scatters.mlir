// RUN: redsched-opt %s --split-input-file --red-place-scatters | FileCheck %s

// CHECK-LABEL: @the_base_is_copied
// CHECK: %[[COPY:.*]] = "red.cut"(%arg0) {reason = "a scatter changes it"}
// CHECK: %[[Y:.*]] = "red.scatter"(%[[COPY]], %arg1, %arg2)
// CHECK-NEXT: return %[[Y]]
func.func @the_base_is_copied(%base: tensor<500xf32>, %at: tensor<8xi64>, %x: tensor<8xf32>) -> tensor<500xf32> {
  %y = red.scatter %base, %at, %x kind = set axis = 0 unique
    : tensor<500xf32>, tensor<8xi64>, tensor<8xf32> -> tensor<500xf32>
  return %y : tensor<500xf32>
}

// -----

// CHECK-LABEL: @what_it_reads_of_its_base_is_stored_first
// CHECK: reason = "it is read from the array that it changes"
// CHECK: "red.scatter"
// CHECK-NEXT: reason = "it is the result of a scatter"
// CHECK-NEXT: math.exp
func.func @what_it_reads_of_its_base_is_stored_first(%base: tensor<8xf32>, %at: tensor<8xi64>) -> tensor<8xf32> {
  %x = arith.negf %base : tensor<8xf32>
  %y = red.scatter %base, %at, %x kind = set axis = 0 unique : tensor<8xf32>, tensor<8xi64>, tensor<8xf32> -> tensor<8xf32>
  %z = math.exp %y : tensor<8xf32>
  return %z : tensor<8xf32>
}
