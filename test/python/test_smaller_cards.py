"""A kernel for a chip launches on every card with that chip, and each gets the compilation that suits it."""

import math

import numpy as np
import pytest
from helpers import assert_close, f64, normal

import redsched as rs
from redsched.runtime import devices

pytest_plugins = ["mock_driver"]

# The SMs and the largest cluster of an H100 SXM, an H100 PCIe, an H20, and two MIG slices.
CARDS = [(132, 16), (114, 16), (78, 8), (32, 4), (14, 2)]
KERNELS = {
    "a grid barrier": (lambda x: x.sum(), (2**24,)),
    "several rows across the grid": (lambda x: x - x.max(-1, keepdims=True), (3, 2**23)),
    "a large cluster": (lambda x: x - x.max(-1, keepdims=True), (2, 2**19)),
    "partials": (lambda x: (x - x.sum(-1, keepdims=True), x.sum(0)), (4096, 2048)),
}


def plug_in(mock, sms, max_cluster):
    devices.device.cache_clear()
    mock.limits["COUNT"], mock.max_cluster, mock.blocks_per_sm = sms, max_cluster, 2


def launches(mock, kernel, shape):
    mock.grids.clear()
    kernel(mock.cupy.ndarray(shape, "f4"))
    assert mock.grids
    return list(mock.grids)


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_launches_on_each_card_and_loses_nothing_on_the_largest(mock, tmp_path, name):
    body, shape = KERNELS[name]
    plug_in(mock, *CARDS[0])
    fastest = launches(mock, rs.fusion(body).compile(rs.Spec(shape, rs.float32)), shape)
    rs.fusion(body).compile(rs.Spec(shape, rs.float32), target="sm_90a").save(tmp_path / "kernel")
    for card in CARDS:
        plug_in(mock, *card)
        compiled = rs.fusion(body).compile(rs.Spec(shape, rs.float32), target="sm_90a")
        for kernel in (rs.load(tmp_path / "kernel"), compiled):
            assert launches(mock, kernel, shape) == fastest or card != CARDS[0]


def test_a_kernel_for_an_a100_launches_on_a_slice_of_one(mock, tmp_path):
    mock.limits |= {"MAJOR": 8, "OPTIN": 166912}
    plug_in(mock, 14, 1)
    rs.fusion(lambda x: x.sum()).compile(rs.Spec((2**24,), rs.float32), target="sm_80").save(tmp_path / "kernel")
    ((x, y, *_),) = launches(mock, rs.load(tmp_path / "kernel"), 2**24)
    assert x * y <= 28


def test_each_saved_compilation_is_right(tmp_path):
    body, x = KERNELS["a large cluster"][0], normal((1, 2**16))
    rs.fusion(body).compile(x, target="sm_90a").save(tmp_path / "kernel")
    saved = rs.load(tmp_path / "kernel")._saved
    assert len(saved.programs) > 1
    for program in saved.programs:
        alone = type(rs.load(tmp_path / "kernel"))(saved._replace(programs={program: []}))
        assert_close(alone.simulate(x), body(f64(x)))


def test_the_ptx_for_a_chips_name_fits_an_h100_pcie_and_that_for_a_card_fills_it():
    total, spec = rs.fusion(lambda x: x.sum()), rs.Spec((2**24,), rs.float32)
    named, card = (total.compile(spec, target=each) for each in ("sm_90a", rs.Target.named("sm_90a")))
    assert [math.prod(each.launches[0].grid) for each in (named, card)] == [114, 132]
    assert rs.compile(named.ir()).ptx == named.ptx


def test_a_schedule_that_needs_a_larger_card_is_refused_there(mock, tmp_path):
    spec = rs.Spec((2, 2**16), rs.float32)
    rs.ops.softmax.compile(spec, target="sm_90a", schedule="cluster=16").save(tmp_path / "kernel")
    plug_in(mock, 78, 8)
    with pytest.raises(rs.DeviceError, match="a cluster of 16 is above the limit of 8"):
        launches(mock, rs.load(tmp_path / "kernel"), spec.shape)


@pytest.mark.gpu
def test_a_saved_kernel_runs_on_fewer_sms(tmp_path, monkeypatch):
    """The runtime is told that this GPU has fewer SMs and smaller clusters than it has."""
    gpu, x = devices.current(), np.ones(2**24, np.float32)
    chip = rs.ops.softmax.compile(x[:8]).target.chip
    rs.fusion(lambda x: x.sum()).compile(x, target=chip).save(tmp_path / "kernel")
    for sms, max_cluster in CARDS:
        monkeypatch.setattr(gpu, "sms", min(sms, gpu.sms))
        monkeypatch.setattr(gpu, "max_cluster", min(max_cluster, gpu.max_cluster))
        assert rs.load(tmp_path / "kernel")(x) == 2**24
