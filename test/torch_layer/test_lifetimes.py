"""What autograd compiles for a fusion is kept while it is of use, and then freed."""

import gc
import os
import weakref

import pytest
import torch
from torch_helpers import leaf

import redsched as rs
import redsched.torch as rt


def kernels():
    gc.collect()
    return [weakref.ref(each) for each in gc.get_objects() if type(each) is rs.Kernel]


def annealed():
    settings = {"temperature": 1.0}
    return settings, rs.fusion(lambda x: rs.ops.logsumexp(x / settings["temperature"]))


STEPS = {
    "backward": lambda loss, x: loss(x).sum().backward(),
    "second derivative": lambda loss, x: torch.autograd.grad(loss(x).sum(), x, create_graph=True)[0][0, 0].backward(),
    "linear_loss": lambda loss, x: rt.linear_loss(loss, x, x).backward(),
}


@pytest.mark.slow(one_in=10)
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_the_kernels_of_a_fusion_go_with_it(device, step):
    (settings, loss), x, before = annealed(), leaf(2, 8, device=device), kernels()
    for temperature in (1.0, 0.5):
        settings["temperature"] = temperature
        step(loss, x)
    assert len(own := [each for each in kernels() if each not in before and "lambda" in each().plan.name]) >= 2
    del loss
    gc.collect()
    assert not any(each() for each in own)


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_values_that_go_back_and_forth_compile_once(device, step, monkeypatch):
    (settings, loss), x = annealed(), leaf(2, 8, device=device)
    for temperature in (1.0, 0.5):
        settings["temperature"] = temperature
        step(loss, x)
    first, x.grad = x.grad, None
    gc.collect()
    monkeypatch.setattr(rs.Kernel, "__init__", lambda *args, **kwargs: pytest.fail("compiled again"))
    for temperature in (1.0, 0.5):
        settings["temperature"] = temperature
        step(loss, x)
    torch.testing.assert_close(x.grad, first)


def test_a_graph_outlives_its_fusion(device):
    (settings, loss), x = annealed(), leaf(2, 8, device=device)
    total = loss(x).sum()
    settings["temperature"] = 0.1
    del loss
    gc.collect()
    torch.testing.assert_close(torch.autograd.grad(total, x)[0], x.softmax(-1))


def resident():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*compiles again each time")
@pytest.mark.parametrize("name", ["backward", "linear_loss"])
def test_memory_is_flat_while_a_value_is_annealed(device, name, report):
    """REDSCHED_TEST_TRACES=2000 makes it as long as a training run's schedule."""
    (settings, loss), x, sizes = annealed(), leaf(2, 8, device=device), []
    traces = int(os.environ.get("REDSCHED_TEST_TRACES", "100"))
    for _ in range(2):
        for _ in range(traces // 2):
            settings["temperature"] *= 0.999
            STEPS[name](loss, x)
        sizes.append((len(kernels()), resident()))
    growth = (sizes[1][1] - sizes[0][1]) / (traces // 2)
    report(f"{name} on {device}: {growth / 1024:.1f} KiB for each of the last {traces // 2} traces")
    assert sizes[1][0] <= sizes[0][0] and growth < 100 * 1024
