"""Sizes and numbers that change from call to call of one compiled graph."""

import math
import operator

import pytest
import torch
from quick_backend import TAKE_ALL, programs, without_inductor
from torch import nn
from torch._inductor import list_mode_options
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch_helpers import assert_matches, leaf

import redsched as rs
from redsched.torch import library
from redsched.torch.backend import encoding, program, regions, rewrite, rules

pytestmark = pytest.mark.filterwarnings("error:redsched")


def reductions_left(graphs):
    return [node for graph in graphs for node in graph.nodes if regions.is_reduction(node)]


def compilations(graphs):
    return sum(program.load(text).fusion.compilations for graph in graphs for text in set(programs(graph)))


PRODUCTS = {
    "instance_norm": lambda x: functional.instance_norm(x),
    "group_norm": lambda x: functional.group_norm(x.transpose(1, 2), 3),
    "both_pairs": lambda x: x.flatten(0, 1).cumsum(0).view(x.shape).flatten(1).softmax(-1),
    "shifted": lambda x: x[:, 1:].flatten(0, 1).cumsum(0).logsumexp(-1).view(len(x), -1).sum(1),
    "halved": lambda x: x[::2].cumsum(1).flatten(0, 1).log_softmax(0),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.sweep("name", one_in=3)
def test_sizes_that_are_sums_and_products(device, name):
    graphs = []
    compiled = torch.compile(PRODUCTS[name], backend=without_inductor(graphs), dynamic=True)
    for rows in [(5, 7), (3, 4), (4, 3), (2, 2)]:
        assert_matches(compiled, PRODUCTS[name], leaf(*rows, 6, device=device), slack=20)
    assert not reductions_left(graphs)


def test_a_size_that_becomes_0_or_1_within_one_graph(device):
    function, graphs = lambda x: (x.softmax(-1).sum(0), x.mean(0)), []
    compiled = torch.compile(function, backend=without_inductor(graphs))
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        for rows in (4, 1, 0):
            torch._dynamo.mark_dynamic(x := torch.randn(rows, 5, device=device), 0)
            torch.testing.assert_close(compiled(x), function(x), equal_nan=True)
    assert len(graphs) == 1 and not reductions_left(graphs)


def test_the_rewriting_adds_no_guard(device):
    """A guard that a backward graph adds is never checked, so a gather may not rely on sizes that happen to agree."""
    function = lambda x, index: x.gather(1, index).sum()  # noqa: E731
    x, index = torch.randn(4, 9, device=device), torch.zeros(4, 2, dtype=torch.long, device=device)
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        module = make_fx(function, tracing_mode="symbolic")(x, index)
    guards = list(module.shape_env.guards)
    rewrite.take_reductions(module.graph, "all")
    module.recompile()
    assert module.shape_env.guards == guards and programs(module.graph)
    torch.testing.assert_close(module(x, index[:3]), function(x, index[:3]))


INDEXED = {
    "chosen": lambda x, tokens: x.log_softmax(-1).gather(-1, tokens[..., None]),
    "flattened": lambda x, tokens: functional.cross_entropy(x[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()),
}


@pytest.mark.parametrize("name", INDEXED)
def test_logits_and_tokens_with_unrelated_symbols_share_a_region(device, name):
    graphs, x, tokens = [], leaf(3, 5, 11, device=device), torch.randint(11, (3, 5), device=device)
    compiled = torch.compile(INDEXED[name], backend=without_inductor(graphs), dynamic=True)
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        assert_matches(compiled, INDEXED[name], x, tokens)
    assert not reductions_left(graphs) and "gather" in programs(graphs[0])[0]


def with_numbers(x, n):
    kept = torch.arange(x.shape[-1], device=x.device) < n
    return (torch.add(x * kept, x, alpha=n - 1) / math.sqrt(n * n + 1) + n).softmax(-1) * (1 / x.shape[0])


@pytest.mark.parametrize("inductor", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_int_that_changes_keeps_its_region_and_its_kernel(device, inductor):
    graphs = []
    compiled = torch.compile(with_numbers, backend="redsched" if inductor else without_inductor(graphs), dynamic=True)
    for n in (5, 9, -3, 2, 70, 6):
        x = torch.randn(3, 8, device=device)
        torch.testing.assert_close(compiled(x, n), with_numbers(x, n))
    if not inductor:
        computed = [node.target for node in graphs[0].nodes if regions.is_tensor(node) and node.op == "call_function"]
        # On a GPU, Inductor first brings the numbers that PyTorch has made into 0-d CPU tensors.
        assert computed[0 if device == "cpu" else -2 :] == [program.fused, operator.getitem]
        assert len(graphs) == 1 and compilations(graphs) <= 2  # one checked the region when the graph was compiled


@pytest.mark.parametrize("lengths", [12, pytest.param(48, marks=pytest.mark.slow)])
def test_a_shifted_loss_does_not_compile_for_each_length(device, lengths):
    def loss(logits, tokens):
        return functional.cross_entropy(logits[:, :-1].reshape(-1, 37), tokens[:, 1:].reshape(-1))

    graphs = []
    compiled = torch.compile(loss, backend=without_inductor(graphs), dynamic=True)
    for length in range(20, 20 + lengths):
        assert_matches(
            compiled, loss, leaf(2, length, 37, device=device), torch.randint(37, (2, length), device=device)
        )
    assert len(graphs) == 2 and not reductions_left(graphs) and compilations(graphs) <= 10


def test_a_region_that_needs_a_varying_size_to_be_fixed_is_left(device, monkeypatch):
    monkeypatch.setitem(rules.RULES, "exp", lambda result, x: rs.exp(x) + 0 * len(x))
    function, graphs = lambda x: (x.exp() - 0.125).sum(-1), []
    torch._dynamo.mark_dynamic(x := torch.randn(4, 5, device=device), 0)
    torch.testing.assert_close(torch.compile(function, backend=without_inductor(graphs))(x), function(x))
    assert reductions_left(graphs)


def test_pytorch_runs_a_call_for_which_no_kernel_compiles(device, monkeypatch):
    def refuse(*args, **kwargs):
        raise rs.CompileError("too many registers")

    function, graphs = lambda x: x.softmax(0), []
    compiled, x = torch.compile(function, backend=without_inductor(graphs)), torch.randn(4, 5, device=device)
    compiled(x)
    monkeypatch.setattr(program.load(*programs(graphs[0])).fixed, "run", refuse)
    with pytest.warns(UserWarning, match="no kernel for .* too many registers"):
        torch.testing.assert_close(compiled(x), function(x))


def test_a_gpu_region_is_never_given_a_cpu_tensor(monkeypatch):
    """A CUDA graph would replay the value that it had when the graph was recorded."""
    monkeypatch.setattr(library, "runs_on", lambda device: device.type == "cuda")
    monkeypatch.setattr(encoding, "default_target", lambda ordinal: rs.Target.named("sm_90a"))
    with FakeTensorMode():
        args = torch.empty(4, 5, device="cuda"), torch.empty(()), torch.empty((), dtype=torch.int64)
        graph = make_fx(lambda x, scale, shift: (x / scale + shift).sum(-1))(*args).graph
    rewrite.take_reductions(graph, "all")
    (call,) = graph.find_nodes(op="call_function", target=program.fused)
    assert [regions.value_of(node).device.type for node in call.args[1]] == ["cuda"] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize(
    "kind",
    [lambda n: n / 4, lambda n: torch.tensor(n / 4), torch.tensor, int],
    ids=["float", "float_tensor", "int_tensor", "int"],
)
def test_a_number_that_changes_reaches_the_gpu(kind, mode):
    torch.compiler.reset()
    layer = nn.Linear(64, 300).cuda()
    function = lambda x, number: (layer(x) * number).logsumexp(-1).mean()  # noqa: E731
    options = TAKE_ALL | list_mode_options(mode)
    compiled = torch.compile(function, backend="redsched", options=options)
    # With CUDA graphs, Inductor saves its GPU copy of a 0-d CPU tensor for a backward pass that expects the CPU's.
    trains = mode == "default" or not torch.is_tensor(kind(1))
    layer.requires_grad_(trains)
    for step in (2, 3, 4, 5, 3, 3, 3, 6, 7):
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.randn(16, 64, device="cuda")
        got, want = (each(x, kind(step)) for each in (compiled, function))
        if trains:
            got, want = ((y, *torch.autograd.grad(y, layer.weight)) for y in (got, want))
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
