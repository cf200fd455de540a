"""The backend's rules for operations that take indices, and its choice of which to take."""

import json

import pytest
import torch
from quick_backend import programs, without_inductor
from torch.nn import functional

import redsched as rs
from redsched.torch.backend import program

OFFSETS = [0, 3, 3, 140, 200]


def spread(index, like):
    return index[:, None].expand_as(like)


def edge_softmax(x, w, i, o):
    peaks = x.new_zeros(9, 4).scatter_reduce(0, spread(i, x), x.detach(), "amax", include_self=False)
    terms = (x - peaks[i]).exp()
    return terms / x.new_zeros(9, 4).index_add(0, i, terms)[i]


CASES = {
    "index": lambda x, w, i, o: (w[i - 3] * x).sum(1),
    "two indices": lambda x, w, i, o: w[i.view(20, 10), i[:10] % 4].softmax(-1),
    "index_select": lambda x, w, i, o: x.index_select(1, i % 4).amax(0),
    "embedding": lambda x, w, i, o: functional.layer_norm(functional.embedding(i.view(8, 25), w, 1), (4,)),
    "index_add": lambda x, w, i, o: w.index_add(0, i, x, alpha=2),
    "index_put": lambda x, w, i, o: w.index_put((i - 2, i % 4), x[:, 0], accumulate=True),
    "index_copy": lambda x, w, i, o: w.index_copy(0, o[2:] % 9, x[:3]),
    "scatter": lambda x, w, i, o: x.scatter(1, torch.stack([i % 2, i % 2 + 2], 1), 5.0),
    "scatter_add": lambda x, w, i, o: w.scatter_add(0, (spread(i, x) + torch.arange(4, device=x.device)) % 9, x),
    "scatter_reduce mean": lambda x, w, i, o: w.scatter_reduce(0, spread(i, x), x, "mean"),
    "scatter_reduce amin": lambda x, w, i, o: w.scatter_reduce(0, spread(i, x), x, "amin", include_self=False),
    "index_reduce": lambda x, w, i, o: w.index_reduce(0, i, 1 + x / 50, "prod"),
    "segment_reduce": lambda x, w, i, o: torch.segment_reduce(x, "sum", offsets=o),
    "segment_reduce by lengths": lambda x, w, i, o: torch.segment_reduce(
        x.detach(), "max", lengths=o.diff(), initial=1
    ),
    "embedding_bag": lambda x, w, i, o: functional.embedding_bag(i, w, o[:-1], mode="mean"),
    "maxima of bags": lambda x, w, i, o: functional.embedding_bag(i, w, o[:-1], mode="max"),
    "tied bags": lambda x, w, i, o: functional.embedding_bag(i.view(8, -1), w + (w.round() - w).detach(), mode="max"),
    "weighted bags": lambda x, w, i, o: functional.embedding_bag(
        i, w, o, mode="sum", per_sample_weights=x[:, 0], include_last_offset=True
    ),
    "histc": lambda x, w, i, o: torch.histc(x.detach(), 7, -1, 2),
    "a softmax over edges": edge_softmax,
    "totals by negative indices": lambda x, w, i, o: w.index_put(
        (i - 4,), (x - w.index_put((i - 4,), x, accumulate=True)[i - 4] / 20).square(), accumulate=True
    ),
}


def operands(device, count=200):
    torch.manual_seed(0)
    x, w = (torch.randn(rows, 4, device=device, requires_grad=True) for rows in (count, 9))
    return x, w, torch.randint(8, (count,), device=device), torch.tensor([*OFFSETS[:-1], count], device=device)


def with_gradients(function, x, w, *indices):
    y = function(x, w, *indices)
    weights = torch.arange(y.numel(), device=y.device).sin().view(y.shape)
    return y, torch.autograd.grad(y, (x, w), weights, allow_unused=True) if y.requires_grad else ()


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep("name", "dynamic", one_in=14)
def test_each_operation_with_its_gradient(device, name, dynamic):
    torch.compiler.reset()
    graphs, function = [], CASES[name]
    compiled = torch.compile(function, backend=without_inductor(graphs), dynamic=dynamic)
    got, want = (with_gradients(each, *operands(device)) for each in (compiled, function))
    torch.testing.assert_close(got, want, atol=2e-4, rtol=2e-4)
    left = [str(node.target) for node in graphs[0].nodes if node.op == "call_function"]
    assert not [each for each in left if any(word in each for word in ("index", "scatter", "segment", "embed", "hist"))]
    assert not [node for node in graphs[-1].nodes if "bag" in str(node.target)]


@pytest.mark.sweep("how", one_in=2)
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("how", ["sum", "amax"])
def test_narrow_rows_take_atomics_only_where_that_is_allowed(device, how, is_sorted, request):
    def function(x, index):
        return x.new_zeros(5000, 4).scatter_reduce(0, spread(index, x), x, how, include_self=False)

    x, index = torch.randn(900, 4, device=device), torch.randint(5000, (900,), device=device) // 8
    x[0, 0], index = torch.nan, index.sort().values if is_sorted else index
    want = function(x.cpu(), index.cpu())
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    for is_deterministic in (False, True):
        torch.compiler.reset()
        torch.use_deterministic_algorithms(is_deterministic)
        got = torch.compile(function, backend=without_inductor(graphs := []))(x, index)
        torch.testing.assert_close(got.cpu(), want, equal_nan=True)
        (text,) = programs(graphs[0])
        specs = [
            rs.Spec([size for (size,) in shape], dtype)
            for shape, dtype in zip(json.loads(text)["inputs"], types(graphs[0]))
        ]
        ptx = program.load(text).fixed.kernel(specs, rs.Target.named("sm_90a")).ptx
        assert ("global.add.f32" in ptx or "global.max.s32" in ptx) != is_deterministic


def types(graph):
    (call,) = (node for node in graph.nodes if node.target is program.fused)
    return [each.meta["val"].dtype for each in call.args[1]]


@pytest.mark.sweep("name", one_in=3)
@pytest.mark.parametrize("name", ["index", "embedding", "index_add", "scatter_reduce mean", "embedding_bag"])
def test_an_index_out_of_range_is_an_error(monkeypatch, name):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    torch.compiler.reset()
    x, w, index, offsets = operands("cpu")
    index[7] = 12
    with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
        torch.compile(CASES[name], backend=without_inductor([]))(x, w, index, offsets)


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize(
    ("function", "rows", "count"),
    [
        (lambda cache, i, x: torch.zeros_like(cache).index_add(0, i, x), 2**15, 1),
        (lambda cache, i, x: torch.zeros_like(cache).index_add(0, i, x), 200, 0),
        (lambda cache, i, x: cache.index_add_(0, i, x), 2**15, 0),
        (lambda cache, i, x: cache.index_put((i,), x), 2**15, 0),
    ],
    ids=["a large sum", "a small one", "in place", "a plain store"],
)
def test_only_what_gains_is_taken(monkeypatch, function, rows, count):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    monkeypatch.setattr(program.RegionProgram, "run", lambda self, *args: self._run_in_pytorch(*args[:4]))
    torch.compiler.reset()
    args = (
        torch.zeros(4096, 1024, dtype=torch.bfloat16),
        torch.randint(4096, (rows,)),
        torch.ones(rows, 1024).bfloat16(),
    )
    torch.compile(function, backend=without_inductor(graphs := [], {"redsched.take": "faster"}))(*args)
    assert len(programs(graphs[0])) == count
