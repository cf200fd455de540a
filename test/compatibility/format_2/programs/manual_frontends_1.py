import numpy as np
import redsched as rs
import torch
from torch_mlir import fx

norm, x = torch.nn.LayerNorm(512), torch.randn(4, 512)
module = fx.export_and_import(norm, x, output_type="linalg-on-tensors", dynamic_shapes=[{0: torch.export.Dim.AUTO}])
kernel = rs.compile(str(module))  # or write str(module) to a file, for redsched-run and redsched-opt
np.testing.assert_allclose(kernel(x[:3].numpy()), norm(x[:3]).detach(), atol=1e-5)
