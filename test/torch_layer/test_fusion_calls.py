"""Fusions that are called directly on PyTorch's tensors, of every kind that PyTorch has."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.testing._internal.two_tensor import TwoTensor

import redsched as rs


def warmed(device):
    """A fusion whose quick paths are ready for 4 x 8 tensors."""
    double = rs.fusion(lambda x: x * 2)
    for _ in range(4):
        double(torch.ones(4, 8, device=device))
    return double


def test_a_call_that_would_lose_a_gradient_is_refused_on_every_path(device):
    double, x = warmed(device), torch.ones(4, 8, device=device, requires_grad=True)
    out, kernel = torch.empty(4, 8, device=device), double.compile(x)
    for call in (lambda x: double(x, out=out), kernel, lambda x: double(out, out=x), lambda x: kernel(out, out=[x])):
        for _ in range(4):
            before = x.detach().clone(), out.fill_(3).clone()
            with pytest.raises(rs.ArgumentError, match=r"fusion_calls\.py:\d+: .*cannot record.*without out=.*detach"):
                call(x)
            assert torch.equal(x, before[0]) and torch.equal(out, before[1])
            call(x.detach())
            assert double(x).requires_grad
            with torch.no_grad():
                call(x), call(x)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_default_gets_its_gradient_in_a_list_and_by_position(device, is_compiled):
    x, gain, shift = (
        torch.ones(4, 8, device=device),
        *(torch.ones(8, device=device, requires_grad=True) for _ in range(2)),
    )
    listed, by_position = rs.fusion(lambda x, w=[gain]: x * w[0]), rs.fusion(lambda x, b=shift, /: x + b)

    def both(x):
        return by_position(listed(x)).sum()

    both, leaves = torch.compile(both, backend="aot_eager") if is_compiled else both, (gain, shift)
    for _ in range(3):
        assert [each.tolist() for each in torch.autograd.grad(both(x), leaves)] == [[4] * 8] * 2
    assert not listed(x, [x[0]]).requires_grad


def freed(device, offset):
    view = torch.ones(32 + offset, device=device)[offset:].view(4, 8)
    view.untyped_storage().resize_(0)
    return view


def fake(device):
    with FakeTensorMode():
        return torch.ones(4, 8, device=device)


HOLLOW = {
    "freed": (lambda device: freed(device, 0), "storage was freed"),
    "freed view": (lambda device: freed(device, 64), "storage was freed"),
    "zero": (lambda device: torch._efficientzerotensor((4, 8), device=device), "no memory"),
    "fake": (fake, "a FakeTensor stands for other data"),
    "wrapper": (lambda device: TwoTensor(*[torch.ones(4, 8, device=device)] * 2), "a TwoTensor stands for other data"),
    "meta": (lambda device: torch.ones(4, 8, device="meta"), "on meta"),
}


@pytest.mark.parametrize("kind", HOLLOW)
def test_a_tensor_without_memory_is_refused(device, kind):
    (make, message), double = HOLLOW[kind], warmed(device)
    for call in (double, lambda hollow: double(torch.ones(4, 8, device=device), out=hollow)):
        with pytest.raises(rs.ArgumentError, match=rf"fusion_calls\.py:\d+: .*{message}"):
            call(make(device))


def test_forward_mode_and_a_transformed_kernel_are_refused(device):
    double, x = warmed(device), torch.ones(4, 8, device=device)
    with pytest.raises(rs.ArgumentError, match=r"torch\.func transforms"):
        torch.vmap(double.compile(x))(x[None])
    with pytest.raises(rs.ArgumentError, match="no forward-mode gradient"):
        torch.func.jvp(double, (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(rs.ArgumentError, match="forward-mode gradient"):
        double(torch.autograd.forward_ad.make_dual(x, x))


def test_the_result_of_a_collective_is_waited_for(device):
    pending = AsyncCollectiveTensor(torch.ones(4, 8, device=device))
    assert warmed(device)(pending).sum() == 64 and pending.completed


def test_a_type_equals_pytorchs():
    assert rs.bfloat16 == torch.bfloat16 == rs.bfloat16 != torch.float16


def test_a_module_that_holds_a_fusion_is_copied_and_saved(device):
    module, x = torch.nn.Module(), torch.zeros(2, 4, device=device)
    module.normalise, module.kernel = rs.ops.log_softmax, rs.ops.softmax.compile(x)
    for _ in range(3):
        module.normalise(x), module.kernel(x)
    torch.save(module, saved := io.BytesIO())
    for other in (copy.deepcopy(module), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)):
        torch.testing.assert_close(other.normalise(x).exp(), other.kernel(x))


@pytest.mark.gpu
def test_each_new_row_count_takes_the_quick_path_and_is_right(monkeypatch):
    backward, forward = rs.ops.layer_norm_backward.copy(), rs.ops.layer_norm.copy()
    weight, packed = torch.randn(520, device="cuda"), torch.randn(3000, 2, 520, device="cuda")

    def check(rows):
        x, dy = packed[:rows].unbind(1)
        y, mean, rstd = forward(x, weight, None)
        leaves = [each.double().requires_grad_() for each in (x, weight)]
        wanted = torch.nn.functional.layer_norm(leaves[0], (520,), leaves[1])
        expected = wanted, *torch.autograd.grad(wanted, leaves, dy.double())
        for got, want in zip((y, *backward(dy, x, weight, mean, rstd)), expected):
            torch.testing.assert_close(got.double(), want.detach(), rtol=1e-4, atol=1e-3)

    check(200)
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: pytest.fail("the long way"))
    for rows in (129, 131, 3000, 999, 131, 131, 2047):
        check(rows)


@pytest.mark.gpu
def test_an_array_as_a_default_is_read_on_every_call():
    weight = torch.ones(8, device="cuda")
    weigh = rs.fusion(lambda x, w=weight: (x * w).sum())
    for step in range(1, 5):
        assert weigh(torch.ones(8, device="cuda")) == 8 * step
        weight += 1


SCRIPTS = {
    "a first call inside a capture": """
x, graph = torch.zeros(3, 200000, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y, total = rs.ops.softmax(x), rs.fusion(lambda x: x.sum(0).max())(x)
x += 1
graph.replay()
assert abs(y.sum().item() - 3) < 1e-3 and total.item() == 3""",
    "a green context": """
x = torch.ones(2**24, device="cuda")
total = rs.fusion(lambda x: x.sum())
for _ in range(3):
    assert total(x).item() == 2**24
green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
green.set_context()
for _ in range(3):
    assert total(x).item() == 2**24 and abs(rs.ops.softmax(x.view(64, -1)).sum().item() - 64) < 0.1
assert total.compilations > 1 and rs.runtime.devices.for_stream(0, torch.cuda.current_stream().cuda_stream).sms < 64
green.pop_context()
assert total(x).item() == 2**24""",
    "a fork": """
import os, numpy as np
rs.ops.softmax(torch.ones(2, 4, device="cuda"))
if not (child := os.fork()):
    try:
        rs.ops.softmax(np.ones((2, 5), "f4"))
    except rs.DeviceError as error:
        os._exit("spawn" not in str(error))
    os._exit(2)
assert os.waitpid(child, 0)[1] == 0""",
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", SCRIPTS)
def test_in_a_new_process(name):
    code = "import torch, redsched as rs, redsched.runtime.devices" + SCRIPTS[name]
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_a_tensor_that_is_mapped_at_an_odd_address(monkeypatch):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    x = torch.frombuffer(bytearray(b"\0" + torch.arange(8.0).numpy().tobytes()), dtype=torch.float32, offset=1)
    square = rs.fusion(lambda x: x * x)
    assert torch.autograd.grad(square(x.requires_grad_()).sum(), x)[0].tolist() == list(range(0, 16, 2))
    with pytest.raises(rs.ArgumentError, match="out= is not aligned"):
        square(torch.ones(8), out=x.detach())
