"""The C interface by which XLA calls a foreign function, as xla/ffi/api/c_api.h in jaxlib declares it.

A structure is declared as far as it is used here. XLA only ever adds fields at the end.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

from redsched.errors import DeviceError, Error

VERSION = 0, 1  # the oldest that has all of this
METADATA_EXTENSION, STRING_ATTRIBUTE, INVALID_ARGUMENT, INTERNAL = 1, 4, 3, 13
_SCRATCH_ALIGN = 16  # the most that XLA allows, and all that a kernel needs


def _structure(name: str, **fields: Any) -> Any:
    """Returns the structure `XLA_FFI_name`. Most begin with their size and a list of extensions."""
    return type(f"XLA_FFI_{name}", (ctypes.Structure,), {"_fields_": list(fields.items())})


_HEAD: dict[str, Any] = {"struct_size": c_size_t, "extension_start": c_void_p}
_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)  # takes a structure, and gives an error or null

Version = _structure("Api_Version", **_HEAD, major_version=c_int, minor_version=c_int)
Metadata = _structure("Metadata", struct_size=c_size_t, api_version=Version, traits=c_uint32)
Extension = _structure("Extension_Base", struct_size=c_size_t, type=c_int, next=c_void_p)
MetadataExtension = _structure("Metadata_Extension", extension_base=Extension, metadata=POINTER(Metadata))
Buffer = _structure("Buffer", **_HEAD, dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
ByteSpan = _structure("ByteSpan", ptr=c_void_p, len=c_size_t)
Args = _structure("Args", **_HEAD, size=c_int64, types=c_void_p, args=POINTER(POINTER(Buffer)))
Rets = _structure("Rets", **_HEAD, size=c_int64, types=c_void_p, rets=POINTER(POINTER(Buffer)))
_Spans = POINTER(POINTER(ByteSpan))
Attrs = _structure("Attrs", **_HEAD, size=c_int64, types=POINTER(c_int), names=_Spans, attrs=_Spans)
ErrorCreate = _structure("Error_Create_Args", **_HEAD, message=c_char_p, errc=c_int)
ErrorGetMessage = _structure("Error_GetMessage_Args", **_HEAD, error=c_void_p, message=c_char_p)
ErrorDestroy = _structure("Error_Destroy_Args", **_HEAD, error=c_void_p)
StreamGet = _structure("Stream_Get_Args", **_HEAD, ctx=c_void_p, stream=c_void_p)
Allocate = _structure(
    "DeviceMemory_Allocate_Args", **_HEAD, ctx=c_void_p, size=c_size_t, alignment=c_size_t, data=c_void_p
)
Free = _structure("DeviceMemory_Free_Args", **_HEAD, ctx=c_void_p, size=c_size_t, data=c_void_p)
_FUNCTIONS = "Error_Create Error_GetMessage Error_Destroy Handler_Register Stream_Get Type_Register"
_FUNCTIONS += " ExecutionContext_Get State_Set State_Get DeviceMemory_Allocate DeviceMemory_Free"
Api = _structure(
    "Api",
    **_HEAD,
    api_version=Version,
    internal_api=c_void_p,
    **{f"XLA_FFI_{name}": _Function for name in _FUNCTIONS.split()},
)
CallFrame = _structure(
    "CallFrame", **_HEAD, api=POINTER(Api), ctx=c_void_p, stage=c_int, args=Args, rets=Rets, attrs=Attrs
)


class Array(NamedTuple):
    """A dense argument or result."""

    address: int
    shape: tuple[int, ...]


class Frame:
    """One call from XLA. It is valid until the handler returns."""

    def __init__(self, raw: Any) -> None:
        self._raw, self._api = raw, raw.api.contents
        self._scratch: list[tuple[int, int]] = []
        self.arguments, self.results = _arrays(raw.args.args, raw.args.size), _arrays(raw.rets.rets, raw.rets.size)

    def strings(self) -> dict[bytes, bytes]:
        """Returns the attributes that are strings, by their names."""
        attrs = self._raw.attrs
        numbers = (number for number in range(attrs.size) if attrs.types[number] == STRING_ATTRIBUTE)
        return {_bytes(attrs.names[number]): _bytes(attrs.attrs[number]) for number in numbers}

    def stream(self) -> int:
        """Returns the CUDA stream on which the work belongs."""
        return self._ask("Stream_Get", StreamGet, ctx=self._raw.ctx).stream or 0

    def allocate(self, size: int) -> int:
        """Returns the address of memory from XLA's pool, which the work on the stream may use until `free_scratch`."""
        size = max(size, 1)
        asked = self._ask("DeviceMemory_Allocate", Allocate, ctx=self._raw.ctx, size=size, alignment=_SCRATCH_ALIGN)
        self._scratch.append((asked.data, size))
        return int(asked.data)

    def free_scratch(self) -> None:
        """The pool is ordered by the stream, so the work that is queued there need not have ended."""
        while self._scratch:
            address, size = self._scratch.pop()
            self._ask("DeviceMemory_Free", Free, ctx=self._raw.ctx, size=size, data=address)

    def _ask(self, name: str, structure: Any, **fields: Any) -> Any:
        error, answer = _call(self._api, name, structure, **fields)
        if error:
            message = _call(self._api, "Error_GetMessage", ErrorGetMessage, error=error)[1].message.decode(
                errors="replace"
            )
            _call(self._api, "Error_Destroy", ErrorDestroy, error=error)
            raise DeviceError(f"XLA's {name} failed: {message}")
        return answer


def _arrays(pointers: Any, count: int) -> list[Array]:
    buffers = (pointers[number].contents for number in range(count))
    return [Array(each.data or 0, tuple(each.dims[: each.rank])) for each in buffers]


def _bytes(span: Any) -> bytes:
    return ctypes.string_at(span.contents.ptr, span.contents.len)


def _call(api: Any, name: str, structure: Any, **fields: Any) -> tuple[int | None, Any]:
    """Calls one of XLA's functions. Returns its result, and the structure that it may have filled in."""
    arguments = structure(struct_size=ctypes.sizeof(structure), **fields)
    return getattr(api, f"XLA_FFI_{name}")(ctypes.addressof(arguments)), arguments


def as_handler(run: Callable[[Frame], None]) -> Any:
    """Returns a C function that XLA can call. An exception of `run` becomes the error of XLA's computation."""

    def handle(address: int) -> int | None:
        raw = CallFrame.from_address(address)
        if raw.extension_start and Extension.from_address(raw.extension_start).type == METADATA_EXTENSION:
            metadata = MetadataExtension.from_address(raw.extension_start).metadata.contents
            metadata.api_version.major_version, metadata.api_version.minor_version = VERSION
            metadata.traits = 0  # XLA may not put it in a CUDA graph, as it allocates and may compile
            return None
        try:
            frame = Frame(raw)
            try:
                run(frame)
            finally:
                frame.free_scratch()
        except BaseException as error:  # ctypes would only print it, and XLA would take the results as written
            message = f"redsched: {type(error).__name__}: {error}".encode(errors="replace")
            code = INVALID_ARGUMENT if isinstance(error, Error) else INTERNAL
            return _call(raw.api.contents, "Error_Create", ErrorCreate, message=message, errc=code)[0]
        return None

    return _Function(handle)
