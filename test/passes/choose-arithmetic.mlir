// RUN: redsched-opt %s --red-choose-arithmetic | FileCheck %s

// A quotient that is only rounded to 16 bits may use the reciprocal. One that is rounded up may not.
// CHECK-LABEL: func.func @quotients
// CHECK: arith.divf {{.*}} {red.method = "reciprocal"}
// CHECK: arith.divf {{.*}} {red.method = "exact"}
func.func @quotients(%x: tensor<4x64xf32>) -> (tensor<4x64xbf16>, tensor<4x64xbf16>) {
  %three = arith.constant dense<3.0> : tensor<4x64xf32>
  %seven = arith.constant dense<7.0> : tensor<4x64xf32>
  %third = arith.divf %x, %three : tensor<4x64xf32>
  %seventh = arith.divf %x, %seven : tensor<4x64xf32>
  %steps = math.ceil %seventh : tensor<4x64xf32>
  %a = arith.truncf %third : tensor<4x64xf32> to tensor<4x64xbf16>
  %b = arith.truncf %steps : tensor<4x64xf32> to tensor<4x64xbf16>
  return %a, %b : tensor<4x64xbf16>, tensor<4x64xbf16>
}

// The exponential of a scalar is libdevice's, and a method that is given stays.
// CHECK-LABEL: func.func @exponentials
// CHECK: math.exp {{.*}} {red.method = "exact"} : f32
// CHECK: math.exp {{.*}} {red.method = "approximate"}
// CHECK: math.exp {{.*}} {red.method = "exact"}
func.func @exponentials(%x: tensor<64xf32>, %s: f32) -> tensor<64xf32> {
  %scale = math.exp %s : f32
  %scales = red.broadcast %scale dims = [] : f32 -> tensor<64xf32>
  %once = math.exp %x : tensor<64xf32>
  %twice = math.exp %once {red.method = "exact"} : tensor<64xf32>
  %y = arith.mulf %twice, %scales : tensor<64xf32>
  return %y : tensor<64xf32>
}
