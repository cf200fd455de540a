"""divisor=, linear_cross_entropy and linear_loss, against the plain formulas."""

import pytest
import torch
from torch.nn import functional
from torch_helpers import leaf

import redsched as rs
import redsched.torch as rt
from redsched.torch import chunks, loss_operators

F64 = torch.float64


def with_gradients(loss, leaves, scale=1.0):
    upstream = scale * torch.arange(1, loss.numel() + 1, device=loss.device).view(loss.shape).to(loss.dtype)
    return loss, *torch.autograd.grad(loss, [each for each in leaves if each.requires_grad], upstream)


def layer(device, dtype=F64, rows=(2, 5), features=8, classes=37):
    torch.manual_seed(0)
    x, weight, bias = (
        leaf(*shape, device=device, dtype=dtype) for shape in ((*rows, features), (classes, features), (classes,))
    )
    target = torch.randint(classes, rows, device=device)
    target.view(-1)[1] = -100
    return x, weight, bias, target


def unchunked(x, weight, target, bias=None, class_weight=None, **options):
    logits = functional.linear(x, weight, bias).flatten(0, -2)
    loss = rt.cross_entropy(logits, target.flatten(), class_weight, **options)
    return loss.view(target.shape) if loss.dim() else loss


@pytest.mark.parametrize("options", [{}, {"inplace": True}, {"grad_in_forward": False}])
@pytest.mark.parametrize("divisor", [7, 2.5, torch.tensor(7)])
def test_a_divisor_divides_the_sum_and_its_gradient(device, divisor, options):
    x, target = leaf(4, 33, device=device, dtype=F64), torch.tensor([1, -100, 32, 0], device=device)
    want = with_gradients(functional.cross_entropy(x, target, reduction="sum") / float(divisor), [x], 3.0)
    got = with_gradients(rt.cross_entropy(x * 1, target, reduction="sum", divisor=divisor, **options), [x], 3.0)
    torch.testing.assert_close(got, want)


def test_a_divisor_keeps_the_gradient_in_the_forward_pass(device, monkeypatch):
    x, target, seen = leaf(4, 33, device=device), torch.tensor([1, 5, 32, 0], device=device), []
    monkeypatch.setattr(loss_operators, "backward_into", lambda gradient, upstream, *rest: seen.append(upstream.item()))
    rt.cross_entropy(x, target, reduction="sum", divisor=8).backward()
    assert seen == [1]
    torch.testing.assert_close(x.grad, (x.softmax(-1) - functional.one_hot(target, 33)).detach() / 8)


def test_a_divisor_works_twice_differentiated_compiled_and_with_a_gradient_of_its_own(device):
    x, target = leaf(3, 5, device=device, dtype=F64), torch.tensor([1, 4, 0], device=device)
    loss = lambda x, n: rt.cross_entropy(x, target, reduction="sum", divisor=n)  # noqa: E731
    assert torch.autograd.gradgradcheck(lambda x: loss(x, 3.0), x)
    assert torch.autograd.gradcheck(loss, (x, leaf(1, device=device, dtype=F64)))
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(*(with_gradients(each(x, torch.tensor(5)), [x]) for each in (compiled, loss)))
    with pytest.raises(rs.ArgumentError, match="needs reduction='sum', not 'mean'"):
        rt.cross_entropy(x, target, divisor=2)


@pytest.mark.gpu
@pytest.mark.parametrize("is_linear", [False, True])
def test_a_pinned_divisor_is_read_before_the_call_returns(is_linear):
    x, weight, _, target = layer("cuda")
    loss, divisor = rt.linear_cross_entropy if is_linear else unchunked, torch.tensor(4.0).pin_memory()
    want = loss(x, weight, target, reduction="sum", divisor=divisor)
    torch.cuda.synchronize()
    torch.cuda._sleep(200_000_000)  # so that the device is far behind the host
    got = loss(x, weight, target, reduction="sum", divisor=divisor)
    divisor.fill_(100)
    torch.testing.assert_close(got, want)


def test_a_float16_weight_waits_for_the_loss_scale(device):
    x, weight, _, target = layer(device, torch.float16)
    options = {"reduction": "sum", "divisor": 2.0**30, "dtype": torch.float32}
    with torch.autocast(device, torch.bfloat16):
        got, want = (each(x, weight, target, **options) for each in (rt.linear_cross_entropy, unchunked))
    torch.testing.assert_close(*(torch.autograd.grad(each * 2**30, weight) for each in (got, want)), atol=0.1, rtol=0)


OPTIONS = {
    "mean": {},
    "none": {"reduction": "none"},
    "divisor": {"reduction": "sum", "divisor": 6},
    "late": {"grad_in_forward": False, "z_loss": 0.1},
    "everything": {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 3.0, "class_weight": True},
}


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize(("chunk_rows", "scale"), [(None, 1.0), (3, -2.5)])
@pytest.mark.sweep("chunk_rows", "scale", one_in=2)
def test_linear_cross_entropy_matches_the_unchunked_loss(device, name, chunk_rows, scale):
    x, weight, bias, target = layer(device)
    options = {key: bias.detach().abs() if key == "class_weight" else each for key, each in OPTIONS[name].items()}
    got = rt.linear_cross_entropy(x, weight, target, bias, chunk_rows=chunk_rows, **options)
    want = unchunked(x, weight, target, bias, **options)
    torch.testing.assert_close(*(with_gradients(each, [x, weight, bias], scale) for each in (got, want)))


def test_weights_may_be_frozen_or_tied_and_the_graph_kept(device):
    x, weight, _, target = layer(device)
    for make in (lambda: (x, weight.detach()), lambda: (weight[target.clamp(min=0)], weight)):
        got, want = (loss(*make(), target) for loss in (rt.linear_cross_entropy, unchunked))
        expected = torch.autograd.grad(3 * want, [x, weight], allow_unused=True)
        for _ in range(2):
            torch.testing.assert_close(
                torch.autograd.grad(3 * got, [x, weight], None, True, allow_unused=True), expected
            )
    with pytest.raises(rs.ArgumentError, match="no second derivative"):
        torch.autograd.grad(got, weight, create_graph=True)


@pytest.mark.parametrize("chunk_rows", [48, 2])
def test_many_chunks_lose_no_accuracy_in_bfloat16(device, chunk_rows):
    x, weight, _, target = layer(device, torch.bfloat16, (96,))
    exact = [each.detach().double().requires_grad_() for each in (x, weight)]
    right = with_gradients(unchunked(*exact, target), exact)[2]
    got = with_gradients(rt.linear_cross_entropy(x, weight, target, chunk_rows=chunk_rows), [x, weight])[2]
    usual = with_gradients(unchunked(x, weight, target), [x, weight])[2]
    assert got.dtype == torch.bfloat16 and (got - right).norm() < 1.25 * (usual - right).norm()


def test_autocast_and_a_whole_graph(device):
    x, weight, bias, target = layer(device, torch.float32)
    compiled = torch.compile(rt.linear_cross_entropy, backend="aot_eager", fullgraph=True)
    with torch.autocast(device, torch.bfloat16):
        losses = [each(x, weight, target, bias) for each in (unchunked, rt.linear_cross_entropy, compiled)]
    want, *others = (with_gradients(loss, [x, weight, bias], 2.0) for loss in losses)
    for got in others:
        torch.testing.assert_close(got, want, atol=2e-2, rtol=2e-2)


def test_chunks_follow_the_sizes():
    assert chunks.choose_chunk_rows(1000, 4096, True) >= 1000
    assert chunks.choose_chunk_rows(8192, 4096, True) == chunks.choose_chunk_rows(65536, 4096, True) == 4096
    assert chunks.choose_chunk_rows(8192, 4096, False) == chunks.choose_chunk_rows(8192, 768, True) == 2048


@rs.fusion
def policy_loss(logits, tokens, advantage, temperature, entropy=0.0):
    logp = rs.ops.log_softmax(logits / temperature)
    chosen = rs.take_along_axis(logp, tokens[:, None])[:, 0]
    return -advantage * chosen + entropy * (rs.exp(logp) * logp).sum(-1)


@pytest.mark.parametrize("chunk_rows", [None, 4])
def test_linear_loss_gives_the_gradients_of_all_its_tensors(device, chunk_rows):
    x, weight, _, target = layer(device)
    advantage, temperature = leaf(2, 5, device=device, dtype=F64), torch.tensor(0.7, device=device, dtype=F64)
    leaves, target = [x, weight, advantage, temperature.requires_grad_()], target.clamp(min=0)
    logp = (x @ weight.T / temperature).log_softmax(-1)
    want = (-advantage * logp.gather(-1, target[..., None])[..., 0] + 0.1 * (logp.exp() * logp).sum(-1)).sum()
    options = {"temperature": temperature, "entropy": 0.1, "chunk_rows": chunk_rows}
    got, expected = (
        rt.linear_loss(policy_loss, x, weight, target, advantage, **options),
        torch.autograd.grad(2 * want, leaves),
    )
    for _ in range(2):  # the second backward pass makes the logits again
        torch.testing.assert_close((got, *torch.autograd.grad(2 * got, leaves, retain_graph=True)), (want, *expected))
    with torch.no_grad():
        torch.testing.assert_close(rt.linear_loss(policy_loss, x, weight, target, advantage, **options), want)


def test_mistakes_are_named(device):
    x, weight, _, target = layer(device)
    for message, call in {
        r"must be \[2, 5\], not \[5, 2\]": lambda: rt.linear_cross_entropy(x, weight, target.T),
        r"\[classes, n\] .* not \[2, 5, 8\], \[8, 37\]": lambda: rt.linear_cross_entropy(x, weight.T, target),
        "chunk_rows must be a positive": lambda: rt.linear_cross_entropy(x, weight, target, chunk_rows=0),
        r"row_args\[0\] must begin with the rows": lambda: rt.linear_loss(policy_loss, x, weight, target[0]),
        "needs one loss a row": lambda: rt.linear_loss(lambda logits: logits.sum(), x, weight),
    }.items():
        with pytest.raises(rs.Error, match=rf"test_linear_losses\.py:\d+: .*{message}"):
            call()
