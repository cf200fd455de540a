"""A fusion is an operator like any other: exported, cached, batched, differentiated, and given `out=` in a graph."""

import io

import pytest
import torch
from test_fusion_gradients import gated_norm, inputs, plain_gated_norm, step
from torch import func, nn
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache
from torch_helpers import leaf

import redsched as rs
from redsched.driver import batching

F64 = torch.float64


class Model(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = nn.Parameter(weight)

    @rs.fusion
    def frozen_scale(self, x):
        return x * rs.stop_gradient(x.max(-1, keepdims=True)), x.argmax(-1)

    def forward(self, x, z):
        y, best = self.frozen_scale(gated_norm(x + 1, z, self.weight, eps=0.1))
        return y + best[:, None]


@pytest.mark.parametrize("is_strict", [False, True])
def test_export_keeps_gradients_and_open_sizes(device, is_strict):
    x, z, weight = (each.detach() for each in inputs(device))
    model, rows = Model(weight), torch.export.Dim("rows", min=2)
    with torch.no_grad():
        program = torch.export.export(model, (x, z), dynamic_shapes=({0: rows}, {0: rows}), strict=is_strict)
    torch.export.save(program, saved := io.BytesIO())
    loaded, (x, z, _) = torch.export.load(io.BytesIO(saved.getvalue())).module(), inputs(device, 9)
    torch.testing.assert_close(step(loaded, x, z), step(Model(weight), x, z))
    torch.testing.assert_close(program.run_decompositions().module()(x.detach(), z.detach()), loaded(x, z))


@pytest.mark.slow
def test_the_cache_serves_the_same_ir_and_no_other(device):
    x, hits = leaf(4, 8, device=device), []
    with fresh_cache():
        for power in (2, 2, 3):
            torch.compiler.reset()
            counters.clear()
            fusion = rs.fusion(lambda x, power=power: (x**power).sum(-1))
            torch.testing.assert_close(step(torch.compile(fusion), x), step(lambda x, n=power: (x**n).sum(-1), x))
            hits.append(counters["aot_autograd"]["autograd_cache_hit"])
    assert hits == [0, 1, 0]


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_out_is_no_graph_break(device, backend):
    centre = rs.fusion(lambda x: (x - x.mean(-1, keepdims=True), x.max(-1)))

    def both(x, wide):
        before = x * 1
        same, peak = centre(x, out=(x, None))
        centre(before, out=[wide[:, 8:], peak])
        return same + before, peak

    compiled = torch.compile(both, backend=backend, fullgraph=True)
    got, want = ([torch.arange(4.0 * n, device=device).view(4, n) ** 2 for n in (8, 16)] for _ in range(2))
    torch.testing.assert_close((compiled(*got), got), (both(*want), want))


def test_mistakes_in_a_graph_are_named(device):
    x = torch.ones(4, 8, device=device)
    for message, call in {
        "cannot record": lambda x: rs.ops.softmax(x.clone().requires_grad_(), out=x),
        r"\[2, 8\]": lambda x: rs.ops.softmax(x, out=x[:2]),
    }.items():
        with pytest.raises(rs.ArgumentError, match=rf"test_fusion_operator\.py:\d+: .*{message}"):
            torch.compile(call, backend="eager")(x)
    with pytest.raises(Exception, match=r"out= needs torch.float32\[4, 8\]"):
        torch.compile(lambda x: rs.ops.softmax(x, out=x[:2]), backend="eager", fullgraph=True)(x)


# Each takes x [3, 8], w [8] and an index [3].
BATCHED = {
    "a norm": lambda x, w, i: rs.ops.layer_norm(x, w, w)[0] / x.shape[0],
    "a loss": lambda x, w, i: rs.ops.cross_entropy(x * w, i, label_smoothing=0.1).sum(),
    "moves": lambda x, w, i: rs.concatenate([rs.transpose(x)[::2].reshape(-1), rs.take(w, i), x[1, ::-1]]),
    "a scan and a top-k": lambda x, w, i: rs.topk(rs.cumsum(x * w, -1), 2)[0] + x.argmax(),
    "random numbers": lambda x, w, i: x * w * rs.random_uniform(x.shape, 5, i) + rs.random_uniform(x.shape, 3),
    "a choice": lambda x, w, i: rs.when(x.sum() > 0, x * w, x + rs.arange(8)),
    "groups": lambda x, w, i: rs.sum(x * w, 0, by=rs.groups(i, 8)) + rs.zeros_like(w).at[i].add(x[:, 0]),
    "a gradient": lambda x, w, i: rs.vjp(lambda x, w: rs.ops.softmax(x * w), "w")(x, x, w)[0],
}


def examples(device):
    return (
        leaf(3, 4, 8, device=device, dtype=F64),
        leaf(8, device=device, dtype=F64),
        torch.randint(8, (4, 3)).to(device),
    )


def assert_batched(fusion, x, w, index):
    def looped(x, w):
        return torch.stack([fusion(x[:, n], w, index[n]) for n in range(4)])

    torch.testing.assert_close(
        step(lambda x, w: func.vmap(fusion, (1, None, 0))(x, w, index), x, w), step(looped, x, w)
    )


@pytest.mark.parametrize("name", BATCHED)
@pytest.mark.sweep("name", one_in=8)
def test_vmap_is_one_call_with_the_results_of_many(device, name, monkeypatch):
    fusion, (x, w, index), calls, run = rs.fusion(BATCHED[name]), examples(device), [], rs.Kernel.__call__
    assert_batched(fusion, x, w, index)
    monkeypatch.setattr(rs.Kernel, "__call__", lambda *args, **kwargs: calls.append(1) or run(*args, **kwargs))
    func.vmap(fusion, (1, None, 0))(x, w, index)
    assert len(calls) == 1


def test_an_op_without_a_rule_is_run_for_each_example(device, monkeypatch):
    monkeypatch.setattr(batching, "_SEPARABLE", set())
    assert_batched(rs.fusion(lambda x, w, i: x * w), *examples(device))


def transforms(norm, x, z, weight):
    def loss(weight, x, z):
        return norm(x, z, weight, 0.1).sin().sum()

    per_example = func.vmap(func.grad(loss), (None, 0, 0))(weight, x, z)
    of_batch = func.grad(lambda weight: func.vmap(loss, (None, 0, 0))(weight, x, z).square().sum())(weight)
    return per_example, of_batch, func.grad(lambda weight: func.grad(loss)(weight, x[0], z[0]).square().sum())(weight)


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_transforms_nest(device, is_compiled):
    ours = torch.compile(transforms, backend="aot_eager", fullgraph=True) if is_compiled else transforms
    arguments = [each.detach() for each in inputs(device, 3)]
    torch.testing.assert_close(ours(gated_norm, *arguments), transforms(plain_gated_norm, *arguments))


def test_jacobians(device):
    x, softmax = leaf(2, 3, device=device, dtype=F64), rs.ops.softmax
    want = func.vmap(func.jacrev(lambda x: x.softmax(-1)))(x)
    torch.testing.assert_close(func.vmap(func.jacrev(lambda x: softmax(x)))(x), want)
    y, basis = softmax(x[0]), torch.eye(3, device=device, dtype=F64)
    torch.testing.assert_close(func.vmap(lambda row: torch.autograd.grad(y, x, row)[0][0])(basis), want[0])
