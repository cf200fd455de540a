"""Reading MLIR text or bytecode into a verified module."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import Diagnostic, LocatedError, from_mlir
from redsched.dialect.isolation import bytecode_to_text
from redsched.dialect.limits import check_size, check_text
from redsched.dialect.verifier import verify
from redsched.errors import ArgumentError, at_user

_BYTECODE = b"ML\xefR"


def parse(text: str | bytes, name: str = "<input>") -> ir.Module:
    """Parses and verifies a module. `name` is the file that diagnostics and locations will point into."""
    if not isinstance(text, str | bytes):
        raise ArgumentError(at_user(f"expected MLIR text, not a {type(text).__name__}; read the file first"))
    check_size(len(text), name)
    if isinstance(text, bytes) and is_bytecode(text):
        text = bytecode_to_text(text, name)
    with mlir_context():
        try:
            module = _parse_text(decode(text, name), name)
        except ir.MLIRError as error:
            raise from_mlir(error) from None
        verify(module.operation)
        return module


def is_bytecode(data: str | bytes) -> bool:
    return isinstance(data, bytes) and data.startswith(_BYTECODE)


def decode(text: str | bytes, name: str) -> str:
    """The text of a file, whatever byte-order mark and line ends it was saved with."""
    if isinstance(text, bytes):
        try:
            text = text.decode("utf-16" if text[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise LocatedError([Diagnostic(name, line, 0, "this is not UTF-8 text; save the file as UTF-8")]) from None
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # a lone surrogate, as from a file name, has no UTF-8
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _parse_text(text: str, name: str) -> ir.Module:
    check_text(text, name)
    # Only Operation.parse takes a source name, and it wants exactly one op.
    try:
        op = ir.Operation.parse(text, source_name=name).operation
    except ir.MLIRError as error:
        if not any("single top-level operation" in item.message for item in error.error_diagnostics):
            raise
        op = _parse_several(text, name)
    module = ir.Module.create(op.location)
    if op.name != "builtin.module":
        module.body.append(op)
        return module
    for index in range(len(op.attributes)):
        module.operation.attributes[op.attributes[index].name] = op.attributes[index].attr
    for child in list(op.regions[0].blocks[0].operations):
        module.body.append(child)
    return module


def _parse_several(text: str, name: str) -> ir.Operation:
    printed = ir.Module.parse(text).operation.get_asm(enable_debug_info=True)
    renamed = printed.replace('loc("-":', f"loc({ir.StringAttr.get(name)}:")
    return ir.Operation.parse(renamed, source_name=name).operation
