"""What the backend's regions hold, which of them it takes, and how compiled code calls them."""

import contextlib
import cProfile
import json
import logging
import pstats
import re
from unittest import mock

import pytest
import torch
from quick_backend import TAKE_ALL, programs, without_inductor
from torch import nn
from torch._inductor.utils import run_and_get_code
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_helpers import assert_matches, leaf

import redsched as rs
from redsched.bench import graph_formulas as formulas
from redsched.torch.backend import call_sites, inductor_settings, nodes, program, rewrite


def work_left(graph):
    """The nodes that Inductor would have to compute."""
    calls = [node for node in graph.nodes if node.op == "call_function" and node.target is not program.fused]
    return [node for node in calls if not nodes.is_view(node) and nodes.name_of(node) != "getitem"]


def rules(text):
    return [step[0] for step in json.loads(text)["steps"]]


def overwritten(x, w):
    y = x.softmax(-1).clone()
    y[..., 2:5], y[:, 1] = w[:3], y[:, 0] * 2
    return y - y.mean(-1, keepdim=True)


STRUCTURED = {
    "rope": lambda x, w: formulas.qk_norm_rope(x, w, x[:, 0].detach(), x[:, 1].detach()),
    "uneven split": lambda x, w: torch.cat((x * w).softmax(-1).split([3, 12, 1], -1)[::-1], -1),
    "permuted": lambda x, w: (x * w).permute(2, 0, 1).logsumexp(0),
    "selected": lambda x, w: (x * w)[:, -1].softmax(-1) + (x + w)[:, 0],
    "padded": lambda x, w: functional.pad(x * w, (2, 1, 0, 1), value=0.5).softmax(-1),
    "overwritten": overwritten,
}


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("name", STRUCTURED)
def test_slices_joins_and_permutations_give_eagers_results(device, name):
    graphs, function = [], STRUCTURED[name]
    args = leaf(3, 5, 16, device=device), leaf(16, device=device)
    assert_matches(torch.compile(function, backend=without_inductor(graphs)), function, *args)
    assert programs(graphs[0]) and not any(nodes.is_reduction(node) for graph in graphs for node in graph.nodes)


@pytest.mark.parametrize("name", ["qk_norm_rope", "add_norm_fp8", "silu_mul_fp8_blocks", "int8_rows"])
def test_a_norm_and_what_follows_it_are_one_region(device, name):
    x, w = torch.randn(2, 4, 3, 256, device=device), torch.randn(256, device=device)
    args = {"qk_norm_rope": (x[0], w, x[1, :, 0], x[1, :, 1]), "add_norm_fp8": (*x, w)}.get(name, (x[0],))
    graphs, function = [], getattr(formulas, name)
    got, want = torch.compile(function, backend=without_inductor(graphs))(*args), function(*args)
    assert len(programs(graphs[0])) == 1 and not work_left(graphs[0])
    for mine, theirs in zip(got, want):  # a value on the border between two codes may get either
        assert (
            mine.dtype == theirs.dtype and torch.isclose(mine.float(), theirs.float(), atol=1e-5).float().mean() > 0.999
        )


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_casts_to_fp8_overflow_as_in_eager(device, dtype):
    most = torch.finfo(dtype).max
    x = torch.tensor([[1, 0, 0.3, most, -most * 1.03, 464, 465, 61439, -61440, 1e9, -torch.inf]], device=device)
    function = lambda x: (x * x[:, :2].sum(-1, keepdim=True).clamp(max=x.clamp(0, 1).amax())).to(dtype)  # noqa: E731
    graphs = []
    got = torch.compile(function, backend=without_inductor(graphs))(x)
    assert not work_left(graphs[0])
    torch.testing.assert_close(got.float(), function(x).float(), rtol=0, atol=0, equal_nan=True)


def test_channels_last_images_stay_so_between_convolutions(device):
    class Norm(nn.Module):
        def forward(self, x):
            dense = x.contiguous()
            return dense - dense.mean((2, 3), keepdim=True)

    model = nn.Sequential(nn.Conv2d(8, 8, 1), Norm(), nn.SiLU(), nn.Conv2d(8, 8, 1))
    model, graphs = model.to(device, memory_format=torch.channels_last), []
    x = torch.randn(2, 8, 4, 4, device=device).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        torch.testing.assert_close(
            torch.compile(model, backend=without_inductor(graphs))(x), model(x), atol=1e-2, rtol=0
        )
    (text,) = programs(graphs[0])
    assert [order for _, order in json.loads(text)["outputs"]] == [[0, 2, 3, 1]]
    assert rules(text)[0] == "add"  # the first convolution's bias


def test_reductions_that_meet_only_in_their_totals_are_separate_regions(device):
    graphs, function = [], lambda x, y: torch.cat([x.sum(0), (y * y).sum(0)]).sum()
    args = torch.randn(2, 40, 8, device=device)
    torch.testing.assert_close(torch.compile(function, backend=without_inductor(graphs))(*args), function(*args))
    assert len(programs(graphs[0])) == 2


def dropped(x):
    return functional.dropout(x, 0.25) / x.detach().mean(-1, keepdim=True)


@pytest.mark.parametrize("function", [dropped, lambda x: functional.dropout(x, 0.25)], ids=["in a norm", "alone"])
def test_dropout_follows_the_seed_and_has_one_mask(device, function):
    graphs, x = [], torch.ones(64, 256, device=device, requires_grad=True)
    compiled, results = torch.compile(function, backend=without_inductor(graphs)), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(compiled(x))
    assert "inductor_random" in rules(*programs(graphs[0]))
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])
    assert abs((results[0] == 0).float().mean() - 0.25) < 0.015
    torch.testing.assert_close(torch.autograd.grad(results[0].sum(), x)[0], results[0].detach())


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("where", ["inside", "outside", "outside and reentrant"])
def test_dropout_has_the_same_mask_under_checkpointing(device, where):
    backend = without_inductor([], {"redsched.take": "faster"})
    if where == "inside":
        function = torch.compile(
            lambda x: checkpoint(lambda x: dropped(x) * x, x, use_reentrant=False), backend=backend
        )
    else:
        compiled = torch.compile(lambda x: dropped(x) * x, backend=backend)
        function = lambda x: checkpoint(compiled, x, use_reentrant=where != "outside")  # noqa: E731
    x = torch.ones(8, 64, device=device, requires_grad=True)
    (y := function(x)).sum().backward()
    assert 0 < (y == 0).sum() < y.numel()
    torch.testing.assert_close(x.grad, 2 * y.detach())


@pytest.mark.gpu
def test_dropout_differs_on_each_replay_of_a_cuda_graph():
    torch.compiler.reset()
    compiled, x = torch.compile(dropped, backend="redsched", mode="reduce-overhead"), torch.ones(64, 256).cuda()
    assert len({compiled(x).cpu().numpy().tobytes() for _ in range(6)}) == 6


def decide(function, *shapes):
    """The regions that the estimates take, for bfloat16 tensors that are never made."""
    with FakeTensorMode():
        graph = make_fx(function)(*(torch.empty(shape, dtype=torch.bfloat16) for shape in shapes)).graph
    rewrite.take_reductions(graph, "faster")
    return programs(graph)


def test_a_region_is_taken_only_if_it_is_expected_to_win(monkeypatch, caplog):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    caplog.set_level(logging.INFO, "redsched.torch.backend")
    both = lambda x: (x.amax(0), x.amax(1))  # noqa: E731
    assert len(decide(both, (8192, 4096))) == 1
    assert "us by the estimate, against" in caplog.messages[0]
    caplog.clear()
    assert not decide(lambda x: (x.amax(1),), (4, 8))
    assert caplog.messages[0].startswith("left to Inductor: amax of bfloat16[4, 8], because it is too short to gain")


@pytest.mark.filterwarnings("error::FutureWarning:redsched")
def test_the_first_calls_sizes_decide_for_sizes_that_vary(monkeypatch):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    both = lambda x: ((y := x[1:].flatten(0, 1)).amax(0), y.amax(1))  # noqa: E731
    x = torch.empty(9, 1024, 4096, dtype=torch.bfloat16)
    graph = make_fx(both, tracing_mode="symbolic")(x).graph
    rewrite.take_reductions(graph, "faster")
    assert json.loads(*programs(graph))["atoms"] > 0


def test_the_option_that_says_what_to_take():
    assert "post_grad_custom_pre_pass" not in inductor_settings(options={"redsched.take": "none"})
    keys = {
        inductor_settings(options={"redsched.take": take})["post_grad_custom_pre_pass"].uuid()
        for take in ("all", "faster")
    }
    assert len(keys) == 2
    with pytest.raises(rs.ArgumentError, match="must be 'faster', 'all' or 'none', not 'some'"):
        inductor_settings(options={"redsched.take": "some"})
    with pytest.raises(rs.ArgumentError, match=r"no option 'redsched\.takes'"):
        inductor_settings(options={"redsched.takes": "all"})


def test_inductor_keeps_its_pattern_for_attention(device):
    def attention(q, k, v):
        return torch.matmul(q, k.transpose(-2, -1)).div(4.0).softmax(dim=-1).matmul(v)

    dtype = torch.float32 if device == "cpu" else torch.float16  # on a GPU, the pattern takes float32 only with TF32
    graphs, args = [], torch.randn(3, 2, 4, 8, 16, device=device, dtype=dtype)
    got = torch.compile(attention, backend=without_inductor(graphs))(*args)
    torch.testing.assert_close(got, attention(*args), atol=1e-2, rtol=0)
    assert any("scaled_dot_product" in str(node.target) for node in graphs[0].nodes)


def test_results_take_the_memory_of_inputs_that_end_at_a_region(device):
    def function(x, w):
        y = functional.layer_norm(x @ w, w.shape[1:])
        kept = y @ w
        return kept.softmax(-1) @ w + kept.sort(0).values

    args = leaf(6, 32, device=device, dtype=torch.float64), leaf(32, 32, device=device, dtype=torch.float64, scale=0.2)
    compiled = torch.compile(function, backend="redsched", options=TAKE_ALL | {"fx_graph_cache": False})
    with torch._functorch.config.patch(enable_autograd_cache=False):
        _, code = run_and_get_code(lambda: assert_matches(compiled, function, *args, slack=100))
    spare = set(re.findall(r"dead=\((.*?)\), saved=\((.*?)\)", "".join(code)))
    assert ("", "") in spare and any(dead for dead, _ in spare)


def test_a_backward_pass_takes_the_memory_of_a_saved_tensor(device):
    function = lambda x, w: functional.layer_norm(x @ w, (8,))  # noqa: E731
    x, w = leaf(13, 8, device=device), leaf(8, 8, device=device)  # a size for which no other test has left a call site
    compiled, answers = torch.compile(function, backend="redsched", options=TAKE_ALL), []
    is_alone = call_sites._is_alone
    with mock.patch.object(call_sites, "_is_alone", lambda tensor: answers.append(is_alone(tensor)) or answers[-1]):
        assert_matches(compiled, function, x, w, slack=10)
    assert any(answers)


@pytest.mark.parametrize("is_returned", [False, True])
def test_odd_rows_are_padded_for_a_product_unless_the_caller_sees_them(device, is_returned):
    def function(x, w):
        p = x.softmax(-1)
        rows = p.flatten(0, 1)
        return rows @ w, rows.t() @ w[:6], p if is_returned else x

    args = torch.randn(2, 3, 1027, device=device), torch.randn(1027, 4, device=device)
    compiled = torch.compile(function, backend="redsched", options=TAKE_ALL | {"fx_graph_cache": False})
    with torch._functorch.config.patch(enable_autograd_cache=False):
        got, (code,) = run_and_get_code(compiled, *args)
    torch.testing.assert_close(got, function(*args), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(compiled(*args), got)
    products = [line for line in code.splitlines() if "extern_kernels.mm(" in line]
    assert len(products) == 2
    assert any("1056" in line for line in products) != is_returned  # on a GPU, Inductor may pad one for itself
    assert got[2].is_contiguous()


@pytest.mark.gpu
def test_a_convolutions_bias_and_its_gradient_join_the_norm_after_it():
    torch.compiler.reset()
    model, graphs = nn.Sequential(nn.Conv2d(8, 16, 3), nn.GroupNorm(4, 16)).cuda(), []
    x, upstream = torch.randn(4, 8, 10, 10, device="cuda"), torch.randn(4, 16, 8, 8, device="cuda")
    got, want = (
        torch.autograd.grad(each(x), list(model.parameters()), upstream)
        for each in (torch.compile(model, backend=without_inductor(graphs)), model)
    )
    torch.testing.assert_close(got, want, atol=0.1, rtol=1e-2)
    (forward,) = graphs[0].find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    (backward,) = graphs[1].find_nodes(op="call_function", target=torch.ops.aten.convolution_backward.default)
    assert forward.args[2] is None and not backward.args[-1][2] and not any(map(nodes.is_reduction, graphs[1].nodes))


def test_a_region_updates_running_statistics_itself(device):
    ours, theirs = (torch.nn.BatchNorm2d(8, device=device) for _ in range(2))
    compiled = torch.compile(ours, backend="redsched", options=TAKE_ALL | {"fx_graph_cache": False})
    batches = torch.randn(3, 4, 8, 5, 5, device=device) * 3 + 1
    with torch._functorch.config.patch(enable_autograd_cache=False):
        got, (code, *_) = run_and_get_code(lambda: [compiled(x) for x in batches])
    torch.testing.assert_close(got, [theirs(x) for x in batches])
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert re.search(r"updates=\{\d+: \d+, \d+: \d+\}", code)


def test_a_call_site_follows_the_alignment_and_the_stream_of_each_call(device):
    def function(x):
        return x[1:, 3:].softmax(-1), x[2:].view(-1, 4, 16).logsumexp(-1)

    compiled = torch.compile(function, backend="redsched", options=TAKE_ALL, dynamic=False)
    memory = torch.randn(4 + 9 * 64, device=device)
    for start, stream in [(0, None), (0, None), (1, None), (4, torch.Stream(device)), (0, None), (1, None)]:
        x = memory[start : start + 9 * 64].view(9, 64)
        with stream if stream and device != "cpu" else contextlib.nullcontext():
            torch.testing.assert_close(compiled(x), function(x))


def stacked_norms(x, w, layers):
    saved = []
    for _ in range(layers):
        saved.append(x.square().mean(-1, keepdim=True))
        x = x + (x * saved[-1].rsqrt()) @ w
    return x, *saved


def summed_losses(x, w, layers):
    """Every reduction is next to every other, through the total."""
    return sum((x := x @ w).square().mean() for _ in range(layers))


@pytest.mark.parametrize(("model", "growth"), [(stacked_norms, 11), (summed_losses, 16)])
def test_the_work_for_a_region_does_not_grow_with_the_graph(monkeypatch, model, growth):
    def calls_made(layers):
        with FakeTensorMode():
            graph = make_fx(lambda x, w: [model(x, w, layers)])(torch.empty(8, 16), torch.empty(16, 16)).graph
        profile = cProfile.Profile()
        profile.runcall(rewrite.take_reductions, graph, "all")
        graph.lint()
        assert len(programs(graph)) == layers
        return pstats.Stats(profile).total_calls

    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    calls_made(4)  # compiles the kernels
    assert calls_made(100) < growth * calls_made(10)
