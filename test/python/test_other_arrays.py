"""numba-cuda's arrays, `rs.to_device`, and those of any library with DLPack."""

import gc
import os
import subprocess
import sys
import threading
import types

import helpers
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs
from redsched import dtypes

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU from the other tests


@pytest.fixture
def cuda():
    from numba import cuda

    return cuda


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def jax(request):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(request.param)[0]):
        yield jax


class Lender:
    """An array of no library: it has the protocol and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", [np.float32, bf16])
def test_jax_arrays_give_jax_arrays(jax, dtype):
    x, weight = normal((5, 300), dtype), normal(300, dtype, 1)
    arrays = [jax.numpy.asarray(each) for each in (x, weight)]
    results = rs.ops.rms_norm(*arrays)
    gc.collect()
    for got, want in zip(results, helpers.rms_norm(x, weight), strict=True):
        assert isinstance(got, jax.Array) and got.devices() == arrays[0].devices()
        assert_close(np.asarray(got + 0), want)


@pytest.mark.parametrize("name", ["bool", "int8", "uint16", "uint32", "float16", "float8_e4m3fn", "float8_e5m2"])
def test_each_type_goes_through_dlpack_and_back(jax, name):
    x = np.arange(6).reshape(2, 3).astype(getattr(rs, name).numpy)
    turned, corner = rs.fusion(lambda x: (x.T, x[1, 2]))(jax.numpy.asarray(x))
    np.testing.assert_array_equal(np.asarray(turned), x.T, strict=True)
    assert corner.shape == () and np.asarray(corner) == x[1, 2]


def test_a_jax_array_is_never_written_and_a_kernel_refuses_a_traced_one(jax):
    x = jax.numpy.ones((2, 8))
    with pytest.raises(rs.ArgumentError, match="out= is a read-only jax"):
        rs.ops.softmax(x, out=x)
    with pytest.raises(rs.ArgumentError, match=r"inside jax\.jit"):
        jax.jit(rs.ops.softmax.compile(x))(x)
    with pytest.raises(rs.ArgumentError, match="the type complex64 is not supported"):
        rs.ops.softmax(x.astype("complex64"))
    assert rs.ops.softmax(x[:0]).shape == (0, 8) and x.sum() == 16


@pytest.mark.gpu
@pytest.mark.parametrize("jax", ["gpu"], indirect=True)
def test_a_call_waits_for_the_work_that_makes_its_jax_array(jax):
    total = rs.fusion(lambda x: x.max(-1).sum())
    for value in (1.0, 2.0, 3.0):
        x = jax.numpy.full((4096, 4096), 2.0**-12)
        assert total(x @ x @ x @ x @ x @ x * (4096 * value)) == 4096 * value


def test_integers_that_jax_would_cut_short_are_refused(jax):
    total = rs.fusion(lambda x: x.sum())
    assert total(jax.numpy.full(4, -(2**29))) == -(2**31)
    with pytest.raises(rs.ArgumentError, match=r"does not fit in the int32 .* jax_enable_x64"):
        total(jax.numpy.full(4, 2**29))


def test_any_lender_is_used_in_place():
    x, y = normal((6, 40)), np.zeros((3, 40), np.float32)
    strided, out = Lender(x[::-2, 1::2]), Lender(y[:, :20])
    assert rs.ops.softmax(strided, out=out) is out
    assert_close(y[:, :20], helpers.softmax(x[::-2, 1::2]))
    assert_close(rs.ops.softmax(strided), helpers.softmax(x[::-2, 1::2]))
    y.flags.writeable = False
    with pytest.raises(rs.ArgumentError, match=r"out= is a read-only|readonly"):  # NumPy 1 will not lend it
        rs.ops.softmax(strided, out=Lender(y[:, :20]))
    with pytest.raises(rs.ArgumentError, match="of one kind and in one place"):
        rs.ops.rms_norm(Lender(x), x[0])


class Copying(Lender):
    """It must copy to lend, which the protocol allows unless it is told not to."""

    def __dlpack__(self, copy=None, **options):
        if copy is False:
            raise BufferError("this needs a copy")
        return self.array.copy().__dlpack__(**options)


class OldAndCopying(Lender):
    def __dlpack__(self, stream=None):
        return self.array.copy().__dlpack__()


class CopyingUnlessTold(Lender):
    def __dlpack__(self, copy=None, stream=None, max_version=None):
        return (self.array if copy is False else self.array.copy()).__dlpack__()


def test_a_lender_that_copies_is_read_but_never_taken_for_out():
    x, y = normal((2, 8)), np.zeros((2, 8), np.float32)
    for kind in (Copying, OldAndCopying):
        assert_close(rs.ops.softmax(kind(x)), helpers.softmax(x))
        with pytest.raises(rs.ArgumentError, match=r"out= is .* lends only a copy"):
            rs.ops.softmax(kind(x), out=kind(y))
    rs.ops.softmax(Lender(x), out=CopyingUnlessTold(y))
    assert_close(y, helpers.softmax(x))


@pytest.mark.gpu
@pytest.mark.parametrize("jax", ["gpu"], indirect=True)
def test_a_jax_array_cannot_be_changed_through_to_device(jax):
    x = jax.numpy.ones((2, 8))
    rs.fusion(lambda x: -x)(copy := rs.to_device(x), out=copy)
    assert copy.copy_to_host().sum() == -16 and x.sum() == 16


@pytest.mark.gpu
@pytest.mark.parametrize("maker", ["managed_array", "mapped_array"])
def test_numbas_managed_and_mapped_arrays_mix_with_device_arrays(cuda, maker):
    x, y = (getattr(cuda, maker)((4, 64), np.float32) for _ in range(2))
    add, given = rs.fusion(lambda x, w: x + w), normal((4, 64))
    np.asarray(x)[...], np.asarray(y)[...] = given, 0
    add(x[1:], rs.to_device(given[0]), out=y[1:])
    np.testing.assert_array_equal(np.asarray(y)[1:], given[1:] + given[0])
    np.testing.assert_array_equal(add(x, x).copy_to_host(), 2 * given)


@pytest.mark.gpu
def test_an_object_with_only_the_cuda_array_interface(cuda):
    x = rs.to_device(given := normal((4, 64)), cuda.stream())
    result = rs.ops.softmax(types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__))
    assert_close(cuda.as_cuda_array(result).copy_to_host(), helpers.softmax(given))


def test_a_static_argument_stays_one_though_it_has_dlpack():
    options = Lender(None)
    options.scale = 3
    scaled = rs.fusion(lambda x, options: x * options.scale, static=("options",))
    x = np.ones(2, np.float32)
    assert scaled(x, options).tolist() == scaled.compile(x, options).simulate(x, options).tolist() == [3, 3]


@pytest.mark.gpu
def test_a_lender_on_another_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.ones((2**12, 2**14), "f4")
        for turn in (1, 2, 3):
            for _ in range(20):
                x += 1
            assert (cupy.from_dlpack(rs.fusion(lambda x: x.min())(Lender(x))) == 1 + 20 * turn).all()


def test_numba_is_imported_only_for_its_arrays():
    code = "import sys, redsched as rs; rs.to_device, rs.ops.softmax; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_to_device_says_what_it_cannot_take():
    with pytest.raises(rs.ArgumentError, match="the type complex128 is not supported"):
        rs.to_device(np.zeros(2, complex))
    with pytest.raises(rs.ArgumentError, match=r"to_device takes .* not a str"):
        rs.to_device("weights.npy")
    if not rs.gpu_name():
        with pytest.raises(rs.DeviceError, match="driver"):
            rs.to_device(np.zeros(2))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_to_device_takes_every_type_and_layout(cuda, dtype):
    x = (np.arange(24).reshape(4, 6) % 5 + 1).astype(dtype.numpy)
    for given in (x, x.T, x[::-1, ::2], x[1, 1], x[:0]):
        on_gpu = rs.to_device(given)
        assert cuda.is_cuda_array(on_gpu) and rs.to_device(on_gpu) is on_gpu
        np.testing.assert_array_equal(on_gpu.copy_to_host(), given, strict=True)
    np.testing.assert_array_equal(rs.fusion(lambda x: x.T)(rs.to_device(x)).copy_to_host(), x.T, strict=True)


@pytest.mark.gpu
def test_to_device_shares_what_is_on_the_gpu():
    torch = pytest.importorskip("torch")
    x = torch.ones(4, 8, dtype=torch.bfloat16, device="cuda")
    rs.fusion(lambda x: -x)(shared := rs.to_device(x[:, ::2]), out=shared)
    assert x[0].tolist() == [-1, 1] * 4 == f64(rs.to_device(x.cpu()).copy_to_host())[0].tolist()


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:__int__ returned non-int")
@pytest.mark.parametrize("dtype", [np.float32, bf16])
def test_repeated_calls_on_numba_arrays_with_a_workspace(cuda, monkeypatch, dtype):
    backward, weight = rs.ops.rms_norm_backward.copy(), normal(512, dtype)

    def call(seed, stream):
        dy, x, rstd = normal((300, 512), dtype, seed), normal((300, 512), dtype, seed + 1), abs(normal(300, seed=seed))
        results = backward(rs.to_device(dy, stream), rs.to_device(x, stream), *map(rs.to_device, (weight, rstd)))
        assert all(result.stream is stream for result in results)
        cuda.synchronize()
        got, want = results[1].copy_to_host(), (f64(dy) * f64(x) * rstd[:, None]).sum(0)
        cuda.synchronize()
        assert_close(got, want, 2)
        done.append(seed)

    done = []
    call(0, 0)
    monkeypatch.setattr(rs.Kernel, "run", None)  # every later call takes the quick path
    for seed, stream in enumerate((0, cuda.stream(), cuda.default_stream(), cuda.per_thread_default_stream()), 1):
        call(seed, stream)
    (thread := threading.Thread(target=call, args=(5, 0))).start()
    thread.join()
    assert done == list(range(6))


@pytest.mark.gpu
def test_a_numba_array_on_another_stream_waits_for_the_kernel(cuda):
    streams, host = [cuda.stream() for _ in range(2)], cuda.pinned_array(1, np.float32)
    x, total = (
        cuda.to_device(np.ones((1, 2**27), np.float32), streams[0]),
        cuda.device_array(1, "f4", stream=streams[1]),
    )
    scaled = rs.fusion(lambda x, scale: rs.tanh(x * 99).sum(-1) * scale)
    for power in (1, 2, 3):
        scaled(x, 2.0**power, out=total)
        total.copy_to_host(host, streams[1])
        streams[1].synchronize()
        assert host[0] == 2.0 ** (27 + power)


@pytest.mark.gpu
def test_the_numba_example():
    ended = subprocess.run([sys.executable, "-m", "redsched.examples.numba_kernels"], capture_output=True, text=True)
    assert ended.returncode == 0 and "match NumPy" in ended.stdout, ended.stderr
