"""The backend's rules for poolings, depthwise convolutions and `unfold`, against PyTorch on the CPU in float64."""

import json
import math
import random

import pytest
import torch
from quick_backend import programs, without_inductor
from torch.nn import functional

from redsched.torch.backend import competition
from redsched.torch.backend.encoding import EncodedRegion

WORDS = ("pool", "conv", "scatter_add")


def with_gradients(function, *operands):
    leaves = [each.detach().requires_grad_() for each in operands]
    y = function(*leaves)
    weights = torch.arange(y.numel(), device=y.device).sin().view(y.shape).to(y.dtype)
    return y, *torch.autograd.grad(y, leaves, weights)


def assert_taken_and_right(function, device, *operands, dynamic=False, **tolerances):
    torch.compiler.reset()
    graphs = []
    compiled = torch.compile(function, backend=without_inductor(graphs), dynamic=dynamic)
    got = with_gradients(compiled, *(each.to(device) for each in operands))
    want = with_gradients(function, *(each.double() for each in operands))
    tolerances = {"atol": 1e-4, "rtol": 1e-4} | tolerances
    torch.testing.assert_close([each.cpu().double() for each in got], list(want), equal_nan=True, **tolerances)
    left = [str(node.target) for graph in graphs for node in graph.nodes if node.op == "call_function"]
    assert not [each for each in left if any(word in each.replace("convert", "") for word in WORDS)]
    return graphs


def draw(seed):
    """Returns a function and its operands. The values are few, so that maxima tie."""
    choice, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    kind, rank = choice.choice(["max", "average", "convolution"]), choice.choice([1, 2, 2, 3])
    size = [choice.randint(1, (0, 7, 4, 3)[rank]) for _ in range(rank)]
    options = {"stride": [choice.randint(1, 3) for _ in size], "padding": [choice.randint(0, k // 2) for k in size]}
    dilation = [1 if kind == "average" else choice.choice([1, 1, 2, 3]) for _ in size]
    lengths = [(k - 1) * d + choice.choice([1, 2, 5, 8]) for k, d in zip(size, dilation)]
    lengths[-1] = choice.choice([lengths[-1], 24, 32])  # which vectors divide
    channels = choice.choice([2, 3, 8])
    x = torch.randint(-3, 4, (choice.choice([1, 2]), *lengths, channels), generator=generator).float().movedim(-1, 1)
    x, before = choice.choice([x, x.contiguous()]), choice.choice([lambda x: x, torch.relu, lambda x: 2 * x + 1])
    if kind == "convolution":
        options |= {"dilation": dilation, "groups": channels, "padding": [choice.randint(0, k) for k in size]}
        weight, bias = (torch.randn(shape, generator=generator) for shape in ((channels, 1, *size), (channels,)))
        convolve = getattr(functional, f"conv{rank}d")
        return lambda x, weight, bias: convolve(before(x), weight, bias, **options).tanh(), x, weight, bias
    options["ceil_mode"] = choice.random() < 0.4
    if kind == "max":
        options |= {"dilation": dilation, "padding": [p if d == 1 else 0 for p, d in zip(options["padding"], dilation)]}
    else:
        options["count_include_pad"] = choice.random() < 0.5
        options |= {"divisor_override": 5} if rank > 1 and choice.random() < 0.2 else {}
    pool = getattr(functional, f"{'max' if kind == 'max' else 'avg'}_pool{rank}d")
    return lambda x: pool(before(x), size, **options), x


@pytest.mark.sweep("number", one_in=16)
@pytest.mark.parametrize("number", range(64))
def test_generated_windows_with_their_gradients(device, first_seed, number):
    function, *operands = draw(first_seed + number)
    assert_taken_and_right(function, device, *operands)


def test_nan_and_infinities_choose_the_places_that_aten_chooses(device):
    x = torch.tensor([-math.inf, -math.inf, -math.inf, 1, math.nan, math.nan, 2, 2]).repeat(1, 2, 3, 1)
    assert_taken_and_right(lambda x: functional.max_pool2d(x, 3, 1, 1), device, x)


def test_the_indices_of_a_pooling_may_be_used(device):
    def pooled(x):
        values, indices = functional.max_pool2d(x, (6, 5), 2, 2, return_indices=True)
        small, places = functional.max_pool2d(x, 2, 1, 1, return_indices=True)
        return (values * indices).sum() + small * places

    assert_taken_and_right(pooled, device, torch.randn(1, 2, 7, 6), atol=2e-3)


def test_a_norm_and_its_pooling_are_one_region_for_any_batch(device):
    x = torch.randn(3, 2, 4, 6, 8)
    torch._dynamo.mark_dynamic(x, 0)
    function = lambda x: functional.max_pool3d(functional.instance_norm(x).relu(), 2)  # noqa: E731
    graphs = assert_taken_and_right(function, device, x)
    assert [len(programs(graph)) for graph in graphs] == [1, 1]


def test_costly_work_before_overlapping_windows_is_not_repeated(device):
    def causal(x, taps):
        return functional.silu(functional.conv1d(x.mT, taps[:, None], padding=3, groups=8)[..., :12]).mT

    graphs = assert_taken_and_right(causal, device, torch.randn(2, 12, 8), torch.randn(8, 4))
    regions = [{step[0] for step in json.loads(each)["steps"]} for graph in graphs for each in programs(graph)]
    (gradient,) = [steps for steps in regions if "convolution_backward" in steps]
    assert {"exp", "sigmoid"} & regions[0] and not {"exp", "sigmoid"} & gradient and "full" in gradient


def test_unfold_of_a_computed_value(device):
    torch.compiler.reset()
    graphs, x = [], torch.randn(3, 50, device=device)
    function = lambda x: (x * x).unfold(1, 7, 2).var(-1)  # noqa: E731
    torch.testing.assert_close(torch.compile(function, backend=without_inductor(graphs))(x), function(x))
    assert [step[0] for step in json.loads(*programs(graphs[0]))["steps"]] == ["mul", "unfold", "var"]


def saved_for_backward(graphs):
    return [node.meta["val"] for node in graphs[1].find_nodes(op="placeholder") if "tangents" not in node.name]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_relu_before_a_maximum_saves_no_mask_of_its_own_size(device, dtype):
    x = torch.randint(-4, 2, (2, 3, 8, 8)).to(dtype)
    x[0, 0, 1, 1] = math.nan
    function = lambda x: functional.max_pool2d(x.relu(), 3, 2, 1)  # noqa: E731
    graphs = assert_taken_and_right(function, device, x, atol=0.02)
    assert {each.shape[-1] for each in saved_for_backward(graphs)} == {4}


def test_a_scatter_by_a_poolings_indices_is_not_taken_for_its_gradient(device):
    def function(x):
        pooled, indices = functional.max_pool2d(x, 2, return_indices=True)
        mixed = x.new_zeros(1, x.numel()).scatter_add(1, indices.view(1, -1), pooled.exp().view(1, -1))
        return torch.where(x <= 0, 0.0, mixed.view_as(x))

    torch.compiler.reset()
    x = torch.randn(2, 8, 4, 4, generator=torch.Generator().manual_seed(0)).to(device)
    torch.testing.assert_close(torch.compile(function, backend=without_inductor([]))(x), function(x))


def test_a_relu_with_another_reader_keeps_its_mask(device):
    function = lambda x: functional.max_pool2d(y := x.relu(), 3, 1, 1) + y  # noqa: E731
    assert_taken_and_right(function, device, torch.randn(2, 3, 6, 6))


@pytest.mark.parametrize(("activation", "is_saved"), [(functional.silu, False), (functional.hardswish, True)])
def test_a_short_convolution_is_repeated_unless_it_is_compared(device, activation, is_saved):
    function = lambda x, w: activation(functional.conv1d(x.mT, w, padding=3, groups=8)[..., :16]).mT  # noqa: E731
    graphs = assert_taken_and_right(function, device, torch.randn(2, 16, 8), torch.randn(8, 1, 4))
    assert (sum(each.numel() >= 256 for each in saved_for_backward(graphs)) > 1) == is_saved


def test_a_gradient_is_expected_in_the_layout_of_its_result(device):
    graphs, x = [], torch.randn(5, 7, device=device, requires_grad=True)
    with torch._inductor.config.patch(fx_graph_cache=False, post_grad_custom_pre_pass=graphs.append):
        for _ in ("in the first graph", "and in later ones"):
            torch.compiler.reset()
            torch.compile(lambda x: x.sin().T, backend="redsched")(x).sum().backward()
            assert graphs[-1].find_nodes(op="placeholder")[-1].meta["val"].stride() == (1, 7)


OVERLAPPING = {
    "windows": lambda x: x.softmax(-1).unfold(1, 3, 1),
    "repeated": lambda x: x.sum(0, keepdim=True).expand(5, 8),
    "strided": lambda x: x.softmax(-1).as_strided((4, 4), (2, 2)),
}


@pytest.mark.parametrize("name", OVERLAPPING)
def test_a_result_that_overlaps_itself_gets_its_whole_gradient(device, name):
    torch.compiler.reset()
    function, x = OVERLAPPING[name], torch.randn(6, 8, device=device)
    compiled = torch.compile(function, backend="redsched")
    torch.testing.assert_close(with_gradients(compiled, x), with_gradients(function, x))


def test_other_convolutions_are_left(device):
    torch.compiler.reset()
    graphs, x, weight = [], torch.randn(1, 4, 9, device=device), torch.randn(4, 2, 3, device=device)
    torch.compile(lambda x, w: functional.conv1d(x, w, groups=2), backend=without_inductor(graphs))(x, weight)
    assert not programs(graphs[0])


def test_by_default_a_convolution_along_two_axes_is_left_to_cudnn(device, monkeypatch):
    torch.compiler.reset()
    graphs, x, weight = [], torch.randn(1, 4, 9, 9, device=device), torch.randn(4, 1, 3, 3, device=device)
    backend = without_inductor(graphs, {"redsched.take": "faster"})
    monkeypatch.setattr(EncodedRegion, "forecast", lambda self: pytest.fail("it was scheduled"))
    monkeypatch.setattr(competition, "inductor_microseconds", lambda *args: 1e6)
    torch.compile(lambda x, w: functional.conv2d(x, w, groups=4), backend=backend)(x, weight)
    assert not programs(graphs[0])
