"""Which matrix products the backend takes, and their results against PyTorch on the CPU in float64."""

import pytest
import torch
from quick_backend import programs, without_inductor
from torch.nn import functional

from redsched.bench import beyond_formulas as formulas
from redsched.torch.backend import products, verdicts
from redsched.torch.backend.nodes import operator_name
from redsched.torch.backend.rules import PRODUCTS

ROWS, COLUMNS, DEPTH = 200, 136, 16


def points(*shape, dtype=torch.bfloat16):
    return functional.normalize(torch.randn(shape), dim=-1).to(dtype)


def pair(dtype=torch.bfloat16):
    return [points(ROWS, DEPTH, dtype=dtype), points(COLUMNS, DEPTH, dtype=dtype)]


def products_left(graphs):
    return [node for graph in graphs for node in graph.nodes if operator_name(node) in PRODUCTS]


def run(function, operands, trains):
    operands = [each.detach().requires_grad_(trains and each.is_floating_point()) for each in operands]
    results = function(*operands)
    results = list(results) if isinstance(results, tuple) else [results]
    if trains:
        loss = sum((each * torch.arange(each.numel()).cos().view(each.shape).to(each)).sum() for each in results)
        results += torch.autograd.grad(loss, [each for each in operands if each.requires_grad])
    return results


def check(function, device, operands, trains=False, dynamic=False, backend=None, **options):
    graphs = []
    compiled = torch.compile(function, backend=backend or without_inductor(graphs, options), dynamic=dynamic)
    got = run(compiled, [each.to(device) for each in operands], trains)
    want = run(function, [each.double() if each.is_floating_point() else each for each in operands], trains)
    for ours, exact in zip(got, want, strict=True):
        allowed = (2e-2 if operands[0].itemsize == 2 else 1e-5) * exact.is_floating_point()
        assert (ours.cpu() - exact).abs().max() <= allowed * exact.abs().max()
    return graphs


def biased_head(x, weight, bias, targets):
    return functional.cross_entropy(
        functional.linear(x, weight, bias).to(torch.promote_types(x.dtype, torch.float32)), targets
    )


FORWARD = {
    "nearest centroid": (formulas.nearest_centroid, pair),
    "nearest neighbours": (formulas.nearest_neighbours, pair),
    "late interaction": (formulas.late_interaction, lambda: [points(6, 32, DEPTH), points(5, 40, DEPTH)]),
    "batches": (lambda a, b: (a @ b.mT).amax(1), lambda: [points(2, ROWS, DEPTH), points(2, COLUMNS, DEPTH)]),
    "scaled": (lambda a, b: torch.addmm(b[:, 0], a, b.T, beta=0.5, alpha=3).amin(1), lambda: pair(torch.float32)),
    "ignored bias": (lambda a, b: torch.addmm(b[:, 0] / 0, a, b.T, beta=0).exp().sum(), lambda: pair(torch.float64)),
}
TRAINED = {
    "sinkhorn": (formulas.sinkhorn_step, lambda: [*pair(), torch.randn(COLUMNS)]),
    "kernel": (formulas.kernel_product, lambda: [*pair(), points(COLUMNS, 16)]),
    "both ways": (formulas.info_nce, lambda: [points(COLUMNS, DEPTH), points(COLUMNS, DEPTH)]),
    "tokens": (formulas.token_logprobs, lambda: [*pair(), torch.randint(COLUMNS, (ROWS,))]),
    "head": (biased_head, lambda: [*pair(torch.float32), torch.randn(COLUMNS), torch.randint(COLUMNS, (ROWS,))]),
}


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("name", FORWARD)
def test_a_product_goes_with_its_reduction(name, device):
    function, operands = FORWARD[name]
    assert not products_left(check(function, device, operands()))


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.sweep("name", one_in=3)
def test_a_backward_pass_computes_the_scores_again(name, device):
    function, operands = TRAINED[name]
    graphs = check(function, device, operands(), trains=True)
    assert not products_left(graphs)
    sizes = [
        node.meta["val"].numel() for graph in graphs for node in graph.nodes if torch.is_tensor(node.meta.get("val"))
    ]
    assert max(sizes) <= ROWS * DEPTH


def test_sizes_may_vary(device):
    assert not products_left(check(formulas.sinkhorn_step, device, [*pair(), torch.randn(COLUMNS)], dynamic=True))


def test_scores_that_a_step_depends_on_are_saved(device):
    graphs = check(lambda a, b: (a @ b.T).amax(1), device, pair(torch.float32), trains=True)
    assert len(products_left(graphs)) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a @ b.T,
        lambda a, b: (a @ b.T).softmax(1),
        lambda a, b: (a @ b.T).cumsum(1).amax(1),
        lambda a, b: (a.T @ a).sum(1),
        lambda a, b: (torch.stack([a, -a]) @ torch.stack([b, b]).mT).tanh().softmax(-1) @ torch.stack([b, -b]),
    ],
    ids=["plain", "stored", "scanned", "deep", "attention"],
)
def test_other_products_are_left(function, device):
    graphs = check(function, device, pair(torch.float32))
    assert products_left(graphs)
    assert not any('mm"' in text for graph in graphs for text in programs(graph))


def test_the_reductions_of_a_declined_product_can_still_be_taken(device, monkeypatch):
    def approve(self, region, must_win):
        if any(operator_name(node) in PRODUCTS for node in region.members):
            raise verdicts.Declined("it is slower")
        return ""

    monkeypatch.setattr(products, "_LEAST_SCORES", 1)
    monkeypatch.setattr(verdicts.Judge, "approve", approve)
    graphs = check(formulas.nearest_centroid, device, pair(torch.float32), **{"redsched.take": "faster"})
    assert len(products_left(graphs)) == 1
    assert any("argmin" in text for text in programs(graphs[0]))


def test_inductor_compiles_the_rest(device):
    from redsched.torch.backend import compile_graph

    def backend(module, inputs):
        return compile_graph(module, inputs, options={"redsched.take": "all"})

    check(formulas.sinkhorn_step, device, [*pair(), torch.randn(COLUMNS)], trains=True, backend=backend)
