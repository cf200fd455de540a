"""Selection and scans from PyTorch: gradients, the backend, and a decoding step in a CUDA graph."""

import pytest
import torch
from quick_backend import programs, without_inductor

import redsched as rs
from redsched.bench import graph_formulas

DERIVED = {
    "cumsum": (lambda x: rs.cumsum(x, 0, True), lambda x: x.flip(0).cumsum(0).flip(0)),
    "cumprod": (lambda x: rs.cumprod(x, -1), lambda x: x.cumprod(-1)),
    "cummax": (lambda x: rs.cummax(x, -1), lambda x: x.cummax(-1).values),
    "cummin": (lambda x: rs.cummin(x, -1, True), lambda x: x.flip(-1).cummin(-1).values.flip(-1)),
    "logcumsumexp": (lambda x: rs.logcumsumexp(x, -1), lambda x: x.logcumsumexp(-1)),
    "topk": (lambda x: rs.topk(x, 3)[0], lambda x: x.sort(stable=True, descending=True).values[:, :3]),
    "long topk": (lambda x: rs.topk(x, 20)[0], lambda x: x.sort(stable=True, descending=True).values[:, :20]),
    "cutoff": (lambda x: rs.cutoff(x, 1), lambda x: x.amax(-1)),
    "materialize": (lambda x: rs.materialize(x * x) * x, lambda x: x**3),
    "route": (
        lambda x: rs.ops.route(x + rs.arange(40) / 999, 4)[0].astype(x.dtype),
        lambda x: (x + torch.arange(40, device=x.device) / 999).topk(4).values.softmax(-1),
    ),
}


@pytest.mark.parametrize("name", DERIVED)
@pytest.mark.sweep("name", one_in=5)
def test_gradients_with_ties_and_zeros(device, name):
    torch.manual_seed(0)
    x = (torch.randn(5, 40, dtype=torch.float64, device=device) * 4).round().div(4).requires_grad_()
    got, want = rs.fusion(DERIVED[name][0])(x), DERIVED[name][1](x)
    upstream = torch.randn_like(want)
    gradients = [torch.autograd.grad(each, x, upstream) for each in (got, want)]
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-6)


def test_an_own_combiner_has_no_gradient(device):
    total = rs.fusion(lambda x: rs.scan(lambda a, b: (a[0] + b[0],), (x,), (0.0,))[0])
    with pytest.raises(rs.Error, match=r"test_decoding\.py:\d+.*has no gradient"):
        total(torch.ones(2, 8, device=device, requires_grad=True)).sum().backward()


@pytest.mark.parametrize(
    "function",
    [graph_formulas.moe_route, graph_formulas.top_k_mask, lambda x: x.softmax(-1).cumsum(-1)],
    ids=["router", "top-k mask", "softmax, cumsum"],
)
def test_the_backend_takes_the_work_around_them(device, function):
    graphs = []
    compiled = torch.compile(function, backend=without_inductor(graphs))
    for rows in (3, 5):
        x = torch.randn(rows, 1100, device=device)
        torch.testing.assert_close(compiled(x), function(x))
    assert [len(programs(graph)) for graph in graphs] == [1, 1]


@pytest.mark.slow
def test_scans_through_the_backend_at_changing_sizes(device):
    def function(x):
        return x.cumsum(-1) * x.logcumsumexp(0) + x.cummax(-1).values + x.sigmoid().cumprod(1)

    compiled = torch.compile(function, backend=without_inductor([]), dynamic=True)
    for shape in [(3, 5), (4, 70), (1, 9), (6, 1), (0, 4), (2, 2)]:
        x = torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        got, want = compiled(x), function(x)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in (got, want)))


@pytest.mark.gpu
def test_a_captured_step_draws_anew_on_each_replay():
    logits, offset = torch.randn(4, 50257, device="cuda"), torch.zeros(4, dtype=torch.int64, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tokens = rs.ops.sample(logits, 7, offset, p=0.9)
        offset += 1
    drawn = []
    for step in range(3):
        graph.replay()
        drawn.append(tuple(tokens.tolist()))
        assert torch.equal(tokens, rs.ops.sample(logits, 7, torch.full_like(offset, step), p=0.9))
    assert len(set(drawn)) == 3
