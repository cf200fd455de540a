// Softmax over 131072 columns and any number of rows:  redsched-run examples/softmax.mlir
!matrix = tensor<?x131072xf32>

func.func @softmax(%x: tensor<?x131072xbf16> {red.name = "x"}) -> tensor<?x131072xbf16> {
  %wide = arith.extf %x : tensor<?x131072xbf16> to !matrix
  %max = red.reduce %wide kind = max axes = [1] : !matrix -> tensor<?xf32>
  %maxes = red.broadcast %max dims = [0] : tensor<?xf32> -> !matrix
  %shifted = arith.subf %wide, %maxes : !matrix
  %terms = math.exp %shifted : !matrix
  %sum = red.reduce %terms kind = sum axes = [1] : !matrix -> tensor<?xf32>
  %sums = red.broadcast %sum dims = [0] : tensor<?xf32> -> !matrix
  %p = arith.divf %terms, %sums : !matrix
  %y = arith.truncf %p : !matrix to tensor<?x131072xbf16>
  return %y : tensor<?x131072xbf16>
}
