"""The GPU's side of XLA's custom call, on the mock driver, and its C structures against the header in jaxlib."""

import ctypes
import shutil
import subprocess
from ctypes import POINTER, addressof, c_int, c_int64, cast, pointer

import numpy as np
import pytest

import redsched as rs

jax = pytest.importorskip("jax")
handler, xla = pytest.importorskip("redsched.jax.handler"), pytest.importorskip("redsched.jax.xla")
pytest_plugins = ["mock_driver"]

STREAM, CONTEXT, POOL = 77, 1234, 2**44
STAGED = rs.fusion(lambda x, by: rs.materialize(rs.materialize(x * by).max(-1) + 1).sum())


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_structures_are_those_of_xlas_header():
    facts = [
        f"XLA_FFI_API_MAJOR == {xla.VERSION[0]} && XLA_FFI_API_MINOR >= {xla.VERSION[1]}",
        f"XLA_FFI_Extension_Metadata == {xla.METADATA_EXTENSION} && XLA_FFI_AttrType_STRING == {xla.STRING_ATTRIBUTE}",
        f"XLA_FFI_Error_Code_INVALID_ARGUMENT == {xla.INVALID_ARGUMENT}",
        f"XLA_FFI_Error_Code_INTERNAL == {xla.INTERNAL}",
    ]
    for kind in (each for each in vars(xla).values() if isinstance(each, type) and issubclass(each, ctypes.Structure)):
        for name, _ in kind._fields_:
            field, struct = getattr(kind, name), kind.__name__
            if name != "XLA_FFI_Type_Register":  # which had another name in earlier versions
                facts.append(
                    f"offsetof({struct}, {name}) == {field.offset} && sizeof({struct}::{name}) == {field.size}"
                )
        if kind.__name__.endswith("_Args"):  # XLA checks the size that it is told
            facts.append(f"{kind.__name__}_STRUCT_SIZE <= {ctypes.sizeof(kind)}")
    assert len(facts) > 80
    text = '#include "xla/ffi/api/c_api.h"\n' + "".join(f'static_assert({each}, "{each}");\n' for each in facts)
    command = ["c++", "-fsyntax-only", "-fpermissive", "-w", "-x", "c++", f"-I{jax.ffi.include_dir()}", "-"]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


class MockXla:
    """Calls the handler as XLA does on a GPU. `log` has what it is asked for, with the work queued until then."""

    def __init__(self, mock):
        self.mock, self.log, self.errors, self.has_memory = mock, [], [], True
        self.api, self._kept = xla.Api(), [ctypes.create_string_buffer(b"the pool is empty")]
        for name, structure, function in [
            ("Stream_Get", xla.StreamGet, lambda args: setattr(args, "stream", STREAM)),
            ("DeviceMemory_Allocate", xla.Allocate, self._allocate),
            (
                "DeviceMemory_Free",
                xla.Free,
                lambda args: self.log.append(("free", args.data, args.size, len(mock.work))),
            ),
            ("Error_Create", xla.ErrorCreate, lambda args: self.errors.append(args.message.decode()) or 1),
            ("Error_GetMessage", xla.ErrorGetMessage, lambda args: setattr(args, "message", addressof(self._kept[0]))),
            ("Error_Destroy", xla.ErrorDestroy, lambda args: self.log.append(("destroy", args.error))),
        ]:
            answer = xla._Function(lambda at, structure=structure, f=function: f(structure.from_address(at)))
            setattr(self.api, f"XLA_FFI_{name}", answer)

    def _allocate(self, args):
        if not self.has_memory or args.ctx != CONTEXT:
            return 9
        args.data = POOL + 2**32 * len(self.log)
        self.log.append(("allocate", args.data, args.size, len(self.mock.work)))

    def _list(self, items):
        self._kept += items
        return (POINTER(type(items[0])) * len(items))(*map(pointer, items))

    def _buffers(self, arrays):
        return self._list(
            [xla.Buffer(data=at, rank=len(shape), dims=(c_int64 * len(shape))(*shape)) for at, shape in arrays]
        )

    def _spans(self, texts):
        self._kept += (encoded := [text.encode() for text in texts])
        return self._list([xla.ByteSpan(cast(each, ctypes.c_void_p), len(each)) for each in encoded])

    def call(self, text, numbers, arguments, results):
        """Each array is an address and a shape. Returns the handler's error."""
        given = handler.attributes(text, numbers)
        kinds = (c_int * 2)(xla.STRING_ATTRIBUTE, xla.STRING_ATTRIBUTE)
        frame = xla.CallFrame(
            api=pointer(self.api),
            ctx=CONTEXT,
            args=xla.Args(size=len(arguments), args=self._buffers(arguments)),
            rets=xla.Rets(size=len(results), rets=self._buffers(results)),
            attrs=xla.Attrs(size=2, types=kinds, names=self._spans(given), attrs=self._spans(given.values())),
        )
        return handler.HANDLERS["CUDA"](addressof(frame))


@pytest.mark.parametrize("device", [0, 1])
def test_kernels_go_to_xlas_stream_with_its_buffers_and_nothing_waits(mock, device):
    kernel, caller, mock.device = STAGED.compile(rs.Spec((300, 64), rs.float32), 1.0), MockXla(mock), device
    assert caller.call(kernel.source, [2.5], [(2**40, (300, 64))], [(2**41, ())]) is None, caller.errors
    steps, allocated = kernel.plan.steps, [each for each in caller.log if each[0] == "allocate"]
    assert [size for _, _, size, _ in allocated] == [300 * 64 * 4, 300 * 4]
    slots = [2**40, np.float64(2.5).view(np.int64), 2**41, *(address for _, address, _, _ in allocated)]
    assert [words for *_, words in mock.work] == [[slots[number] for number in step.buffers] for step in steps]
    assert {launch[:3] for launch in mock.launches} == {(100 + device, 100 + device, STREAM)}
    assert set(caller.log[2:]) == {("free", address, size, len(steps)) for _, address, size, _ in allocated}
    assert not mock.events and not mock.allocations  # no wait, no copy, and no memory of its own


def test_a_second_call_loads_nothing_and_other_alignments_get_their_own_kernel(mock):
    text, caller = rs.ops.softmax.compile(rs.Spec((8, 64), rs.float32)).source, MockXla(mock)
    counts = []
    for address in (2**40, 2**42, 2**40 + 4):
        assert caller.call(text, [], [(address, (8, 64))], [(2**41, (8, 64))]) is None, caller.errors
        counts.append(len(mock.loaded))
    assert counts[0] == counts[1] < counts[2] and [words[0] for *_, words in mock.work] == [2**40, 2**42, 2**40 + 4]


def test_a_failure_becomes_xlas_error(mock):
    text, caller = STAGED.compile(rs.Spec((300, 64), rs.float32), 1.0).source, MockXla(mock)
    caller.has_memory = False
    assert caller.call(text, [2.5], [(2**40, (300, 64))], [(2**41, ())]) == 1
    assert "the pool is empty" in caller.errors[0] and caller.log == [("destroy", 9)] and not mock.work
