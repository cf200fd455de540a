"""The sample inputs that PyTorch tests its own five operations with."""

import pytest
import torch
from torch.nn import functional
from torch_helpers import Calls, assert_close, doubled

import redsched.torch as rt

NAMES = ["softmax", "log_softmax", "cross_entropy", "rms_norm", "layer_norm"]
slow = [pytest.param(dtype, marks=pytest.mark.slow) for dtype in (torch.float16, torch.float64)]


def samples(name, device, dtype):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        if info.name.removeprefix("nn.functional.") == name:
            yield from info.sample_inputs(device, dtype, requires_grad=True)


def gradients(function, args, kwargs, upstream=None):
    result = function(*args, **kwargs)
    upstream = torch.randn_like(result) if upstream is None else upstream.to(result.dtype)
    inputs = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor) and each.requires_grad]
    return [result, *torch.autograd.grad(result, inputs, upstream)], upstream


@pytest.mark.slow(one_in=8)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, *slow], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_results_and_gradients_match(device, name, dtype, report):
    taken = left = 0
    for sample in samples(name, device, dtype):
        args, kwargs = [sample.input, *sample.args], sample.kwargs
        with Calls() as calls:
            got, upstream = gradients(getattr(rt, name), args, kwargs)
        is_ours = sample.input.numel() > 0 and not (name == "cross_entropy" and args[1].is_floating_point())
        assert bool(calls.names) == is_ours, sample
        taken, left = taken + is_ours, left + (not is_ours)
        own, _ = gradients(getattr(functional, name), args, kwargs, upstream)
        assert [(each.dtype, each.shape) for each in got] == [(each.dtype, each.shape) for each in own]
        if not is_ours:
            torch.testing.assert_close(got, own)
            continue
        wide = {key: doubled(value) for key, value in kwargs.items()}
        if name == "rms_norm" and wide.get("eps") is None and len(args) < 4:
            wide["eps"] = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        for mine, want in zip(got, gradients(getattr(functional, name), [*map(doubled, args)], wide, upstream)[0]):
            # Where two terms cancel, the result is small beside the upstream gradient that rounding scales with.
            assert_close(mine, want, dtype, slack=2, least_size=1.0)
    assert taken
    report(f"{name} in {dtype} on {device}: redsched took {taken} samples, and left {left} to PyTorch")
