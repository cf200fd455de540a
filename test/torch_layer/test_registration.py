"""A program that imports only `redsched` and PyTorch still has autograd and `torch.compile` for its fusions."""

import os
import subprocess
import sys

import pytest

START = """
import sys, redsched as rs
double = rs.fusion(lambda x: x * 2)
assert "torch" not in sys.modules
import torch
x = torch.ones(4, requires_grad=True)
kernel = double.compile(rs.Spec((4,), rs.float32))
assert double(x.detach()).sum() == 8 and "redsched.torch" not in sys.modules
"""
USES = {
    "autograd": "double(x).sum().backward()\nassert 'redsched.torch.compiled_fusions' not in sys.modules",
    "a graph": "torch.compile(lambda x: double(x).sum(), backend='aot_eager', fullgraph=True)(x).backward()",
    "a graph break": "x.grad = torch.compile(lambda x: kernel(x + 1) - 2, backend='eager')(x.detach())",
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.sweep("use", one_in=3)
def test_pytorch_is_registered_without_importing_redsched_torch(use):
    code = f"{START}{use}\nassert x.grad.tolist() == [2] * 4"
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"REDSCHED_SIMULATE": "1"})
