import torch
import redsched.torch as rt

logits = torch.randn(4, 1000, requires_grad=True)
rt.cross_entropy(logits, torch.tensor([1, 2, -100, 4]), label_smoothing=0.1, z_loss=1e-4).backward()

norm = rt.RMSNorm(1000, weight_offset=1.0, residual_dtype=torch.float32)
y, stream = norm(logits, residual=torch.zeros(4, 1000))
