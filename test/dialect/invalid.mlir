// RUN: redsched-opt %s --split-input-file --verify-diagnostics --emit=ptx

func.func @f(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  // expected-error @below {{'kind' cannot be 'sun'; did you mean 'sum'?}}
  %0 = "red.reduce"(%x) {kind = "sun", axes = array<i64: 1>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  // expected-error @below {{'red.reduce' has no attribute 'axis'; did you mean 'axes'?}}
  %0 = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>, axis = 1} : (tensor<4x8xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  // expected-error @below {{attribute "axes" is expected but not provided}}
  %0 = "red.reduce"(%x) {kind = "sum"} : (tensor<4x8xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  // expected-error @below {{'axes' of 'red.reduce' must be an array<i64: ...>}}
  %0 = "red.reduce"(%x) {kind = "sum", axes = array<i32: 1>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  // expected-error @below {{must name distinct dimensions of a tensor of rank 2}}
  %0 = "red.reduce"(%x) {kind = "sum", axes = array<i64: 2>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<8xf32> {
  // expected-error @below {{the result must have shape [4] and type f32}}
  %0 = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<4x8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  // expected-error @below {{the result must have shape [4] and type i64}}
  %0 = "red.reduce"(%x) {kind = "argmax", axes = array<i64: 1>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  // expected-error @below {{a 'any' reduction cannot take f32}}
  %0 = "red.reduce"(%x) {kind = "any", axes = array<i64: 1>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4x0xf32>) -> tensor<4xf32> {
  // expected-error @below {{'max' over an empty axis has no value}}
  %0 = "red.reduce"(%x) {kind = "max", axes = array<i64: 1>} : (tensor<4x0xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{cannot broadcast [4] to [4, 8] along dims [1]}}
  %0 = "red.broadcast"(%x) {dims = array<i64: 1>} : (tensor<4xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

func.func @f() -> tensor<4xf32> {
  // expected-error @below {{'red.iota' gives i32 or i64, not f32}}
  %0 = "red.iota"() {axis = 0} : () -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{the index must be i32 or i64}}
  %0 = "red.gather"(%x, %x) {axis = 1} : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  // expected-error @below {{cannot reshape 32 elements into 4}}
  %0 = "red.reshape"(%x) : (tensor<4x8xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @f(%x: f32) -> tensor<?xf32> {
  // expected-error @below {{nothing ties a '?' of tensor<?xf32> to an argument}}
  %0 = "red.broadcast"(%x) {dims = array<i64>} : (f32) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %0 = tensor.empty() : tensor<4x8xf32>
  // expected-error @below {{'func.return' reads a tensor.empty, whose elements are undefined}}
  return %0 : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<4xi32>) -> tensor<4xi4> {
  // expected-error @below {{the type tensor<4xi4> is not supported}}
  %0 = arith.trunci %x : tensor<4xi32> to tensor<4xi4>
  return %0 : tensor<4xi4>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{'red.cluster_ready' must stand in a gpu.func}}
  "red.cluster_ready"() : () -> ()
  return %x : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  // expected-error @below {{a split takes exactly one of 'factor' and 'parts'}}
  %steps, %rest = "red.split"(%tiles#0) : (!red.dim) -> (!red.dim, !red.dim)
  %phase = "red.phase"(%blocks, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

func.func @f(%x: tensor<?x1024xf32>) -> tensor<?xf32> {
  %sum = "red.reduce"(%x) {kind = "sum", axes = array<i64: 1>} : (tensor<?x1024xf32>) -> tensor<?xf32>
  %rows = "red.axis"(%x) {role = "rows", dims = array<i64: 0>} : (tensor<?x1024xf32>) -> !red.dim
  %blocks = "red.bind"(%rows) {to = "blockIdx.x"} : (!red.dim) -> !red.loop
  %columns = "red.axis"(%x) {role = "columns", dims = array<i64: 1>} : (tensor<?x1024xf32>) -> !red.dim
  %tiles:2 = "red.split"(%columns) {factor = 32} : (!red.dim) -> (!red.dim, !red.dim)
  %threads = "red.bind"(%tiles#1) {to = "threadIdx.x"} : (!red.dim) -> !red.loop
  %slabs:2 = "red.split"(%tiles#0) {parts = 2} : (!red.dim) -> (!red.dim, !red.dim)
  %rank = "red.bind"(%slabs#0) {to = "clusterCtaIdx.x"} : (!red.dim) -> !red.loop
  %steps = "red.bind"(%slabs#1) {to = "serial"} : (!red.dim) -> !red.loop
  // expected-error @below {{a phase must list each bound axis of its rows and columns exactly once}}
  %phase = "red.phase"(%blocks, %rank, %threads) {cluster, stores = array<i64: 0>}
      : (!red.loop, !red.loop, !red.loop) -> !red.nest
  return %sum : tensor<?xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // expected-error @below {{'red.scan' takes an input, and works along one axis of it}}
  %0 = "red.scan"(%x) {kind = "sum", axes = array<i64: 0, 1>} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{'combine' or 'identity' is not the body of such a function}}
  %0 = "red.scan"(%x) {kind = "custom", axes = array<i64: 0>, combine = ["return %arg2 : f32"], identity = ["return"]}
    : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @f(%x: tensor<4x8xf32>) -> tensor<4x9xi64> {
  // expected-error @below {{this takes a constant number of elements, at most 8}}
  %0 = "red.topk"(%x) {axes = array<i64: 1>} : (tensor<4x8xf32>) -> tensor<4x9xi64>
  return %0 : tensor<4x9xi64>
}

// -----

func.func @f(%x: tensor<4x8xf32>, %k: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{the amount must be f64}}
  %0 = "red.cutoff"(%x, %k) {axes = array<i64: 1>} : (tensor<4x8xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @short_table() -> tensor<2xf32> {
  // expected-error @below {{'bytes' the elements of tensor<2xf32>}}
  %0 = "red.table"() {bytes = "0000803f"} : () -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @check_of_floats(%holds: tensor<4xi1>, %x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'red.check' keeps the type of its value, which is not floating}}
  %0 = "red.check"(%holds, %x) : (tensor<4xi1>, tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @check_of_another_shape(%holds: tensor<2xi1>, %x: tensor<4xi32>) -> tensor<4xi32> {
  // expected-error @below {{the condition must have the shape of tensor<4xi32>}}
  %0 = "red.check"(%holds, %x) : (tensor<2xi1>, tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
