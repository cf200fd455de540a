import numpy as np
import redsched as rs


@rs.fusion
def focal(logits, target, gamma=2.0):
    logp = rs.take_along_axis(rs.ops.log_softmax(logits), target[:, None])[:, 0]
    return -((1 - rs.exp(logp)) ** gamma) * logp


logits, target = np.zeros((2, 1000), np.float32), np.array([3, 7])
losses, gradient = rs.value_and_grad(focal)(logits, target)  # one launch, which reads the logits once
(scaled,) = rs.vjp(focal, wrt="logits")(np.float32([0.5, 2]), logits, target)
