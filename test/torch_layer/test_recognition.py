"""A call is taken for a repeat of the one before only if it has that call's key."""

import weakref

import pytest
import torch

import redsched as rs
from redsched.runtime.recognition import describe, write_repeater


def repeat_of(*args, **kwargs):
    assert describe(args, kwargs, None)[0]
    return write_repeater(args, kwargs, None)(args, kwargs, lambda words, out: words)


def test_a_repeat_has_its_own_addresses_and_scalars(device):
    x, y, w = (torch.ones(4, 8, device=device) for _ in range(3))
    repeat = repeat_of(x, 1.5, None, weight=w)
    assert repeat((y, 2.5, None), {"weight": x}) == [y.data_ptr(), 2.5, None, x.data_ptr()]


OTHER_TENSORS = {
    "type": lambda x: x.int(),
    "shape": lambda x: x[:3],
    "rank": lambda x: x[None],
    "strides": lambda x: x.T,
    "alignment": lambda x: x.new_ones(17)[1:].view(4, 4),
    "device": lambda x: x.to("meta"),
    "negated": lambda x: x._neg_view(),
    "sparse": lambda x: x.to_sparse(),
    "subclass": lambda x: x.as_subclass(type("Other", (torch.Tensor,), {})),
    "requires a gradient": lambda x: x.clone().requires_grad_(),
    "zero tensor": lambda x: torch._efficientzerotensor(x.shape, device=x.device),
    "freed": lambda x: (view := x.new_ones(20)[4:].view(4, 4), view.untyped_storage().resize_(0))[0],
    "no tensor": lambda x: 1.0,
}


@pytest.mark.parametrize("change", OTHER_TENSORS)
def test_another_kind_of_tensor_is_no_repeat(device, change):
    x = torch.ones(4, 4, device=device)
    assert repeat_of(x)((OTHER_TENSORS[change](x),), {}) is None


def test_other_scalars_or_names_are_no_repeat():
    x = torch.ones(4)
    for first, second in [(1.0, 0.0), (0.0, 1.0), (0.0, -0.0), (1.0, 1), (1, True), (1, 2), (None, x), ((1,), (True,))]:
        assert repeat_of(x, first)((x, second), {}) is None
    for args, kwargs in [((x,), {}), ((x, 1), {}), ((x,), {"b": 1}), ((x,), {"a": 1, "b": 1})]:
        assert repeat_of(x, a=1)(args, kwargs) is None
    assert repeat_of(x)((x,), {"a": 1}) is None


def test_no_tensor_is_kept_alive():
    repeat, alive = repeat_of(x := torch.ones(4)), weakref.ref(x)
    del x
    assert repeat and alive() is None


@pytest.mark.gpu
def test_repeated_calls_follow_every_change():
    factor = [2]
    scale = rs.fusion(lambda x, by: x * by * factor[0])
    flat = torch.randn(65, device="cuda")
    for x in [flat[:64].view(8, 8), flat[1:].view(8, 8), flat[:64].view(8, 8).T, flat[:32].view(4, 8)] * 2:
        for factor[0] in (2, 4):
            for by in (1.0, 2.0, 0.5, 0.0, 4.0):
                assert torch.equal(scale(x, by), x * by * factor[0])
