// RUN: redsched-opt %s | redsched-opt - | FileCheck %s --check-prefix=SAME
// RUN: redsched-opt %s --pass-pipeline="builtin.module(red-simplify,func.func(cse),red-split-domains)" -o %t
// RUN: FileCheck %s --check-prefix=SPLIT < %t
// RUN: redsched-opt %s --red-simplify --cse --mlir-print-ir-after-all --mlir-timing 2>&1 | FileCheck %s --check-prefix=REPORTS
// RUN: not redsched-opt %s --red-simplfy 2>&1 | FileCheck %s --check-prefix=TYPO
// RUN: not redsched-opt %s --schedule=cluster=17 --emit=ptx 2>&1 | FileCheck %s --check-prefix=LIMIT
// RUN: not redsched-opt %s --schedule=clusters=2 2>&1 | FileCheck %s --check-prefix=CHOICE
// RUN: not redsched-opt %s.missing 2>&1 | FileCheck %s --check-prefix=MISSING

// SAME: "red.reduce"(%arg0) {axes = array<i64: 1>, kind = "sum"}
// SPLIT: "red.phase"
// REPORTS-DAG: IR Dump After red-simplify
// REPORTS-DAG: IR Dump After CSE
// REPORTS-DAG: Execution time report
// TYPO: there is no pass 'red-simplfy'; did you mean 'red-simplify'?
// LIMIT: opt.mlir:[[@LINE+4]]:10: error: a cluster of 17 blocks is above the limit of 16
// CHOICE: a schedule has no choice 'clusters'; did you mean 'cluster'?
// MISSING: opt.mlir.missing: No such file or directory
func.func @row_sum(%x: tensor<?x4096xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x4096xf32>) -> tensor<?xf32>
  return %sum : tensor<?xf32>
}
