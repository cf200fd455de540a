"""What a fusion reads from PyTorch's tensors, modules and settings is watched, or reading it is refused."""

import types

import numpy as np
import pytest

import redsched as rs
from redsched.frontend.captures import record

torch = pytest.importorskip("torch")


def traced(function):
    return record(function, [function])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "read",
    [
        lambda t: t[1].item(),
        lambda t: float(t.max()),
        lambda t: t.tolist()[1],
        lambda t: t.data[1].item(),
        lambda t: np.asarray(t.float())[1],
        lambda t: torch.cat([t, t])[3].item(),
        lambda t: 2 if t[1] == 2 else 5,
        lambda t: float(f"{t[1]}"),
    ],
)
def test_the_values_of_a_cpu_tensor_are_watched(read, dtype):
    tensor = torch.tensor([0, 9, 2, 9], dtype=dtype)[::2]
    value, watch = traced(lambda: read(tensor))
    assert value == 2 and watch.holds()
    tensor.data[1] = 5  # which leaves the tensor's version as it was
    assert not watch.holds()
    tensor[1] = 2
    assert watch.holds()


def test_a_gradient_is_watched():
    weight = torch.ones((), requires_grad=True)
    (2 * weight).backward()
    _, watch = traced(lambda: weight.grad.item())
    assert watch.holds()
    weight.backward()
    assert not watch.holds()


DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_a_tensors_metadata_is_watched_without_its_values(device):
    weight = torch.ones(3, 4, device=device)
    value, watch = traced(lambda: (weight.shape[1], weight.size(0), len(weight), weight.dtype, weight.device.type))
    weight.add_(1)
    assert value == (4, 3, 3, torch.float32, device) and watch.holds()
    weight.t_()
    assert not watch.holds()


@pytest.mark.parametrize("device", DEVICES)
def test_the_values_of_a_tensor_on_a_device_are_refused(device):
    weight = torch.ones(3, device=device)
    read = lambda: weight.sum()  # noqa: E731
    with pytest.raises(rs.TraceError, match=rf"tensors.py:{read.__code__.co_firstlineno}: .*shape \(3,\) on {device}"):
        traced(read)


def test_random_numbers_need_a_generator_that_the_body_seeds():
    outside = torch.Generator().manual_seed(1)
    for draw in (lambda: torch.rand(()), lambda: torch.empty(2).normal_(), lambda: torch.randn(1, generator=outside)):
        with pytest.raises(rs.TraceError, match="random generator"):
            traced(draw)
    assert traced(lambda: torch.rand((), generator=torch.Generator().manual_seed(1)).item())[1].holds()


def test_settings_are_watched():
    _, watch = traced(lambda: (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.cuda.is_available()))
    assert watch.holds()
    for context in (torch.no_grad(), torch.autocast("cpu")):
        with context:
            assert not watch.holds()


@pytest.mark.parametrize("read", [lambda: torch.get_default_dtype(), lambda: torch.finfo().eps])
def test_the_default_type_is_watched(read):
    _, watch = traced(read)
    torch.set_default_dtype(torch.float64)
    try:
        assert not watch.holds()
    finally:
        torch.set_default_dtype(torch.float32)
    assert watch.holds()


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.config, self.step = types.SimpleNamespace(gain=2.0, step=0), 0
        self.inner = torch.nn.ModuleList([torch.nn.LayerNorm(4)])
        self.register_buffer("offset", torch.tensor(1.0))
        self.register_buffer("batches", torch.tensor(0))

    def forward(self):
        norm = self.inner[0]
        eps = norm.eps + torch.finfo(norm.weight.dtype).eps
        return self.config.gain * self.training + self.offset.item() + eps


@pytest.mark.parametrize(
    "change",
    [
        lambda module: setattr(module.config, "gain", 3.0),
        lambda module: module.eval(),
        lambda module: module.offset.add_(1),
        lambda module: setattr(module, "offset", torch.tensor(4.0)),
        lambda module: setattr(module.inner[0], "eps", 0.5),
        lambda module: module.inner.insert(0, torch.nn.LayerNorm(4, eps=0.5)),
        lambda module: module.inner.half(),
        lambda module: module.register_forward_hook(lambda *_: 0.0),
    ],
)
def test_a_module_is_watched_but_not_its_counters_or_weights(change):
    module = Gain()
    value, watch = traced(module)
    module.step += 1
    module.config.step += 1
    module.batches = module.batches + 1
    module.inner[0].weight.data.mul_(2)
    assert watch.holds()
    change(module)
    assert module() != value and not watch.holds()


@pytest.mark.slow
def test_a_hugging_face_configuration_is_watched():
    config = pytest.importorskip("transformers").GPT2Config(n_embd=64)
    value, watch = traced(lambda: config.hidden_size)  # which is another name for n_embd
    config.step = 1
    config.n_layer += 1
    assert value == 64 and watch.holds()
    config.n_embd = 32
    assert not watch.holds()
