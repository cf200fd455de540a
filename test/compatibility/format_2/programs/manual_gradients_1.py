import torch
import redsched as rs


@rs.fusion
def gated_norm(x, z, weight, eps=1e-6):
    h = x * z * rs.sigmoid(z)
    return h * rs.rsqrt((h * h).mean(-1, keepdims=True) + eps) * weight


x, z, weight = torch.randn(4, 64, requires_grad=True), torch.randn(4, 64), torch.ones(64, requires_grad=True)
gated_norm(x, z, weight).sum().backward()
