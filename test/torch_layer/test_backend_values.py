"""Where the backend's extra precision would show: roundings, comparisons, and values that are computed twice."""

import json
import math
from unittest import mock

import pytest
import torch
from quick_backend import TAKE_ALL, programs, without_inductor
from torch._inductor import config
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_helpers import assert_matches, leaf

from redsched.torch.backend.verdicts import Declined, Judge

pytestmark = pytest.mark.filterwarnings("error:redsched", "ignore:.*degrees of freedom")


def compiled_quickly(function, *args, options=None, **how):
    """The function's result through the backend, which must take some of it."""
    graphs = []
    result = torch.compile(function, backend=without_inductor(graphs, options), **how)(*args)
    assert programs(graphs[0])
    return result


@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.float16, marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("where", ["config", "options"])
def test_emulate_precision_casts_rounds_every_intermediate(device, where, dtype):
    def function(x, y):
        z = (x * y + x) * y
        return (z - z.amax(-1, keepdim=True) * 0.7) * x, ((x + 1000) - 1000).argmax(-1)

    args, setting = torch.randn(2, 4, 50, device=device).to(dtype), {"emulate_precision_casts": True}
    with config.patch(setting if where == "config" else {}):
        got = compiled_quickly(function, *args, options=setting if where == "options" else None)
    torch.testing.assert_close(got, function(*args), rtol=0, atol=0)


def test_16_bit_values_are_rounded_before_they_are_compared(device):
    def function(x, y):
        z = x * y
        tests = z.float() == z.amax(-1, keepdim=True), z >= z.float().amax(), x + 64 > 64.2, (y * 200).int()
        return [each.sum(-1) for each in tests]

    args = torch.randn(2, 4, 50, device=device).bfloat16()
    torch.testing.assert_close(compiled_quickly(function, *args), function(*args))


def test_a_saved_value_is_used_as_it_is_saved(device):
    """If the forward pass took the maximum of unrounded logits, the backward pass would get wrong probabilities."""
    function = lambda x, y: (x + y).float().logsumexp(-1)  # noqa: E731
    x, y = leaf(4, 9, device=device, dtype=torch.bfloat16), leaf(4, 9, device=device, dtype=torch.bfloat16, scale=0)
    y = (y.detach() + 3000).requires_grad_()
    (gradient,) = torch.autograd.grad(compiled_quickly(function, x, y).sum(), x)
    torch.testing.assert_close(gradient.float().sum(-1), torch.ones(4, device=device), rtol=0.02, atol=0)


def groups(x):
    return torch.arange(len(x), device=x.device) % 5


EXTREMES = {
    "amax": lambda x, y: (x * y + y).amax(-1),
    "one_product": lambda x, y: (x * y).abs().amax(-1) + (x - y).amin(-1) + x.square().amax(-1),
    "max": lambda x, y: (x.exp() / y).max(),
    "widened": lambda x, y: (x * 0.3 + y).float().amin(0),
    "infinity_norm": lambda x, y: torch.linalg.vector_norm(x * 1.7 - y, math.inf, -1),
    "distance": lambda x, y: torch.dist(x * 0.3, y, math.inf),
    "clamped": lambda x, y: (x * y).clamp(max=0.7).amax(-1),
    "transposed": lambda x, y: (x.tanh() * y).t()[1:].amax(-1),
    "after_a_norm": lambda x, y: functional.layer_norm(x + y, x.shape[-1:]).abs().amax(-1),
    "made_by_inductor": lambda x, y: (x.atan() * y.sinh()).asinh().abs().amax(-1),
    "median": lambda x, y: (x.softmax(-1) * y + y).median(),
    "scattered": lambda x, y: y.scatter_reduce(0, torch.zeros_like(x).long(), x.softmax(-1) * y + y, "amax"),
    "pooled": lambda x, y: y[:5].index_reduce(0, groups(x), x.softmax(-1) * y, "amax", include_self=False),
    "pooled_with_self": lambda x, y: (y * y)[:5].index_reduce(0, groups(x), x.softmax(-1) * y, "amin"),
    "largest_of_all": lambda x, y: (x.softmax(-1) * y).nanmedian() + (x.log_softmax(0) * y).min(),
    "twice": lambda x, y: (x.sigmoid() * y + x).amax(-1).amin() + (x * y + y).amax(0, keepdim=True).median(),
    "checkpointed": lambda x, y: checkpoint(lambda x: x.sigmoid() * y + x, x, use_reentrant=False).amax(-1),
    "all_checkpointed": lambda x, y: checkpoint(lambda x: (x.sigmoid() * y + x).amax(-1), x, use_reentrant=False),
}


@pytest.mark.slow(one_in=8)
@pytest.mark.parametrize(
    ("name", "dtype", "inductor"),
    [
        pytest.param(name, dtype, inductor, marks=[pytest.mark.slow] * inductor)
        for name in EXTREMES
        for dtype in (torch.float32, torch.bfloat16)
        for inductor in (False, True)
    ],
    ids=str,
)
def test_the_gradient_of_an_extreme_finds_it_again(device, name, dtype, inductor):
    function, args = EXTREMES[name], [leaf(16, 24, device=device, dtype=dtype) for _ in range(2)]
    compiled = torch.compile(function, backend="redsched" if inductor else without_inductor([]))
    got, want = (torch.autograd.grad(each(*args).sum(), args) for each in (compiled, function))
    assert all(each.isfinite().all() for each in got)
    if dtype == torch.float32:
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    else:  # a rounding may decide between two elements that are nearly equal
        assert ((got[0] != 0) != (want[0] != 0)).float().mean() < 0.03 and got[0].any() == want[0].any()


SEARCHED = {  # a function, the large tensors that it saves, and whether its backward pass finds the maximum again
    "one product": (lambda x: (x**2).amax(-1), 1, False),
    "elementwise": (lambda x: functional.gelu(x).amax(-1), 1, True),
    "before a checkpoint": (lambda x: checkpoint(torch.sin, (x**3).amax(-1), use_reentrant=False), 2, False),
    "a scan": (lambda x: (x**3).cumsum(0).amax(-1), 2, False),
}


@pytest.mark.parametrize("name", SEARCHED)
def test_a_maximum_and_its_operand_are_both_saved_or_both_repeated(device, name):
    (function, saved, is_repeated), graphs, x = SEARCHED[name], [], leaf(16, 24, device=device)
    assert_matches(torch.compile(function, backend=without_inductor(graphs)), function, x)
    assert sum(node.meta["val"].shape == x.shape for node in graphs[1].find_nodes(op="placeholder")) == saved
    assert ("aten.amax.default" in operators(graphs[1])) == is_repeated


def test_inductor_computes_the_operand_of_a_repeated_maximum_once(device, monkeypatch):
    monkeypatch.setattr(Judge, "approve", mock.Mock(side_effect=Declined))
    graphs, x = [], leaf(16, 24, device=device)
    backend = without_inductor(graphs, {"redsched.take": "faster"})
    torch.compile(lambda x: (x * 0.3 + 1).amax(0), backend=backend)(x).sum().backward()
    (maximum,) = graphs[1].find_nodes(op="call_function", target=torch.ops.aten.amax.default)
    assert maximum.args[0].meta["inductor_realize_to_strides"]


CASTS = {
    "product": lambda x, one: (x.bfloat16() * one).float(),
    "quotient": lambda x, one: (x.bfloat16() / one).float(),
    "and back": lambda x, one: x.bfloat16().float(),
    "and to another": lambda x, one: x.bfloat16().half().float(),
}


@pytest.mark.parametrize("name", CASTS)
def test_an_explicit_cast_is_rounded(device, name):
    function = lambda x, one: (CASTS[name](x, one) - x).abs().amax(-1)  # noqa: E731
    args = torch.randn(4, 64, device=device), torch.ones(64, device=device).bfloat16()
    torch.testing.assert_close(compiled_quickly(function, *args), function(*args), rtol=0, atol=0)


def test_a_stored_value_is_used_as_it_is_stored(device):
    def function(x, y):
        z = x + y
        return z, (z.float() - z.float().mean(-1, keepdim=True)).square().sum(-1)

    args = torch.randn(4, 64, device=device).bfloat16(), torch.full((64,), 3000, device=device).bfloat16()
    torch.testing.assert_close(compiled_quickly(function, *args), function(*args))


@pytest.mark.parametrize("step", [torch.trunc, lambda q: (q * 2).remainder(2)], ids=["trunc", "remainder"])
def test_a_quotient_is_exact_for_a_step_outside_its_region(device, step):
    x = torch.arange(1, 65, device=device).repeat(2, 1) * 41.0
    got = compiled_quickly(lambda x: step((x - x.amin(-1, keepdim=True)) / 41), x)
    assert torch.equal(got, step(torch.arange(64.0, device=device)).expand(2, 64))


def operators(graph):
    """Those of a graph, whether in its regions or not."""
    steps = [step[5] for text in programs(graph) for step in json.loads(text)["steps"]]
    return steps + [str(node.target) for node in graph.nodes]


class SecondLargest(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        second = z.sort(-1).values[:, -2:-1]
        ctx.save_for_backward(z, second)
        return second.clone()

    @staticmethod
    def backward(ctx, upstream):
        z, second = ctx.saved_tensors
        return upstream * (z >= second) * (z <= second)


DECISIONS = {
    "mask": lambda z: torch.where(z > 0.5, z, 0),
    "top two": lambda z: z * (z >= z.topk(2).values[:, -1:]),
    "floor": lambda z: z.floor() * z,
    "in a backward pass": SecondLargest.apply,
}


@pytest.mark.parametrize("name", DECISIONS)
def test_the_backward_pass_decides_nothing_anew_from_inexact_values(device, name):
    graphs, function = [], lambda x, y: DECISIONS[name]((x * y).sin()).sum(-1)
    args = leaf(4, 32, device=device), leaf(4, 32, device=device)
    assert_matches(torch.compile(function, backend=without_inductor(graphs)), function, *args)
    decisions = {"aten.gt.Scalar", "aten.ge.Tensor", "aten.floor.default"}.intersection(operators(graphs[1]))
    assert not (decisions and "aten.sin.default" in operators(graphs[1]))


def test_a_value_that_is_written_twice_and_compared_is_computed_once(device):
    """Otherwise a region would compute one copy, and Inductor the other."""
    graphs, function = [], lambda x: (x.exp().flip(-1) >= x.exp().amax(-1, keepdim=True)).int()
    got = torch.compile(function, backend=without_inductor(graphs))(torch.randn(64, 32, device=device))
    assert operators(graphs[0]).count("aten.exp.default") == 1
    assert got.sum(-1).tolist() == [1] * 64


def test_a_compared_value_that_is_made_from_nothing_is_computed_once(device):
    def function(x):
        z = (torch.arange(32, device=x.device) * 0.37).exp()
        return z.flip(0) >= torch.where(x > -9, z, 0).amax()

    graphs = []
    got = torch.compile(function, backend=without_inductor(graphs))(torch.randn(32, device=device))
    assert programs(graphs[0]) and operators(graphs[0]).count("aten.exp.default") == 1 and got.sum() == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_peaks_that_inductor_finds_equal_a_regions_values(device, dtype):
    def function(x, y):
        heat = (x.softmax(-1) * y).atan()[None]
        return heat, heat == functional.max_pool2d(heat, 7, 1, 3)

    x, y = torch.randn(2, 12, 12, device=device).to(dtype)
    heat, peaks = torch.compile(function, backend="redsched", options=TAKE_ALL)(x, y)
    assert torch.equal(peaks, heat == functional.max_pool2d(heat, 7, 1, 3))


def test_a_16_bit_mask_is_compared_with_the_number_that_filled_it(device):
    function = lambda x: ((x == -1e9).sum(-1), torch.where(x <= 0.3, x, 0).amax(-1))  # noqa: E731
    x = torch.tensor([[-1e9, 0.3, 2, -1e9]], device=device).bfloat16()
    torch.testing.assert_close(compiled_quickly(function, x), function(x))


def test_variance_with_no_degrees_of_freedom_left(device):
    compiled = torch.compile(lambda x: x.var(0, correction=4), backend=without_inductor([]), dynamic=True)
    for rows in (6, 4, 3):
        x = torch.stack([torch.arange(rows, device=device) * 1.0, torch.ones(rows, device=device)], 1)
        torch.testing.assert_close(compiled(x), x.var(0, correction=4), equal_nan=True)


def test_constant_rows_have_no_deviation(device):
    x = torch.tensor([[0.7], [123.456], [-3e5]], device=device).repeat(1, 300)
    assert not compiled_quickly(lambda x: functional.layer_norm(x, (300,), eps=1e-20), x).any()


def test_division_by_a_tiny_scalar(device):
    x, tiny = torch.tensor([[0, 1e-38], [0, 0]], device=device), torch.tensor(1e-41, device=device)
    function = lambda x, tiny: (x / tiny).sum(-1)  # noqa: E731
    torch.testing.assert_close(compiled_quickly(function, x, tiny), function(x, tiny))
