// RUN: redsched-opt %s --red-select-schedule | FileCheck %s
// RUN: redsched-opt %s --red-select-schedule --target=sm_80 | FileCheck %s --check-prefix=AMPERE
// RUN: redsched-opt %s --red-select-schedule --schedule=cluster=5,threads=64x4 | FileCheck %s --check-prefix=FIXED

// CHECK-LABEL: @short_rows_share_a_block
// CHECK-SAME: cluster = 0 : i64, memory = "registers", rows_per_block = 16 : i64, threads = 8 : i64
func.func @short_rows_share_a_block(%x: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<?x128xf32>) -> tensor<?xf32>
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x128xf32>
  %y = arith.subf %x, %all : tensor<?x128xf32>
  return %y : tensor<?x128xf32>
}

// CHECK-LABEL: @long_rows_cross_a_cluster
// CHECK-SAME: cluster = {{[2-9]|1[0-6]}} : i64, memory = "shared"
// AMPERE-LABEL: @long_rows_cross_a_cluster
// AMPERE-SAME: cluster = 0 : i64, memory = "cached"
// FIXED-LABEL: @long_rows_cross_a_cluster
// FIXED-SAME: cluster = 5 : i64, {{.*}} threads = array<i64: 64, 4>
func.func @long_rows_cross_a_cluster(%x: tensor<?x100000xf32>) -> tensor<?x100000xf32> {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<?x100000xf32>) -> tensor<?xf32>
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x100000xf32>
  %y = arith.subf %x, %all : tensor<?x100000xf32>
  return %y : tensor<?x100000xf32>
}

// CHECK-LABEL: @a_partial_schedule_is_kept
// CHECK-SAME: threads = 96 : i64, {{.*}} vector = 2 : i64, why = "the user fixed threads, vector;
func.func @a_partial_schedule_is_kept(%x: tensor<?x1024xf32>) -> tensor<?x1024xf32>
    attributes {red.schedule = {threads = 96, vector = 2}} {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x1024xf32>
  %y = arith.subf %x, %all : tensor<?x1024xf32>
  return %y : tensor<?x1024xf32>
}
