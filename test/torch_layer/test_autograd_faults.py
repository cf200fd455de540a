"""Inputs that have broken other libraries' autograd functions."""

import math
import subprocess
import sys

import pytest
import torch
from torch.nn import functional
from torch_helpers import assert_close, assert_matches, leaf

import redsched as rs
import redsched.torch as rt


def test_more_rows_than_the_scratch_was_sized_for(device):
    x, weight = torch.ones(4099, 32, device=device), torch.ones(32, device=device, requires_grad=True)
    rt.rms_norm(x, (32,), weight, eps=0.0).backward(x)
    assert (weight.grad == 4099).all()


def test_an_upstream_gradient_of_any_strides(device):
    x, weight = leaf(8, 1024, device=device), leaf(1024, device=device)
    y = rt.rms_norm(x, (1024,), weight)
    for dy in (torch.ones((), device=device).expand(8, 1024), torch.randn(1024, 8, device=device).T):
        got, want = (torch.autograd.grad(y, (x, weight), each, retain_graph=True) for each in (dy, dy.contiguous()))
        torch.testing.assert_close(got, want)


def test_an_empty_input_has_a_weight_gradient_of_zeros(device):
    x, weight = (leaf(*shape, device=device, dtype=torch.bfloat16) for shape in ((3, 0, 2520), (2520,)))
    y = rt.rms_norm(x, (2520,), weight)
    y.sum().backward()
    assert y.shape == x.shape and torch.equal(weight.grad, torch.zeros_like(weight))
    assert rt.softmax(torch.zeros(4, device=device), 0).tolist() == [0.25] * 4


def test_each_row_has_its_own_upstream_gradient(device):
    x = torch.zeros(3, 8, device=device, requires_grad=True)
    loss = rt.cross_entropy(x, torch.zeros(3, dtype=torch.int64, device=device), reduction="none")
    loss.backward(torch.arange(3.0, device=device))
    assert x.grad[:, 0].tolist() == [0, -0.875, -1.75] and x.grad[:, 1:].T.tolist() == [[0, 0.125, 0.25]] * 7


def test_a_mean_counts_only_the_rows_that_are_kept(device):
    x = torch.zeros(4, 8, device=device, requires_grad=True)
    loss = rt.cross_entropy(x, torch.tensor([0, -100, -100, -100], device=device))
    assert loss.item() == pytest.approx(math.log(8)) and not torch.autograd.grad(loss, x)[0][1:].any()
    loss = rt.cross_entropy(x, torch.full((4,), -100, device=device))
    assert loss.isnan() and not torch.autograd.grad(loss, x)[0].any()


def test_weights_with_smoothing_and_an_ignored_row(device):
    x, weight = torch.tensor([[1, 2], [3, 0.4]], device=device), torch.tensor([0.2, 0.3], device=device)
    loss = rt.cross_entropy(x, torch.tensor([-100, 1], device=device), weight, label_smoothing=0.1)
    assert loss.item() == pytest.approx(2.54045, abs=1e-5)


def test_logits_that_another_operation_saved(device):
    a, target = torch.zeros(1, 8, device=device, requires_grad=True), torch.tensor([0], device=device)
    rt.cross_entropy(a.exp(), target).backward()
    assert a.grad.tolist() == [[-0.875] + [0.125] * 7]
    for early in (True, False):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            rt.cross_entropy(a.exp(), target, inplace=True, grad_in_forward=early).backward()


def test_the_weight_offset_is_in_both_passes(device):
    x, weight = (torch.ones(shape, device=device, requires_grad=True) for shape in ((2, 8), (8,)))
    y = rt.rms_norm(x, (8,), weight, eps=0.0, weight_offset=1.0)
    y.backward(torch.ones_like(y))
    assert (y == 2).all() and not x.grad.any() and (weight.grad == 2).all()


def test_scales_and_shifts_cut_from_one_parameter(device):
    def modulated(module):
        def function(x, table):
            for layer in (0, 2):
                x = module.layer_norm(x, (1024,), table[0, layer], table[0, layer + 1])
            return x

        return function

    table = leaf(1, 4, 1024, device=device)
    for _ in range(2):
        x = leaf(1, 16384 if device == "cuda" else 24, 1024, device=device)
        assert_matches(modulated(rt), modulated(functional), x, table)


def test_weights_of_zero_and_gradients_that_cancel(device):
    x, weight = leaf(4, 64, device=device), torch.zeros(64, device=device, requires_grad=True)
    assert_matches(*(lambda x, w, m=m: m.layer_norm(x, (64,), w) for m in (rt, functional)), x, weight)
    assert torch.autograd.grad(rt.layer_norm(x, (64,)).sum(), x)[0].abs().max() < 1e-6
    sure = torch.tensor([[12.0, 0, 0, 0]], device=device, requires_grad=True)
    (gradient,) = torch.autograd.grad(rt.cross_entropy(sure, torch.tensor([0], device=device)), sure)
    assert_close(gradient[0, 1:], sure.double().softmax(-1)[0, 1:])
    assert gradient.sum().abs() < 2e-7


@pytest.mark.gpu
def test_a_graph_replays_both_passes_and_nothing_waits_for_the_device():
    x, weight = (leaf(*shape, device="cuda", dtype=torch.bfloat16) for shape in ((32, 4096), (4096,)))
    dy, target = torch.randn_like(x), torch.randint(4096, (32,), device="cuda")

    def step():
        loss = rt.cross_entropy(rt.softmax(x, -1), target) + rt.token_logprobs_and_entropy(x, target)[1].sum()
        return *torch.autograd.grad(rt.rms_norm(x, (4096,), weight), (x, weight), dy), *torch.autograd.grad(loss, x)

    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            before = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        after = step()
    dy.mul_(2)
    graph.replay()
    assert all(torch.equal(new, factor * old) for new, old, factor in zip(after, before, (2, 2, 1)))


@pytest.mark.gpu
def test_a_target_out_of_range_is_a_device_side_assertion():
    code = (
        "import torch, redsched.torch as rt\n"
        "rt.cross_entropy(torch.zeros(2, 8).cuda(), torch.tensor([0, 2**40]).cuda()).item()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode and "device-side assert" in done.stderr and "out of bounds" in done.stdout + done.stderr


def test_the_backward_pass_divides_as_the_forward_one_did(device):
    """The count makes the forward quotients exact. Beside their saved maximum, one place more would be 1e23."""
    counted = rs.fusion(lambda x: (rs.ops.softmax(x / 0.7), (x / 0.7 >= 1).sum(-1)))
    x = (-1e30 * torch.linspace(1, 2, 32, device=device))[:, None].repeat(1, 64).requires_grad_()
    upstream = torch.randn_like(x)
    got, want = (torch.autograd.grad(y, x, upstream) for y in (counted(x)[0], (x / 0.7).softmax(-1)))
    torch.testing.assert_close(got, want)
