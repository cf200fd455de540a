"""A short kernel may be launched before the kernel before it has ended. It waits for that before it touches memory."""

import numpy as np
import pytest
from helpers import bf16

import redsched as rs


def norm(rows, target="sm_90a", **options):
    specs = rs.Spec((rows, 4096), bf16), rs.Spec((4096,), bf16)
    return rs.fusion(lambda x, w: rs.ops.rms_norm(x, w)[0]).compile(*specs, target=target, **options)


def test_a_short_kernel_waits_before_its_first_access():
    kernel = norm(8)
    before, after = kernel.ptx.split("griddepcontrol.wait;")
    assert kernel.plan.steps[0].overlaps
    assert ".global" not in before.partition(".entry")[2].partition("{")[2].replace("cvta.to.global", "")
    assert "ld.global.nc" not in after  # which an assembler may move above the wait


@pytest.mark.parametrize(
    "options", [{"rows": 65536}, {"rows": 8, "target": "sm_80"}, {"rows": 8, "schedule": "spread=4"}]
)
def test_other_kernels_are_launched_in_turn(options):
    kernel = norm(**options)
    assert not kernel.plan.steps[0].overlaps
    assert "griddepcontrol" not in kernel.ptx


def test_a_grid_barrier_cannot_overlap():
    text = norm(8, schedule="spread=4").ir("red-split-domains").replace("{kernel = ", "{overlaps, kernel = ")
    with pytest.raises(rs.CompileError, match="'overlaps' needs sm_90 or later, and a kernel without a grid barrier"):
        rs.compile(text)


@pytest.mark.gpu
@pytest.mark.parametrize("is_captured", [False, True])
def test_each_kernel_of_a_chain_sees_all_that_the_one_before_has_stored(is_captured):
    torch = pytest.importorskip("torch")
    step = rs.fusion(lambda x: (x[::-1] + x.sum(-1, keepdims=True)) % 1009)
    buffers = [torch.arange(64 * 4096, device="cuda").reshape(64, 4096) for _ in range(2)]
    expected = buffers[0].cpu().numpy()

    def chain():
        for number in range(100):
            step(buffers[number % 2], out=buffers[1 - number % 2])

    step(buffers[0])
    if is_captured:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            chain()
    torch.cuda._sleep(10**7)  # so that the launches queue up
    graph.replay() if is_captured else chain()
    for _ in range(100):
        expected = (expected[::-1] + expected.sum(-1, keepdims=True)) % 1009
    np.testing.assert_array_equal(buffers[0].cpu().numpy(), expected)
