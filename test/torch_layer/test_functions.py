import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_helpers import Calls, assert_close, assert_matches, leaf, plain_loss

import redsched as rs
import redsched.torch as rt

bf16, f32 = torch.bfloat16, torch.float32


def labels(device, *shape, classes):
    target = torch.randint(classes, shape, device=device)
    target.view(-1)[1] = -100
    return target


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("how", [{}, {"inplace": True}, {"inplace": True, "grad_in_forward": False}], ids=str)
@pytest.mark.sweep("how", "reduction", one_in=3)
def test_cross_entropy_with_every_option(device, reduction, how):
    options = {"reduction": reduction, "label_smoothing": 0.1, "z_loss": 1e-2, "softcap": 5.0, **how}
    args = leaf(5, 1001, device=device, scale=3), labels(device, 5, classes=1001), torch.rand(1001, device=device)
    assert_matches(
        lambda x, *rest: rt.cross_entropy(x * 1, *rest, **options), lambda *a: plain_loss(*a, **options), *args
    )


def test_the_usual_step_makes_the_gradient_with_the_loss_and_never_copies_it(device, monkeypatch):
    x, target = leaf(3, 50257, device=device, dtype=bf16), labels(device, 3, classes=50257)
    with Calls() as calls:
        rt.cross_entropy(x, target).backward()
    assert calls.names == ["cross_entropy_with_grad", "cross_entropy_backward_into"]
    assert_close(x.grad, torch.autograd.grad(plain_loss(wide := x.detach().double().requires_grad_(), target), wide)[0])
    x.grad, loss = None, rt.cross_entropy(x, target)
    address = loss.grad_fn.guess.fill_(7).data_ptr()  # which only a backward pass that does no work would keep
    loss.backward()
    assert x.grad.data_ptr() == address and (x.grad == 7).all()


def test_a_second_backward_pass_is_right_too(device):
    x, target = leaf(4, 33, device=device), labels(device, 4, classes=33)
    loss = rt.cross_entropy(x, target)
    (3 * loss).backward(retain_graph=True)
    loss.backward()
    assert_close(x.grad, 4 * torch.autograd.grad(plain_loss(x, target), x)[0].double())


def test_a_scaled_float16_loss_keeps_its_small_gradients(device):
    x, target = leaf(64, 4096, device=device, dtype=torch.float16), labels(device, 64, classes=4096)
    (rt.cross_entropy(x, target, dtype=f32) * 65536).backward()
    want = torch.autograd.grad(plain_loss(wide := x.detach().double().requires_grad_(), target) * 65536, wide)[0]
    torch.testing.assert_close(x.grad.double(), want, rtol=1e-3, atol=0)


def test_checkpointing_holds_no_gradient_between_the_passes(device):
    x, target = leaf(4, 33, device=device), labels(device, 4, classes=33)
    with Calls() as calls:
        checkpoint(rt.cross_entropy, x, target, use_reentrant=False).backward()
    assert "cross_entropy_with_grad" not in calls.names
    assert_close(x.grad, torch.autograd.grad(plain_loss(x, target), x)[0].double())


def test_classes_in_the_middle_keep_the_layout(device):
    x, target = leaf(2, 5, 129, device=device), labels(device, 2, 5, classes=129)
    assert_matches(*(lambda x, t, f=f: f(x.transpose(1, 2), t) for f in (rt.cross_entropy, plain_loss)), x, target)


@pytest.mark.parametrize("wrong", [8, -1])
def test_a_target_out_of_range_is_reported_as_on_the_cpu(monkeypatch, wrong):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    for function in (functional.cross_entropy, rt.cross_entropy):
        with pytest.raises(IndexError, match=f"Target {wrong} is out of bounds"):
            function(torch.zeros(2, 8), torch.tensor([0, wrong]), torch.ones(8))


def plain_norm(centred, x, weight, bias, residual, offset=0.0):
    h = x if residual is None else x + residual
    z = h - h.mean(-1, keepdim=True) if centred else h
    y = z * (z.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * (1 if weight is None else weight + offset)
    y = y if bias is None else y + bias
    return y if residual is None else (y, h)


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize(
    "types",
    [(bf16, f32, f32, None), (bf16, bf16, None, f32), (bf16, None, bf16, bf16), (f32, bf16, None, None)],
    ids=str,
)
@pytest.mark.sweep("types", one_in=4)
def test_norms_with_mixed_types_and_a_residual(device, name, types):
    shapes = (2, 7, 200), (200,), (200,), (2, 7, 200)
    args = [dtype and leaf(*shape, device=device, dtype=dtype) for shape, dtype in zip(shapes, types)]

    def ours(x, weight, bias, residual):
        return getattr(rt, name)(x, (200,), weight, bias=bias, eps=1e-5, residual=residual, weight_offset=1.0)

    results = assert_matches(ours, lambda *args: plain_norm(name == "layer_norm", *args, offset=1.0), *args)
    assert [each.dtype for each in results] == [types[0], *[types[3]] * (types[3] is not None)]


def test_a_residual_stream_may_start_in_float32(device):
    x = leaf(3, 64, device=device, dtype=bf16)
    y, h = rt.rms_norm(x, (64,), residual=x.flip(0), residual_dtype=f32)
    assert (y.dtype, h.dtype) == (bf16, f32) and torch.equal(h, x.float() + x.flip(0))
    assert torch.equal(torch.autograd.grad(h.sum(), x)[0], torch.full_like(x, 2))
    with pytest.raises(rs.ArgumentError, match=r"test_functions\.py:\d+: .*there is no residual"):
        rt.rms_norm(x, (64,), residual_dtype=f32)


def plain_tokens(x, tokens):
    logp = (x / 0.7).log_softmax(-1)
    return logp.gather(-1, tokens[..., None])[..., 0], -(logp.exp() * logp.clamp(min=-1e30)).sum(-1)


@pytest.mark.parametrize("used", [slice(None), slice(1), slice(1, 2)], ids=["both", "logprobs", "entropy"])
def test_token_logprobs_and_entropy_of_masked_logits(device, used):
    x, tokens = leaf(2, 3, 40001, device=device, dtype=bf16), torch.randint(100, (2, 3), device=device)
    x.detach()[0, :, 100:] = -math.inf
    ours = lambda x, tokens: rt.token_logprobs_and_entropy(x, tokens, 0.7)[used]  # noqa: E731
    assert assert_matches(ours, lambda *args: plain_tokens(*args)[used], x, tokens)[0].dtype == f32


def everything(module, x, weight, target):
    y = module.layer_norm(module.rms_norm(x, (24,), weight), (24,), weight, weight)
    return module.softmax(y, 0), module.log_softmax(y, -1), module.cross_entropy(y, target)


def test_gradients_have_gradients(device):
    x, weight = (leaf(*shape, device=device, dtype=torch.float64) for shape in ((3, 24), (24,)))
    target, second = labels(device, 3, classes=24), []
    for module in (rt, functional):
        total = sum(each.sin().sum() for each in everything(module, x, weight, target))
        first = torch.autograd.grad(total, (x, weight), create_graph=True)
        second.append(torch.autograd.grad(sum(each.square().sum() for each in first), (x, weight)))
    torch.testing.assert_close(*second)


def test_function_transforms_go_to_pytorch(device):
    x = torch.randn(3, 5, device=device)
    jacobians = [torch.func.vmap(torch.func.jacfwd(lambda x, m=m: m.softmax(x, -1)))(x) for m in (rt, functional)]
    torch.testing.assert_close(*jacobians)


def test_autocast_gives_pytorchs_types(device):
    x, weight = leaf(3, 24, device=device, dtype=bf16), leaf(24, device=device, dtype=bf16)
    target = labels(device, 3, classes=24)
    with torch.autocast(device, bf16):
        for call in (
            lambda m: m.softmax(x, -1),
            lambda m: m.log_softmax(x, -1),
            lambda m: m.rms_norm(x, (24,), weight),
            lambda m: m.layer_norm(x, (24,), weight, weight),
            lambda m: m.cross_entropy(x, target),
        ):
            got, want = call(rt), call(functional)
            assert got.dtype == want.dtype
            assert_close(got, want.double(), bf16)


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_whole_graphs_compile_for_any_row_count(device, backend):
    def step(x, weight, target):
        y, h = rt.rms_norm(x, (24,), weight, residual=x.cos())
        return *everything(rt, y, weight, target), h, *rt.token_logprobs_and_entropy(y, target.clamp(min=0))

    compiled, weight = torch.compile(step, fullgraph=True, dynamic=True, backend=backend), leaf(24, device=device)
    for rows in (5, 9):
        assert_matches(compiled, step, leaf(rows, 24, device=device), weight, labels(device, rows, classes=24), slack=4)


@pytest.mark.slow(one_in=4)
def test_every_operator_passes_opcheck(device):
    x, weight, target = leaf(3, 24, device=device), leaf(24, device=device), labels(device, 3, classes=24)
    plain, row, one, options = (
        x.detach(),
        torch.rand(3, device=device),
        torch.ones((), device=device),
        (-100, 0.1, 0.0, 0.0),
    )
    calls = {
        "softmax": (x, 1, False, f32),
        "softmax_backward": (plain, plain, 1, True, f32),
        "norm": (x, weight, None, x, True, 1e-5, 0.0, f32, f32),
        "norm_backward": (plain, None, plain, weight.detach(), row, None, 1.0, f32, f32, None, bf16),
        "cross_entropy": (x, target, None, "mean", f32, *options),
        "cross_entropy_with_grad": (plain.clone(), plain, target, None, "sum", f32, *options),
        "cross_entropy_backward": (row, plain, target, None, None, *options),
        "cross_entropy_backward_into": (plain.clone(), one * 2, plain, target, None, one, *options),
        "rescale": (plain.clone(), one * 2),
        "token_logprobs_and_entropy": (x, target.clamp(min=0), 0.7),
        "token_logprobs_and_entropy_backward": (row, row, plain, target, row, row, row, 0.7),
    }
    for name, args in calls.items():
        assert set(torch.library.opcheck(getattr(torch.ops.redsched, name), args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["RMSNorm", "LayerNorm"])
def test_modules_load_pytorchs_state(device, name):
    theirs, ours = (getattr(module, name)((3, 16), device=device) for module in (nn, rt))
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(5, 3, 16, device=device)
    torch.testing.assert_close(ours(x), theirs(x))
    shifted = getattr(rt, name)((3, 16), device=device, weight_offset=1.0)
    assert not shifted.weight.any()
    torch.testing.assert_close(shifted(x, x)[0], getattr(nn, name)((3, 16), device=device)(2 * x))


def test_the_other_modules(device):
    x, target, weight = torch.randn(4, 9, device=device), labels(device, 4, classes=9), torch.rand(9, device=device)
    loss = rt.CrossEntropyLoss(torch.ones_like(weight), label_smoothing=0.1, z_loss=0.1)
    loss.load_state_dict(nn.CrossEntropyLoss(weight).state_dict())
    torch.testing.assert_close(loss(x, target), plain_loss(x, target, weight, label_smoothing=0.1, z_loss=0.1))
    torch.testing.assert_close((rt.Softmax(0)(x), rt.LogSoftmax(1)(x)), (x.softmax(0), x.log_softmax(1)))


def test_cpu_tensors_go_to_pytorch_with_every_option(monkeypatch):
    monkeypatch.delenv("REDSCHED_SIMULATE", raising=False)
    x, weight, target = leaf(4, 9, device="cpu"), leaf(9, device="cpu"), labels("cpu", 4, classes=9)
    options = {"label_smoothing": 0.1, "z_loss": 0.1, "softcap": 3.0}
    with Calls() as calls:
        args = x, target, weight.detach().abs()
        assert_matches(lambda *a: rt.cross_entropy(*a, **options), lambda *a: plain_loss(*a, **options), *args)
        assert_matches(
            lambda x, w: rt.rms_norm(x, (9,), w, 1e-5, bias=w, residual=x.cos(), weight_offset=1.0),
            lambda x, w: plain_norm(False, x, w, w, x.cos(), 1.0),
            *(x, weight),
        )
        assert_matches(lambda *a: rt.token_logprobs_and_entropy(*a, 0.7), plain_tokens, x, target.clamp(min=0))
    assert not calls.names


def test_mistakes_get_pytorchs_own_errors(device):
    x = torch.zeros(3, 8, device=device)
    with pytest.raises(IndexError, match="Dimension out of range"):
        rt.softmax(x, 2)
    with pytest.raises(RuntimeError, match="normalized_shape"):
        rt.layer_norm(x, (7,))
    with pytest.raises(ValueError, match="batch_size"):
        rt.cross_entropy(x, torch.zeros(4, dtype=torch.int64, device=device))
