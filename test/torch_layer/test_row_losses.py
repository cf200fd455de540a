"""linear_loss gives the result of the loss on all the logits, whatever its chunks."""

import functools
import gc
import warnings
import weakref

import pytest
import torch
from torch.nn import functional
from torch_helpers import leaf

import redsched as rs
import redsched.torch as rt

F64, ROWS, CLASSES = torch.float64, 9, 6


def surprise(logits, target):
    return -rs.take_along_axis(rs.ops.log_softmax(logits), target[:, None])[:, 0]


def layer(device, rows=ROWS):
    x, weight = leaf(rows, 4, device=device, dtype=F64), leaf(CLASSES, 4, device=device, dtype=F64)
    return x, weight, torch.randint(CLASSES, (rows,), device=device)


def assert_unchunked(loss, leaves, *args, chunk_rows=4, **kwargs):
    x, weight, *_ = leaves
    got = rt.linear_loss(loss, x, weight, *args, chunk_rows=chunk_rows, **kwargs)
    want = rs.fusion(loss)(functional.linear(x, weight), *args, **kwargs).sum()
    for _ in range(2):  # the second backward pass makes the logits again
        torch.testing.assert_close(
            *((each, *torch.autograd.grad(3 * each, leaves, retain_graph=True)) for each in (got, want))
        )


# Each takes the logits z, the targets t, a number for each row a, and a keyword k that also has one for each row.
MIXING = {
    "a mask's sum": (lambda z, t, a, k: surprise(z, t) * a / a.sum(), "works across rows"),
    "centred advantages": (lambda z, t, a, k: surprise(z, t) * (a - a.mean()), "across rows|number of rows"),
    "a column's peak": (lambda z, t, a, k: surprise(z - z.max(0), t), "works across rows"),
    "a scan": (lambda z, t, a, k: surprise(z, t) * rs.cumsum(a, 0), "works across rows"),
    "the best rows": (lambda z, t, a, k: surprise(z, t) * (a >= rs.topk(a, 2)[0][1]), "rows"),
    "the first row": (lambda z, t, a, k: surprise(z - z[0], t), "works across rows"),
    "rows by index": (lambda z, t, a, k: surprise(z, t) * rs.take(a, t), "works across rows"),
    "reversed rows": (lambda z, t, a, k: surprise(z, t) * a[::-1], "rows|position"),
    "shifted rows": (lambda z, t, a, k: surprise(z, t) * rs.concatenate([a[1:], a[:1]]), "rows"),
    "pairs of rows": (lambda z, t, a, k: surprise(z, t) * (a[:, None] > a).sum(-1), "joins or splits rows"),
    "a reshape": (lambda z, t, a, k: z.reshape(CLASSES, -1).max(0), "joins or splits rows"),
    "the count": (lambda z, t, a, k: surprise(z, t) / z.shape[0], "reads the number of rows"),
    "the count in Python": (lambda z, t, a, k: surprise(z, t) / len(z), "needs the number of rows"),
    "a branch on the count": (lambda z, t, a, k: surprise(z, t) * (2 if z.shape[0] > 5 else 1), "number of rows"),
    "a clipped count": (lambda z, t, a, k: surprise(z, t) / a[:5].shape[0], "number of rows"),
    "the position": (lambda z, t, a, k: surprise(z, t) * rs.arange(z.shape[0]), "reads a row's position"),
    "random numbers": (lambda z, t, a, k: surprise(z + rs.random_uniform(z.shape, 5), t), "draws random numbers"),
    "rows by keyword": (lambda z, t, a, k: surprise(z, t) * k, "a fixed size"),
}


@pytest.mark.parametrize("name", MIXING)
@pytest.mark.sweep("name", one_in=3)
def test_a_loss_that_mixes_rows_gets_them_all(device, name):
    (loss, cause), (x, weight, target) = MIXING[name], layer(device)
    a, k = torch.rand(2, ROWS, device=device, dtype=F64)
    with pytest.warns(UserWarning, match=rf"test_row_losses\.py:\d+: linear_loss holds all the logits.*({cause})"):
        assert_unchunked(loss, [x, weight], target, a, k=k)


SEPARATE = {
    "class weights": lambda z, t, a, k: surprise(z, t) * rs.take(k[:CLASSES], t) / k.sum(),
    "a mask of classes": lambda z, t, a, k: rs.where(rs.arange(z.shape[-1]) == t[:, None], z * z, 0.0).mean(-1),
    "a scan and a top-k": lambda z, t, a, k: rs.topk(rs.cumsum(z, -1), 2)[0].sum(-1) * a,
    "groups of classes": lambda z, t, a, k: z.reshape(z.shape[0], 2, -1).max(-1).sum(-1),
    "a transpose": lambda z, t, a, k: rs.ops.logsumexp(rs.transpose(z), 0),
    "a column more": lambda z, t, a, k: rs.ops.logsumexp(rs.concatenate([z[:, 1:], a[:, None]], 1)),
    "a seed for each row": lambda z, t, a, k: surprise(z + rs.random_uniform(z.shape, 5, t), t),
    "noise that rows share": lambda z, t, a, k: surprise(z + rs.random_uniform(z.shape[1:], 5), t),
    "a constant of that shape": lambda z, t, a, k: surprise(z, t) + rs.broadcast_to(1.0, z.shape).sum(-1),
}


@pytest.mark.parametrize("name", SEPARATE)
@pytest.mark.sweep("name", one_in=3)
def test_a_loss_of_separate_rows_never_holds_all_logits(device, name):
    x, weight, target = layer(device)
    a, k = torch.rand(2, ROWS, device=device, dtype=F64)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*linear_loss")
        assert_unchunked(SEPARATE[name], [x, weight], target, a, k=k)


def test_a_mean_over_a_mask_at_the_default_chunks(device):
    x, weight, target = layer(device, 2049)
    loss = rs.fusion(lambda z, t, mask: surprise(z, t) * mask / mask.sum())
    with pytest.warns(UserWarning, match="holds all the logits"):
        got = rt.linear_loss(loss, x, weight, target, torch.ones(2049, device=device))
    torch.testing.assert_close(got, functional.cross_entropy(x @ weight.T, target))


def test_tensors_get_gradients_wherever_they_are_passed(device):
    x, weight, _ = layer(device)
    gain, shift, bias, extra = (leaf(CLASSES, device=device, dtype=F64) for _ in range(4))
    of_rows, frozen = leaf(ROWS, device=device, dtype=F64), torch.ones(CLASSES, device=device, dtype=F64)

    def loss(z, *mixed, nested, bias=bias, listed=(frozen, shift), **more):
        ((for_row, for_class),) = mixed
        return for_row * rs.ops.logsumexp(z * nested[1][0] * for_class + bias * listed[1] + more["extra"] ** 2)

    leaves = [x, weight, gain, shift, bias, extra, of_rows]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*linear_loss")
        assert_unchunked(loss, leaves, [of_rows, frozen], nested=[frozen, (gain,)], extra=extra)


def test_only_an_argument_of_the_loss_may_need_a_gradient(device):
    x, weight, _ = (each.detach() for each in layer(device))
    gain = leaf(CLASSES, device=device, dtype=F64)
    loss = functools.partial(lambda z, gain: rs.ops.logsumexp(z * gain), gain=gain)
    got, want = rt.linear_loss(loss, x, weight, chunk_rows=4), (x @ weight.T * gain).logsumexp(-1).sum()
    torch.testing.assert_close(*(torch.autograd.grad(each, gain) for each in (got, want)))


def test_a_captured_tensor_is_refused(device):
    (x, weight, _), gain = layer(device), leaf(CLASSES, device=device, dtype=F64)
    with pytest.raises(rs.TraceError, match="pass it as an argument"):
        rt.linear_loss(lambda z: rs.ops.logsumexp(z * gain), x, weight)


@pytest.mark.slow(one_in=4)
def test_the_backward_pass_uses_the_captured_values_of_its_forward_pass(device):
    x, weight = (each.detach().half().requires_grad_() for each in layer(device)[:2])
    settings = {"temperature": 1.0}
    loss = rs.fusion(lambda z: rs.ops.logsumexp(z / settings["temperature"]))
    for temperature in (1.0, 4.0):
        settings["temperature"] = temperature
        got = rt.linear_loss(loss, x, weight, chunk_rows=4)
        settings["temperature"] = 0.1
        want = ((x @ weight.T).float() / temperature).logsumexp(-1).sum()
        torch.testing.assert_close(*(torch.autograd.grad(each, x) for each in (got, want)), atol=1e-2, rtol=1e-2)


def test_a_run_time_size_and_no_rows(device):
    x, weight, _ = layer(device)
    loss = rs.fusion(lambda z, first: rs.ops.logsumexp(z[:, :first]), dynamic="first")
    for rows, first in ((ROWS, 3), (ROWS, 100), (0, 3)):
        got = rt.linear_loss(loss, x[:rows], weight, first=first, chunk_rows=4)
        torch.testing.assert_close(got, (x[:rows] @ weight.T)[:, :first].logsumexp(-1).sum())


@pytest.mark.slow(one_in=4)
def test_a_plain_function_is_traced_once_and_not_kept(device, monkeypatch):
    def loss(z):
        return rs.ops.logsumexp(z)

    x, weight, _ = layer(device)
    rt.linear_loss(loss, x, weight)
    monkeypatch.setattr(rs.Fusion, "trace_only", lambda *args: pytest.fail("traced again"))
    rt.linear_loss(loss, x[:5], weight)
    alive = weakref.ref(loss)
    del loss
    gc.collect()
    assert alive() is None
