"""The drop-ins and directly called fusions under plain Inductor, with its other wrappers and its caches."""

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache
from torch_helpers import leaf

import redsched as rs
import redsched.torch as rt
from redsched.driver import cache
from redsched.torch import softmaxes


@rs.fusion(dynamic="shift")
def gated(x, w, gain, shift):
    h = rs.ops.softmax(x * w * gain)
    return h + shift, h.max(-1)


def every_operator(x, w, target):
    """Each tensor is used once, so Inductor makes no kernel of its own: on the CPU its FX wrapper could not."""
    return (
        *rt.layer_norm(x[0], (8,), w[0], w[1], residual=x[1], weight_offset=1),
        rt.rms_norm(x[2], (8,)),
        rt.log_softmax(x[3], -1),
        rt.cross_entropy(x[4], target, label_smoothing=0.1, softcap=5),
        *rt.token_logprobs_and_entropy(x[5], target, 2),
        rt.linear_cross_entropy(x[6], x[7], target, reduction="none"),
        *gated(x[8], w[2], 0.5, 2),
        rs.ops.logsumexp(x[9]),
    )


@pytest.mark.parametrize("wrapper", [pytest.param("cpp_wrapper", marks=pytest.mark.slow), "fx_wrapper"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_inductors_other_wrappers(device, wrapper, is_dynamic):
    x, w = [leaf(4, 8, device=device) for _ in range(10)], [leaf(8, device=device) for _ in range(3)]
    target = torch.arange(4, device=device)
    for each in (*x, target) * is_dynamic:
        torch._dynamo.maybe_mark_dynamic(each, 0)
    compiled = torch.compile(every_operator, fullgraph=True, options={wrapper: True})
    got, want = compiled(x, w, target), every_operator(x, w, target)
    upstream = list(map(torch.randn_like, want))
    torch.testing.assert_close(*((*each, *torch.autograd.grad(each, x + w, upstream)) for each in (got, want)))


@pytest.mark.slow
def test_regions_in_both_branches_and_after_them_under_the_cpp_wrapper(device):
    def branches(x, sign):
        y = torch.cond(sign > 0, lambda h: h - h.mean(1, True), lambda h: h.softmax(0) * h, (x,))
        return y.softmax(-1)

    compiled = torch.compile(branches, backend="redsched", options={"cpp_wrapper": True, "redsched.take": "all"})
    x = torch.randn(4, 8, device=device)
    for sign in torch.tensor([-1.0, 1.0], device=device):
        torch.testing.assert_close(compiled(x, sign), branches(x, sign))


def test_a_cached_backward_pass_serves_only_the_version_that_made_it(device, monkeypatch):
    x, upstream = leaf(4, 8, device=device), torch.randn(4, 8, device=device)

    def gradient():
        torch.compiler.reset()
        counters.clear()
        return torch.autograd.grad(torch.compile(lambda x: rt.softmax(x, -1))(x), x, upstream)[0]

    with fresh_cache():
        first, again = gradient(), gradient()
        assert counters["aot_autograd"]["autograd_cache_hit"] == 1 and torch.equal(first, again)
        monkeypatch.setattr(cache, "_compiler_identity", lambda: b"the next version")
        monkeypatch.setattr(softmaxes, "_softmax_backward", lambda dy, *rest: dy.clone())
        assert torch.equal(gradient(), upstream)
