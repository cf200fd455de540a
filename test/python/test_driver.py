"""The runtime against a mock CUDA driver: two GPUs, limits, and failures that a test machine does not have."""

import contextlib
import ctypes
import sys
import types
import weakref

import numpy as np
import pytest
from cuda.bindings import driver as real
from helpers import bf16

import redsched as rs
from redsched.driver.kernel import default_target
from redsched.runtime import devices, dlpack, numba_arrays, recognition

pytest_plugins = ["mock_driver"]


def test_each_array_runs_in_its_own_devices_context(mock):
    norm = rs.fusion(lambda x: rs.ops.layer_norm(x, None, None)[0])
    for device in (1, 0, 1):
        norm(mock.cupy.ndarray((1, 4), "f4", device))
    assert [launch[:2] for launch in mock.launches] == [(101, 101), (100, 100), (101, 101)]
    with pytest.raises(rs.ArgumentError, match=r"test_driver\.py:\d+: .*CuPy on GPU 0 and CuPy on GPU 1"):
        rs.ops.rms_norm(mock.cupy.ndarray((1, 4), "f4", 0), mock.cupy.ndarray(4, "f4", 1))


@pytest.mark.parametrize("limit", [1, 2, 8])
def test_the_cluster_follows_the_devices_limit(mock, limit):
    mock.max_cluster, x = limit, np.zeros((1, 151936), bf16)
    x[0, -1] = 1
    kernel = rs.fusion(lambda x: x.argmax(-1)).compile(x)
    assert default_target().max_cluster == limit and (kernel.launches[0].cluster or (1,))[0] <= limit
    assert kernel.simulate(x).tolist() == [151935]


def test_a_repeated_call_takes_its_own_arrays_scalars_stream_and_captures(mock, monkeypatch):
    factor, taken = [2], []
    scale = rs.fusion(lambda x, by: x * by * factor[0])
    first, second = (mock.cupy.ndarray((4, 64), "f4") for _ in range(2))
    scale(first, 1.5)
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: taken.append("the long way"))
    mock.stream = 7
    result = scale(second, by=2.5), scale(second, 2.5)
    assert taken == ["the long way"] and result[1].shape == (4, 64)
    assert mock.launches[-1][2:] == (7, [second.data.ptr, np.float64(2.5).view(np.int64)])
    factor[0] = 3
    scale(second, 2.5)
    assert len(taken) == 2


def test_no_array_of_a_call_is_kept_alive(mock):
    softmax = rs.fusion(lambda x: rs.ops.softmax(x))
    for _ in range(3):  # the long way, and each of the shortcuts
        x, y = (mock.cupy.ndarray((4, 64), "f4") for _ in range(2))
        watched = [weakref.ref(each) for each in (x, y, softmax(x, out=y), softmax(x))]
        del x, y
        assert [each() for each in watched] == [None] * 4


def test_a_repeated_call_still_notices_a_result_over_an_input(mock, monkeypatch):
    centre, taken = rs.fusion(lambda x: x - x[0]), []
    x, y = (mock.cupy.ndarray((4, 64), "f4") for _ in range(2))
    centre(x, out=y)
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: taken.append("the long way"))
    assert centre(y, out=x) is x and not taken
    centre(x, out=x)
    assert taken


def test_keys_tell_apart_what_python_calls_equal():
    keys = [recognition.describe((value,), {}, None)[0] for value in (1, True, 1.0, 0.0, -0.0, "0.0", (1,), (True,))]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(("version", "chip", "ptx"), [(12040, "sm_90", "8.3"), (12080, "sm_90a", "8.7")])
def test_a_product_gets_ptx_that_the_driver_can_read(mock, version, chip, ptx):
    mock.version, x = version, rs.Spec((128, 64), rs.bfloat16)
    assert f".version {ptx}\n.target {chip}\n" in rs.fusion(lambda x: (x @ x.T).max(1)).compile(x).ptx


def test_an_old_driver_is_named(mock):
    mock.version = 11080
    with pytest.raises(rs.DeviceError, match=r"supports CUDA 11\.8, and redsched needs 12\.3 or later; update it"):
        rs.ops.softmax(np.ones((2, 5), np.float32))
    assert rs.ops.softmax.compile(rs.Spec((2, 5), rs.float32), target="sm_90a").ptx


def test_no_driver_is_named(mock):
    mock.failures["cuInit"] = real.CUresult.CUDA_ERROR_NO_DEVICE
    with pytest.raises(rs.DeviceError, match="no usable GPU"):
        rs.fusion(lambda x: -x)(mock.cupy.ndarray(4, "f4"))


def test_running_out_of_memory_leaves_the_process_usable(mock):
    negate = rs.fusion(lambda x: -x)
    mock.failures["cuMemAlloc"] = real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(rs.DeviceError, match=r"test_driver\.py:\d+: .*OUT_OF_MEMORY.*free some"):
        negate(np.ones(4, np.float32))
    del mock.failures["cuMemAlloc"]
    negate(np.ones(4, np.float32))
    assert mock.contexts == [0] and len(mock.launches) == 1


def launched(mock, call):
    """Every launch of a call, as its grid, its threads and its shared memory."""
    mock.grids.clear()
    call()
    return list(mock.grids)


CHANGING = {
    "rows": lambda x, w: rs.ops.rms_norm(x, w),
    "partials": lambda x, w: (x * x.sum(-1, keepdims=True), (x * w).sum(0)),
    "shifted": lambda x, w: (x[1:] * w).sum(-1).mean(),
    "down the columns": lambda x, w: x.max(0) * w,
}


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("name", CHANGING)
def test_a_new_row_count_launches_by_the_quick_path_what_the_long_way_would(mock, name, monkeypatch):
    fusion, w, long_ways, run = rs.fusion(CHANGING[name]), mock.cupy.ndarray(256, "f4"), [], rs.Kernel.run
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: long_ways.append(1) or run(*args))
    arrays = [mock.cupy.ndarray((rows, 256), "f4") for rows in [*range(2, 70, 3), *range(120, 140), 600, 5000, 5001]]
    quick = [launched(mock, lambda x=x: fusion(x, w)) for x in arrays]
    assert len(long_ways) <= fusion.compilations < len(arrays) // 2
    assert quick == [launched(mock, lambda x=x: (fusion.forget_calls(), fusion(x, w))) for x in arrays]


def test_dynamic_ints_and_divisors_on_the_quick_path(mock, monkeypatch):
    fusion, x = rs.fusion(lambda x, n, by: rs.exp(x[:n] / by), dynamic="n"), mock.cupy.ndarray((900, 4096), "f4")
    fusion(x, 5, 2.0)
    monkeypatch.setattr(rs.Kernel, "run", lambda *args: "the long way")
    assert [fusion(x, n, 3.0).shape for n in (7, 800, 7)] == [(7, 4096), (800, 4096), (7, 4096)]
    for rest in [(901, 2.0), (0, 2.0), (-1, 2.0), (7, 1e-40), (7, 1e38)]:
        assert fusion(x, *rest) == "the long way", rest


def test_a_kernel_is_loaded_in_the_context_of_its_stream(mock):
    negate, x = rs.fusion(lambda x: -x), mock.cupy.ndarray((4, 64), "f4")
    mock.stream_contexts[7] = 555
    for mock.stream in (0, 0, 7, 7, 0, 8):
        negate(x)
    assert [launch[1] for launch in mock.launches] == [100, 100, 555, 555, 100, 100]
    assert devices.for_stream(0, 7).sms == 16 and not mock.events  # and no module was unloaded


def numba_array(stream, shape=(8,)):
    host, kind = np.zeros(shape, "f4"), type("DeviceNDArray", (types.SimpleNamespace,), {"__module__": "numba"})
    pointer, layout = (
        ctypes.c_void_p(host.ctypes.data),
        {name: getattr(host, name) for name in ("shape", "strides", "ndim")},
    )
    return kind(host=host, dtype=host.dtype, device_ctypes_pointer=pointer, stream=stream, **layout)


def test_two_streams_of_numba_arrays_wait_for_each_other_on_the_quick_path_too(mock, monkeypatch):
    mock.device, negate = 2, rs.fusion(lambda x: -x)  # what the mock says of any pointer
    monkeypatch.setattr(devices, "current_ordinal", lambda: 2)
    for own, other in ((7, 9), (5, 0), (6, 6)):
        mock.events.clear()
        x, y = numba_array(own), numba_array(other)
        assert negate(x, out=y) is y
        order = [(name, args[name == "cuEventRecord"]) for name, *args in mock.events]
        waits = [
            ("cuEventRecord", other),
            ("cuStreamWaitEvent", own),
            ("cuEventRecord", own),
            ("cuStreamWaitEvent", other),
        ]
        assert order == waits * (own != other)
        assert mock.launches[-1][2:] == (own, [x.host.ctypes.data, y.host.ctypes.data])
        monkeypatch.setattr(rs.Kernel, "run", None)


def test_a_dlpack_array_on_a_gpu_is_ordered_by_the_protocol(mock):
    class Lender:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            mock.events.append(("lent for", stream))
            return dlpack.LentArray(None, 4096, (8,), rs.float32, (2, 0)).__dlpack__()

        @staticmethod
        def from_dlpack(result):
            mock.events.append(("taken from", result.__dlpack_device__()))
            return "its own kind"

    assert rs.fusion(lambda x: -x)(Lender()) == "its own kind"
    assert mock.events == [("lent for", 1), ("cuStreamSynchronize", 1), ("taken from", (2, 0))]
    assert mock.launches[0][2:] == (1, [4096, 2**40 + 2**32])  # the mock's first allocation


def on_gpu(shape=(8,), **fields):
    """An object that has `__cuda_array_interface__` and nothing else."""
    plain = {"shape": shape, "typestr": "<f4", "data": (4096, False), "version": 3}
    return types.SimpleNamespace(__cuda_array_interface__=plain | fields)


def test_an_object_with_only_the_cuda_array_interface_is_used_in_place(mock):
    add, x = rs.fusion(lambda x, y: x + y), on_gpu((4, 8), stream=7, strides=(64, 4))
    result = add(x, on_gpu(data=(8192, True)))
    assert mock.events == [("cuStreamSynchronize", 7), ("cuStreamSynchronize", 1)]
    assert mock.launches[0][2:] == (1, [4096, 8192]) and result.__cuda_array_interface__["shape"] == (4, 8)
    assert add(result, x, out=x) is x
    for flaw, cause in (
        ({"data": (8192, True)}, "out= is a read-only"),
        ({"mask": x}, "has a mask"),
        ({"typestr": ">f4"}, "byte-swapped"),
        ({"strides": (6,)}, "not aligned"),
        ({"data": None}, "cannot be read"),
    ):
        with pytest.raises(rs.ArgumentError, match=cause):
            add(on_gpu(), 1.0, out=on_gpu(**flaw))


def test_a_managed_array_of_numba_is_on_the_gpu_and_what_numpy_makes_of_it_is_not(mock):
    from numba.cuda.cudadrv.devicearray import ManagedNDArray

    managed, negate, y = np.zeros(16, "f4").view(ManagedNDArray), rs.fusion(lambda x: -x), numba_array(7)
    managed.device_setup(types.SimpleNamespace(device_ctypes_pointer=ctypes.c_void_p(4096)), stream=7)
    assert negate(managed[4:][4:], out=y) is y
    assert mock.launches[-1][2:] == (7, [4096 + 32, y.host.ctypes.data])
    assert mock.events == [("cuStreamSynchronize", 7)]  # so that the host may write into it
    with pytest.raises(rs.ArgumentError, match="NumPy on the host and numba-cuda on GPU 0"):
        negate(managed[8:] + 1, out=y)


def test_a_numba_that_cannot_be_imported_is_named(mock, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    numba_arrays.numba_cuda.cache_clear()
    with pytest.raises(rs.DeviceError, match=r"numba-cuda cannot be imported .* pip install"):
        rs.to_device([1.0])


def test_to_device_copies_what_must_not_be_written(mock, monkeypatch):
    from numba import cuda

    def wrap(fields, owner):
        return types.SimpleNamespace(bind=lambda stream: (fields["data"][0], owner))

    monkeypatch.setattr(cuda, "gpus", [contextlib.nullcontext()])
    monkeypatch.setattr(cuda, "from_cuda_array_interface", wrap)
    assert rs.to_device(on_gpu())[0] == 4096 and not mock.allocations
    address, _owner = rs.to_device(on_gpu(data=(4096, True)))
    assert mock.allocations == {address} and ("cuMemcpyDtoDAsync", address, 4096, 32, 1) in mock.events


def test_a_saved_kernel_for_another_card_is_refused(mock, tmp_path):
    rs.fusion(lambda x: -x).compile(rs.Spec((8,), rs.float32), target="sm_90a").save(tmp_path / "kernel")
    mock.limits |= {"MAJOR": 10}
    with pytest.raises(rs.DeviceError, match=r"test_driver\.py:\d+: cannot load .*for sm_90a, and mock is sm_100"):
        rs.load(tmp_path / "kernel")


def test_a_card_that_is_too_old_is_named(mock):
    mock.limits |= {"MAJOR": 7, "MINOR": 5}
    with pytest.raises(rs.DeviceError, match=r"test_driver\.py:\d+: mock is sm_75, and redsched needs sm_80"):
        rs.fusion(lambda x: -x)(mock.cupy.ndarray(4, "f4"))


def test_a_driver_that_cannot_start_is_not_taken_for_none(mock):
    mock.failures["cuInit"] = real.CUresult.CUDA_ERROR_NOT_INITIALIZED
    with pytest.raises(rs.DeviceError, match=r"cuInit failed with CUDA_ERROR_NOT_INITIALIZED.*forked.*'spawn'"):
        rs.fusion(lambda x: -x)(np.ones(4, np.float32))
