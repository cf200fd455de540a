import torch
import redsched as rs
import redsched.torch as rt

x, weight, target = torch.randn(2, 5, 16), torch.randn(100, 16, requires_grad=True), torch.randint(100, (2, 5))
rt.linear_cross_entropy(x, weight, target, label_smoothing=0.1).backward()


@rs.fusion
def weighted_surprise(logits, tokens, advantage):
    return -advantage * rs.take_along_axis(rs.ops.log_softmax(logits), tokens[:, None])[:, 0]


rt.linear_loss(weighted_surprise, x, weight, target, torch.randn(2, 5)).backward()
