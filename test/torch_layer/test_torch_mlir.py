"""What torch-mlir really prints, by way of linalg, TOSA or StableHLO, gives eager PyTorch's results."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import redsched as rs

fx = pytest.importorskip("torch_mlir.fx")
OPT = Path(sysconfig.get_path("scripts"), "torch-mlir-opt")
TOSA_PASSES = "func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor),canonicalize"


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def exported(function, arguments, way="linalg-on-tensors", varying=False):
    shapes = {"arguments": tuple({0: torch.export.Dim.AUTO} for _ in arguments)} if varying else None
    text = str(fx.export_and_import(Wrapper(function), *arguments, output_type=way, dynamic_shapes=shapes))
    if way == "tosa":
        return rs.PassManager.parse(TOSA_PASSES).run(rs.parse(text))
    if way == "stablehlo":
        return from_stablehlo(text)
    return text


def from_stablehlo(text):
    command = [OPT, "--inline", "--stablehlo-legalize-to-linalg", "--canonicalize"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def trained(module):
    for parameter in module.parameters():
        parameter.data.normal_()
    return module.requires_grad_(False)


LAYER_NORM = trained(torch.nn.LayerNorm(12))
FUNCTIONS = {
    "cross_entropy": lambda x, t: functional.cross_entropy(x.flatten(1), t, label_smoothing=0.1),
    "max": lambda x, t: tuple(x.max(1)),
    "norm": lambda x, t: torch.linalg.vector_norm(x, 3, (1, 2)),
    "weights": lambda x, t: LAYER_NORM(x),
    "halves": lambda x, t: torch.cat([-x[..., 6:], x[..., :6]], -1).softmax(-1),
    "permuted": lambda x, t: x.permute(2, 0, 1)[1::2].logsumexp(0),
    "pool": lambda x, t: functional.max_pool2d(x[:, None], 3, 2, 1),
    "running": lambda x, t: x.softmax(-1).cumsum(-1),
}


def test_the_positions_of_a_poolings_maxima(device):
    def pool(x):
        return functional.max_pool2d(x, 3, 2, 1, return_indices=True)

    x = torch.randint(4, (2, 3, 9, 8)).float()  # with ties
    torch.testing.assert_close(
        rs.compile(exported(pool, (x,)))(x.to(device)), tuple(each.to(device) for each in pool(x))
    )


@pytest.mark.parametrize("way", ["linalg-on-tensors", "varying", "tosa", "stablehlo"])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.sweep("way", one_in=4)
def test_results_are_those_of_eager_pytorch(device, name, way):
    function, arguments = FUNCTIONS[name], (torch.randn(5, 4, 12), torch.tensor([3, 47, -100, 0, 9]))
    kernel = rs.compile(
        exported(function, arguments, varying=True) if way == "varying" else exported(function, arguments, way)
    )
    arguments = [each[:3] if way == "varying" else each for each in arguments]
    torch.testing.assert_close(
        kernel(*(each.to(device) for each in arguments)), function(*arguments), check_device=False
    )


def test_a_group_norms_tables_of_indices_cost_no_launch(device):
    norm, x = trained(torch.nn.GroupNorm(2, 6)), torch.randn(3, 6, 4, 5)
    kernel = rs.compile(exported(norm, [x]))
    assert len(kernel.launches) == 1
    torch.testing.assert_close(kernel(x.to(device)).cpu(), norm(x))


@pytest.mark.parametrize(
    ("name", "fusion"), [("softmax", rs.ops.softmax), ("argmax", rs.fusion(lambda x: x.argmax(-1)))]
)
def test_the_kernel_is_that_of_the_fusion(name, fusion):
    x = torch.empty(512, 32768, dtype=torch.bfloat16 if name == "softmax" else torch.float32)
    kernels = rs.compile(exported(lambda x: getattr(x, name)(-1), [x]), "sm_90a"), fusion.compile(x, target="sm_90a")
    assert len({re.sub(r"red_\w+|//.*\n", "", kernel.ptx) for kernel in kernels}) == 1


def test_the_stablehlo_of_jax():
    jax = pytest.importorskip("jax")
    function, x = jax.jit(lambda x: (jax.nn.log_softmax(x), x.argmin(-1))), torch.randn(4, 33).numpy()
    kernel = rs.compile(from_stablehlo(function.lower(x).as_text()), "sm_90a")
    assert len(kernel.launches) == 1
    for got, want in zip(kernel.simulate(x), function(x), strict=True):
        torch.testing.assert_close(got, want.__array__().copy())
