// RUN: redsched-opt %s --split-input-file --verify-diagnostics --red-validate-clusters

func.func @legal(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 16} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

func.func @two_clustered_axes(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %a:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %b:2 = "red.split"(%a#1) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%a#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  // expected-error @below {{2 axes are clustered; a reduction has one clustered axis}}
  %again = "red.bind"(%b#0) {to = "clusterCtaIdx.y"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%b#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %again, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

func.func @not_reduced(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %pairs:2 = "red.split"(%rows) {factor = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %blocks = "red.bind"(%pairs#0) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  // expected-error @below {{the clustered axis is not reduced}}
  %rank = "red.bind"(%pairs#1) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%tiles#0) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

func.func @wrongly_bound(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  // expected-error @below {{a reduced axis is bound to clusterCtaIdx.y}}
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.y"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

func.func @narrow_accumulator(%x: tensor<?x1024xbf16>) -> tensor<?xbf16> {
  // expected-error @below {{a cluster reduction cannot accumulate in bf16}}
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xbf16>) -> tensor<?xbf16>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xbf16>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xbf16>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xbf16>
}

// -----

func.func @above_the_limit(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 17} : (!red.dim) -> (!red.dim, !red.dim)
  // expected-error @below {{a cluster of 17 blocks is above the limit of 16 on sm_90a}}
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

func.func @undeclared(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  // expected-error @below {{the phase does not declare 'cluster'}}
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

module attributes {red.target = "sm_80"} {
func.func @no_clusters(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  // expected-error @below {{sm_80 has no clusters}}
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}
}

// -----

func.func @grid_is_no_multiple(%x: tensor<8x1024xf32>) -> tensor<8xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<8x1024xf32>) -> tensor<8xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<8x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<8x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  // expected-error @below {{grid x is 15, which is not a multiple of the cluster's 2}}
  "red.launch"(%phase) {grid = affine_map<() -> (15, 1, 1)>, block = array<i64: 32, 1, 1>,
      cluster = array<i64: 2, 1, 1>, shared_bytes = 272, binds = ["threadIdx.x", "clusterCtaIdx.x", "blockIdx.x"]}
      : (!red.nest) -> ()
  return %sum : tensor<8xf32>
}

// -----

func.func @stale_launch(%x: tensor<8x1024xf32>) -> tensor<8xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<8x1024xf32>) -> tensor<8xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<8x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<8x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  // expected-error @below {{the launch's 'grid' does not follow from the loops}}
  "red.launch"(%phase) {grid = affine_map<() -> (14, 1, 1)>, block = array<i64: 32, 1, 1>,
      cluster = array<i64: 2, 1, 1>, shared_bytes = 272, binds = ["threadIdx.x", "clusterCtaIdx.x", "blockIdx.x"]}
      : (!red.nest) -> ()
  return %sum : tensor<8xf32>
}

// -----

func.func @too_much_shared_memory(%x: tensor<?x131072xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x131072xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x131072xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x131072xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  // expected-error @below {{bytes of shared memory a block, and sm_90a has 232448}}
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  "red.place"(%phase, %x) {memory = "shared"} : (!red.nest, tensor<?x131072xf32>) -> ()
  return %sum : tensor<?xf32>
}

// -----

func.func @preferred_with_a_reduction(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  // expected-error @below {{cannot run in a preferred cluster size}}
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, preferred_cluster = array<i64: 4, 1, 1>, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

func.func @a_mark_that_the_loops_do_not_give(%x: tensor<8x1024xf32>) -> tensor<8xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<8x1024xf32>) -> tensor<8xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<8x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<8x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  %phase = "red.phase"(%blocks, %rank, %steps, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop, !red.loop) -> !red.nest
  // expected-error @below {{the launch's 'cooperative' does not follow from the loops, which give none}}
  "red.launch"(%phase) {grid = affine_map<() -> (16, 1, 1)>, cooperative, block = array<i64: 32, 1, 1>,
      cluster = array<i64: 2, 1, 1>, shared_bytes = 272, binds = ["threadIdx.x", "clusterCtaIdx.x", "blockIdx.x"]}
      : (!red.nest) -> ()
  return %sum : tensor<8xf32>
}
