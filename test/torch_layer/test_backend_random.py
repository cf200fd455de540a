"""The backend's random numbers: their range, and that a backward pass sees those of its forward pass."""

import pytest
import torch
from quick_backend import TAKE_ALL, programs, without_inductor
from torch._functorch import config
from torch._inductor import inductor_prims
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from redsched.torch.backend import rewrite


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_numbers_stay_below_1(device, dtype):
    def function(x):
        drawn = torch.rand_like(x)
        return drawn, torch.rand(x.shape, dtype=x.dtype, device=x.device).amax(), (1 - drawn).log().sum()

    x = torch.empty(16, 2048, device=device, dtype=dtype)
    drawn, greatest, total = torch.compile(function, backend=without_inductor([]))(x)
    assert drawn.max() == greatest == 1 - torch.finfo(dtype).eps / 2
    assert abs(drawn.float().mean() - 0.5) < 0.01 and not total.isnan()


def test_gumbel_noise_does_not_beat_a_sure_token(device):
    draw = lambda logits: (logits - (-torch.rand_like(logits).log()).log()).argmax(-1)  # noqa: E731
    logits = torch.zeros(8, 2048, device=device, dtype=torch.bfloat16)
    logits[:, 5] = 60
    assert torch.compile(draw, backend=without_inductor([]))(logits).tolist() == [5] * 8


NOISES = {
    "dropout": (lambda x: functional.dropout(x, 0.5), {}),
    "normal": (lambda x: x * torch.randn_like(x), {}),
    "eager dropout": (lambda x: functional.dropout(x, 0.5), {"fallback_random": True}),
    "after a product": (
        lambda x: functional.dropout(x @ torch.eye(32, device=x.device), 0.5),
        {"fallback_random": True},
    ),
    "eager bernoulli": (lambda x: x * torch.empty_like(x).bernoulli_(0.5), {"fallback_random": True}),
    "permutation": (lambda x: x * torch.randperm(x.shape[-1], device=x.device), {}),
}
SAVINGS = {
    "none saved": {"activation_memory_budget": 0.0},
    "little saved": {"activation_memory_budget": 0.01},
    "half saved": {"activation_memory_budget": 0.5},
    "aggressive": {"aggressive_recomputation": True},
}


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", NOISES)
def test_a_backward_pass_that_saves_memory_has_the_same_noise(device, name, saving):
    (noisy, options), x = NOISES[name], torch.ones(8, 32, device=device, requires_grad=True)
    # Inductor's own `randn` follows its seed only in generated code.
    how = {"backend": "redsched"} if name == "normal" else {"backend": without_inductor([], options)}
    with config.patch(SAVINGS[saving]):
        y = torch.compile(lambda x: noisy(x * x), **how)(x)
        y.sum().backward()
    assert y.std() > 0.4
    torch.testing.assert_close(x.grad, 2 * y.detach())


@pytest.mark.skipif(not hasattr(torch.autograd.graph, "region_activation_memory_budget"), reason="needs PyTorch 2.13")
def test_dropout_has_one_mask_under_a_budget_for_a_region(device):
    def function(x):
        with torch.autograd.graph.region_activation_memory_budget(0.0):
            return functional.dropout(x * x, 0.5)

    x = torch.ones(8, 32, device=device, requires_grad=True)
    (y := torch.compile(function, backend=without_inductor([]))(x)).sum().backward()
    torch.testing.assert_close(x.grad, 2 * y.detach())


def test_a_seed_with_an_offset_is_left_to_inductor(monkeypatch):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    with FakeTensorMode():
        function = lambda x, seed: ((x * inductor_prims.random([2, 8], seed, "rand")).sum(-1),)  # noqa: E731
        graph = make_fx(function)(torch.empty(2, 8), torch.empty(2, dtype=torch.int64)).graph
    rewrite.take_reductions(graph, "all")
    assert programs(graph) and graph.find_nodes(op="call_function", target=inductor_prims.random)


@pytest.mark.gpu
@pytest.mark.skipif(not hasattr(torch._inductor.config, "align_random_eager"), reason="needs PyTorch 2.13")
def test_aligned_random_numbers_are_inductors():
    function, x, results = lambda x: (x + torch.rand_like(x)).softmax(-1), torch.zeros(2, 512, device="cuda"), []
    for backend, options in (("inductor", {}), ("redsched", TAKE_ALL)):
        torch.compiler.reset()
        torch.manual_seed(1)
        results.append(torch.compile(function, backend=backend, options=options | {"align_random_eager": True})(x))
    torch.testing.assert_close(*results)
