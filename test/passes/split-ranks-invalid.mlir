// RUN: redsched-opt %s --split-input-file --verify-diagnostics --red-split-ranks

!v = tensor<8xf32>
func.func @scan(%x: !v {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 4, 4>}]}) -> !v
    attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 0>} {
  // expected-error @+1 {{'red.scan' works along dimension 0, which is cut along [0] of the mesh}}
  %sums = red.scan %x kind = sum axes = [0] : !v -> !v
  return %sums : !v
}

// -----

!v = tensor<8xf32>
func.func @other_pieces(%x: !v {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 4, 4>}]},
                        %y: !v {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 5, 3>}]}) -> !v
    attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 0>} {
  // expected-error @+1 {{this would need elements of other ranks}}
  %sum = arith.addf %x, %y : !v
  return %sum : !v
}

// -----

func.func @interleaved(%x: tensor<2x4xf32> {ranks.cuts = [{dim = 1, mesh = array<i64: 0>, sizes = array<i64: 2, 2>}]})
    -> tensor<8xf32> attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 0>} {
  // expected-error @+1 {{'red.reshape' reshapes dimension 1}}
  %flat = red.reshape %x : tensor<2x4xf32> -> tensor<8xf32>
  return %flat : tensor<8xf32>
}

// -----

!v = tensor<8xf32>
func.func @pick(%x: !v {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 4, 4>}]},
                %at: tensor<8xi64> {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 4, 4>}]}) -> !v
    attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 0>} {
  // expected-error @+1 {{uses indices that differ between those ranks}}
  %picked = red.gather %x, %at axis = 0 : !v, tensor<8xi64> -> !v
  return %picked : !v
}

// -----

!v = tensor<8xf32>
// expected-error @+1 {{a size for each of those ranks, which add up to a constant dimension of tensor<8xf32>}}
func.func @sizes(%x: !v {ranks.cuts = [{dim = 0, mesh = array<i64: 0>, sizes = array<i64: 4, 3>}]}) -> !v
    attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 0>} {
  return %x : !v
}

// -----

// expected-error @+1 {{'ranks.place' one of a place within them}}
func.func @place(%x: tensor<8xf32>) -> tensor<8xf32> attributes {ranks.mesh = array<i64: 2>, ranks.place = array<i64: 2>} {
  return %x : tensor<8xf32>
}
