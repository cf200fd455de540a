// RUN: redsched-opt %s --red-split-domains --red-elide-grid-split --red-bind-launch --red-lower-to-gpu \
// RUN:   | FileCheck %s --check-prefixes=CHECK,ELIDED
// RUN: redsched-opt %s --red-split-domains --red-bind-launch --red-lower-to-gpu | FileCheck %s --check-prefixes=CHECK,KEPT
// RUN: redsched-opt %s --red-split-domains | sed "s/factor = 64 /factor = 32 /" \
// RUN:   | redsched-opt --red-bind-launch --red-lower-to-gpu | FileCheck %s --check-prefix=EDITED

// CHECK-LABEL: func.func @centre
// CHECK-NEXT: %[[Y:.*]] = "red.alloc"() {align = 16 : i64, in_place = array<i64: 0>
// CHECK-NEXT: "red.launch"() {{.*}} buffers = array<i64: 0, 1>, {{.*}} kernel = @red_centre::@red_centre
// CHECK-NEXT: return %[[Y]]

// CHECK: gpu.func @red_centre({{.*}}: !llvm.ptr<1>, {{.*}}: !llvm.ptr<1>, {{.*}}: i64) kernel
// ELIDED-NOT: scf.for
// KEPT: scf.for
// CHECK-COUNT-2: llvm.load {{.*}} -> vector<4xf32>
// CHECK-NOT: llvm.load
// CHECK: "red.all_reduce"({{.*}}) {blocks = 1 : i64, kinds = ["max"], rows = 1 : i64, threads = 64 : i64}
// CHECK-NOT: llvm.load
// CHECK-COUNT-2: llvm.store {{.*}} : vector<4xf32>

// EDITED: known_block_size = array<i32: 32, 1, 1>
// EDITED-COUNT-4: llvm.load
// EDITED: threads = 32 : i64
func.func @centre(%x: tensor<?x512xf32>) -> tensor<?x512xf32>
    attributes {red.schedule = {threads = 64, rows_per_block = 1}} {
  %max = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<?x512xf32>) -> tensor<?xf32>
  %all = "red.broadcast"(%max) {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<?x512xf32>
  %y = arith.subf %x, %all : tensor<?x512xf32>
  return %y : tensor<?x512xf32>
}
