// Each row's cross-entropy over GPT-2's vocabulary. gpt2_logits.py makes real inputs for it.
!matrix = tensor<?x50257xf32>

func.func @cross_entropy(%logits: !matrix {red.name = "logits"},
                         %target: tensor<?xi64> {red.name = "target"}) -> tensor<?xf32> {
  %max = red.reduce %logits kind = max axes = [1] : !matrix -> tensor<?xf32>
  %maxes = red.broadcast %max dims = [0] : tensor<?xf32> -> !matrix
  %shifted = arith.subf %logits, %maxes : !matrix
  %terms = math.exp %shifted : !matrix
  %sum = red.reduce %terms kind = sum axes = [1] : !matrix -> tensor<?xf32>
  %log = math.log %sum : tensor<?xf32>

  %index = red.reshape %target : tensor<?xi64> -> tensor<?x1xi64>
  %column = red.gather %shifted, %index axis = 1 : !matrix, tensor<?x1xi64> -> tensor<?x1xf32>
  %picked = red.reshape %column : tensor<?x1xf32> -> tensor<?xf32>
  %loss = arith.subf %log, %picked : tensor<?xf32>
  return %loss : tensor<?xf32>
}
