"""Reading MLIR text, with `red` ops in either form, or bytecode into a verified module."""

from __future__ import annotations

import io
from dataclasses import replace

import webencodings
from mlir import ir

from redsched.dialect.context import mlir_context
from redsched.dialect.custom_form import Translation
from redsched.dialect.diagnostics import Diagnostic, LocatedError, from_mlir
from redsched.dialect.syntax import descendants
from redsched.dialect.verifier import verify
from redsched.errors import ArgumentError, at_user
from redsched.text.isolation import bytecode_to_text
from redsched.text.limits import check_size, check_text
from redsched.text.old_combiners import outline_combiners
from redsched.text.strays import refuse_strays
from redsched.text.torch_scans import with_scans_as_casts

_BYTECODE = b"ML\xefR"
_TRANSLATION = "<translated from the custom form>"  # the file of locations that are still to be mapped back


def parse(text: str | bytes, name: str = "<input>") -> ir.Module:
    """Parses and verifies a module. `name` is the file that diagnostics and locations will point into."""
    if not isinstance(text, str | bytes):
        raise ArgumentError(at_user(f"expected MLIR text, not a {type(text).__name__}; read the file first"))
    check_size(len(text), name)
    if isinstance(text, bytes) and is_bytecode(text):
        text = bytecode_to_text(text, name)
    with mlir_context(len(text)):
        text = decode(text, name)
        check_text(text, name)
        text = with_scans_as_casts(text)
        translation = Translation(text, name)
        module = _parse_translation(translation, name) if translation.has_custom_ops else _parse_generic(text, name)
        outline_combiners(module.operation)
        check_module(module.operation)
        return module


def check_module(module: ir.Operation) -> None:
    """Raises a located error if a module that MLIR's verifier accepts breaks a rule of redsched's."""
    verify(module)
    refuse_strays(module)


def is_bytecode(data: str | bytes) -> bool:
    """Whether `data` starts as MLIR's bytecode does."""
    return isinstance(data, bytes) and data.startswith(_BYTECODE)


def decode(text: str | bytes, name: str) -> str:
    """Returns the text of a file in UTF-8 or UTF-16, with plain line ends."""
    data = text.encode(errors="replace") if isinstance(text, str) else text  # a lone surrogate has no UTF-8
    try:
        decoded, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LocatedError([Diagnostic(name, line, 0, "this is not UTF-8 text; save the file as UTF-8")]) from None
    return io.StringIO(decoded, newline=None).read()


def _parse_translation(translation: Translation, name: str) -> ir.Module:
    """Parses the generic text, and makes errors and locations point into the text as given."""

    def moved(diagnostic: Diagnostic) -> Diagnostic:
        if diagnostic.file != _TRANSLATION:
            return diagnostic
        line, column = translation.source_place(diagnostic.line, diagnostic.column) if diagnostic.line else (0, 0)
        return replace(diagnostic, file=name, line=line, column=column)

    def relocated(location: ir.Location) -> ir.Location:
        if not location.is_a_file() or location.filename != _TRANSLATION:
            return location
        place = moved(Diagnostic.at(location, ""))
        return ir.Location.file(name, place.line, place.column)

    try:
        module = _parse_generic(translation.text, _TRANSLATION)
    except LocatedError as error:
        raise LocatedError([moved(each) for each in error.diagnostics]) from None
    for op in descendants(module.operation, ""):
        op.location = relocated(op.location)
        for argument in (each for region in op.regions for block in region.blocks for each in block.arguments):
            argument.set_location(relocated(argument.location))
    return module


def _parse_generic(text: str, name: str) -> ir.Module:
    try:
        op = _parse_operation(text, name)
    except ir.MLIRError as error:
        raise from_mlir(error) from None
    module = ir.Module.create(op.location)
    if op.name != "builtin.module":
        module.body.append(op)
        return module
    for index in range(len(op.attributes)):
        module.operation.attributes[op.attributes[index].name] = op.attributes[index].attr
    for child in list(op.regions[0].blocks[0].operations):
        module.body.append(child)
    return module


def _parse_operation(text: str, name: str) -> ir.Operation:
    """Only `Operation.parse` takes the name of the source, and it wants exactly one op."""
    try:
        return ir.Operation.parse(text, source_name=name).operation
    except ir.MLIRError as error:
        if not any("single top-level operation" in item.message for item in error.error_diagnostics):
            raise
    printed = ir.Module.parse(text).operation.get_asm(enable_debug_info=True)
    renamed = printed.replace('loc("-":', f"loc({ir.StringAttr.get(name)}:")
    return ir.Operation.parse(renamed, source_name=name).operation
