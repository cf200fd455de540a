"""Autograd of fusions: what is saved, compiled code, and PyTorch's gradients at the edges."""

import gradient_generator
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_helpers import leaf

import redsched as rs

INF, F64 = float("inf"), torch.float64


@rs.fusion
def gated_norm(x, z, weight, eps=1e-6):
    h = x * z * rs.sigmoid(z)
    return h * rs.rsqrt((h * h).mean(-1, keepdims=True) + eps) * weight


def plain_gated_norm(x, z, weight, eps=1e-6):
    return functional.rms_norm(x * functional.silu(z), weight.shape, weight, eps)


def inputs(device, rows=6, dtype=F64):
    return [leaf(*shape, device=device, dtype=dtype) for shape in ((rows, 64), (rows, 64), (64,))]


def step(function, *args):
    result = function(*args)
    leaves = [each for each in args if isinstance(each, torch.Tensor) and each.requires_grad]
    return result, *torch.autograd.grad(result.square().sum(), leaves)


@pytest.mark.parametrize("number", range(200))
@pytest.mark.sweep("number", one_in=20)
def test_generated_fusions(device, first_seed, number):
    assert (report := gradient_generator.check(first_seed + number, device)[1]) is None, report


def test_it_saves_the_inputs_and_one_number_a_row(device):
    args = inputs(device, dtype=torch.bfloat16)
    result = gated_norm(*args)
    *saved, statistic = result.grad_fn.saved_tensors
    assert [each.data_ptr() for each in saved] == [each.data_ptr() for each in args]
    assert (statistic.numel(), statistic.dtype) == (6, torch.float32)


def test_only_the_gradients_that_are_needed_are_made(device, monkeypatch):
    (x, z, weight), counts, run = inputs(device), [], rs.Kernel.run
    result = gated_norm(x, z.detach(), weight.detach())
    monkeypatch.setattr(rs.Kernel, "run", lambda self, *args: counts.append(len(self.plan.results)) or run(self, *args))
    result.backward(torch.ones_like(result))
    assert counts == [1]
    torch.testing.assert_close(x.grad, torch.autograd.grad(plain_gated_norm(x, z, weight).sum(), x)[0])


def test_a_call_without_gradients_does_not_hide_a_later_one(device):
    fusion, args = gated_norm.copy(), inputs(device)
    for _ in range(3):
        with torch.no_grad():
            assert not fusion(*args).requires_grad
    for rows in (6, 6, 7):
        args = inputs(device, rows)
        torch.testing.assert_close(step(fusion, *args, 0.1 * rows), step(plain_gated_norm, *args, 0.1 * rows))


def test_the_backward_pass_sees_the_captures_of_its_own_forward_pass(device):
    power, x = [2], leaf(3, 40, device=device, dtype=F64)
    total = rs.fusion(lambda x: (x ** power[0]).sum())
    first = total(x)
    power[0] = 3
    second = total(x)
    torch.testing.assert_close([torch.autograd.grad(each, x)[0] for each in (first, second)], [2 * x, 3 * x * x])
    with torch.no_grad():
        derived = rs.value_and_grad(total)
        before, power[0] = derived(x)[1], 4
        torch.testing.assert_close([before, derived(x)[1]], [3 * x * x, 4 * x**3])


def test_lists_methods_and_results_without_a_gradient(device):
    class Mixer(nn.Module):
        scale = 2.0

        @rs.fusion
        def mix(self, parts, *, shift):
            return [each * self.scale for each in parts], (parts[0] + shift).argmax(-1), shift * shift

    mixer, (x, z, shift) = Mixer(), inputs(device)
    for mixer.scale in (2.0, 5.0):
        scaled, best, _ = mixer.mix([x, z], shift=shift)
        assert not best.requires_grad
        torch.testing.assert_close(torch.autograd.grad(scaled[1].sum(), z)[0], torch.full_like(z, mixer.scale))
        with torch.no_grad():
            ((of_x, _),) = rs.vjp(mixer.mix, "parts")(([z, None], None, None), [x, z], shift=shift)
        torch.testing.assert_close(of_x, z * mixer.scale)


@pytest.mark.slow
def test_second_derivatives(device):
    x, z, weight = (leaf(*shape, device=device, dtype=F64) for shape in ((2, 33), (2, 33), (33,)))
    assert torch.autograd.gradgradcheck(gated_norm, (x, z, weight), fast_mode=True)
    zeros = torch.tensor([0.0, 0.0, 3.0], device=device, dtype=F64)
    hessian = torch.autograd.functional.hessian(rs.fusion(lambda x: x.prod()), zeros)
    assert hessian.tolist() == [[0, 3, 0], [3, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_and_autocast(device, reentrant):
    def block(norm, x, z, weight):
        return norm(x @ z.T @ z, z, weight).float()

    gradients = []
    for norm in (gated_norm, lambda *args: plain_gated_norm(*(each.float() for each in args))):
        torch.manual_seed(0)
        args = inputs(device, dtype=torch.float32)
        with torch.autocast(device, torch.bfloat16):
            checkpoint(block, norm, *args, use_reentrant=reentrant).square().sum().backward()
        gradients.append([each.grad / each.grad.norm() for each in args])
    torch.testing.assert_close(*gradients, rtol=0, atol=5e-3)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow), "redsched"])
@pytest.mark.sweep("backend", one_in=3)
def test_a_whole_graph_with_sizes_that_change(device, backend):
    def model(norm, x, z, weight):
        return norm(x + 1, z, weight, eps=0.1)[1:] * 2

    compiled = torch.compile(lambda *args: model(gated_norm, *args), backend=backend, fullgraph=True)
    with torch._dynamo.config.patch(recompile_limit=3):
        for rows in (6, 3, 200, 9):
            args = inputs(device, rows)
            torch.testing.assert_close(step(compiled, *args), step(lambda *args: model(plain_gated_norm, *args), *args))
        with torch.no_grad():
            torch.testing.assert_close(compiled(*args), model(plain_gated_norm, *args))


@pytest.mark.slow(one_in=4)
def test_compiled_code_follows_captures_widths_and_every_kind_of_argument(device):
    factor = [2.0]

    @rs.fusion(dynamic="length")
    def prefix(parts, length, axis, dtype):
        return ((parts[0] * parts[1])[:, :length].sum(axis) * factor[0]).astype(dtype)

    compiled = torch.compile(lambda x, n: prefix([x, x], n, 1, rs.float32), backend="aot_eager", fullgraph=True)
    for factor[0], width, length in [(2.0, 8, 3), (3.0, 8, 3), (3.0, 9, 4), (3.0, 12, 5), (3.0, 6, 11)]:
        x = leaf(4, width, device=device, dtype=F64)
        want = step(lambda x, n: (x[:, :n].square().sum(1) * factor[0]).float(), x, length)
        torch.testing.assert_close(step(compiled, x, length), want)


def test_a_method_is_no_graph_break(device):
    class Scaled(nn.Module):
        def __init__(self, by):
            super().__init__()
            self.by = by

        @rs.fusion
        def normalise(self, x):
            return rs.ops.softmax(x * self.by)

        def forward(self, x):
            return self.normalise(x)

    x = leaf(3, 8, device=device, dtype=F64)
    compiled = torch.compile(nn.Sequential(Scaled(2.0), Scaled(3.0)), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(step(compiled, x), step(lambda x: (3 * (2 * x).softmax(-1)).softmax(-1), x))
    for by in (4.0, 5.0):  # each instance has its own
        alone = torch.compile(Scaled(by), backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(alone(x), (by * x).softmax(-1))


@pytest.mark.gpu
def test_a_training_step_in_a_cuda_graph():
    args, graph, stream = inputs("cuda", 300), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        step(gated_norm, *args)
    with torch.cuda.graph(graph, stream=stream):
        got = step(gated_norm, *args)
    with torch.no_grad():
        args[0].normal_()
    graph.replay()
    torch.testing.assert_close(got, step(plain_gated_norm, *args))


EDGES = {
    "max": (lambda x: x.max(-1), lambda x: x.amax(-1)),
    "maximum": (lambda x: rs.maximum(x, 0), lambda x: torch.maximum(x, x.new_zeros(()))),
    "clip": (lambda x: rs.clip(x, 0, 2), lambda x: x.where((x >= 0) & (x <= 2), x.detach().clamp(0, 2))),
    "abs": (rs.abs, torch.abs),
    "sigmoid": (rs.sigmoid, torch.sigmoid),
    "softmax": (lambda x: rs.ops.softmax(x)[:, :2], lambda x: x.softmax(-1)[:, :2]),
    "logsumexp": (rs.ops.logsumexp, lambda x: x.logsumexp(-1)),
    "prod": (lambda x: x[:, :3].prod(-1), lambda x: x[:, :3].prod(-1)),
    "power": (lambda x: rs.abs(x[:, :3]) ** 1.5, lambda x: x[:, :3].abs() ** 1.5),
    "safe log": (lambda x: rs.log(rs.where(x > 0, x, 0)), lambda x: torch.where(x > 0, x, 0).log()),
}


@pytest.mark.parametrize("name", EDGES)
def test_ties_zeros_and_masks(device, name):
    x = torch.tensor([[2, 0, 2, -INF, -200], [0, 0, 1, 1, -INF]], device=device, requires_grad=True)
    ours, theirs = EDGES[name]
    got, want = (torch.autograd.grad(each(x).sum(), x)[0] for each in (rs.fusion(lambda x: ours(x)), theirs))
    assert want.isfinite().all()
    torch.testing.assert_close(got, want)


def test_an_op_without_a_rule_is_refused_when_its_gradient_is_needed(device):
    x = leaf(3, device=device, dtype=torch.float16)
    result = rs.fusion(lambda x: x.view(rs.bfloat16) * 2)(x)
    with pytest.raises(rs.CompileError, match=r"test_fusion_gradients\.py:\d+: .*'red.bitcast' has no gradient"):
        result.sum().backward()


@pytest.mark.parametrize("kind", ["segments", "ids"])
@pytest.mark.sweep("kind", one_in=2)
def test_the_totals_of_large_groups_are_saved(device, kind):
    @rs.fusion
    def spread(x, numbers):
        return rs.ops.softmax(x, 0, by=rs.segments(numbers) if kind == "segments" else rs.groups(numbers, 3))

    for sizes in ([100, 0, 60], [5, 150, 20]):
        x, upstream = leaf(sum(sizes), 4, device=device), torch.randn(sum(sizes), 4, device=device)
        counts = torch.tensor(sizes, device=device)
        offsets, ids = torch.cat([counts[:1] * 0, counts.cumsum(0)]), torch.repeat_interleave(counts)
        y = spread(x, offsets if kind == "segments" else ids)
        assert [each.shape for each in y.grad_fn.saved_tensors].count((3, 4)) == 2
        want = torch.cat([part.softmax(0) for part in x.split(sizes)])
        torch.testing.assert_close(*(torch.autograd.grad(each, x, upstream) for each in (y, want)))
