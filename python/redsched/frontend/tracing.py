"""Running a fusion's body on traced values, and compiling what it recorded."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from redsched.compiler import Program, configure, layout_marks
from redsched.dialect.context import mlir_context
from redsched.dialect.extents import Extent
from redsched.dtypes import float32, float64
from redsched.errors import TraceError, at_user, user_place
from redsched.frontend.arguments import Argument, Parameters, Static
from redsched.frontend.emit import build_module
from redsched.frontend.promotion import convert, lift, stretch
from redsched.frontend.spec import Spec
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import Record, Shape, Trace
from redsched.kernel import Kernel
from redsched.runtime.arrays import View
from redsched.schedule.heuristics.classes import row_class
from redsched.schedule.options import Schedule
from redsched.schedule.target import Target


@dataclass(frozen=True)
class Traced:
    """A kernel, and the shapes of the calls that it serves."""

    kernel: Kernel
    shapes: list[Shape]
    row_symbols: set[int]
    batch: int | None

    def serves(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        pairs = [pair for pattern, shape in zip(self.shapes, shapes) for pair in zip(pattern, shape)]
        symbols = {extent.symbols[0]: size for extent, size in pairs if extent.lone_symbol is not None}
        rows = math.prod(size for symbol, size in symbols.items() if symbol in self.row_symbols)
        same_class = self.batch in (None, row_class(rows)) and 0 not in symbols.values()
        return same_class and all(extent.evaluate(symbols) == size for extent, size in pairs)


def trace_and_compile(
    parameters: Parameters,
    arguments: dict[str, Argument],
    target: Target,
    schedule: Schedule,
    flexible: bool,
    pins_widths: bool = True,
) -> Traced:
    """With `flexible`, the kernel serves other extents too, wherever the function does not depend on them."""
    trace = Trace(pins_widths)
    with trace.recording():
        traced = _placeholders(trace, arguments, flexible)
        values = {name: it.value if isinstance(it, Static) else traced[name] for name, it in arguments.items()}
        returned = parameters.call(values)
        as_tuple = isinstance(returned, tuple | list)
        results = [_result(parameters, value) for value in (returned if as_tuple else [returned])]
    if not results:
        raise TraceError(at_user(f"{parameters.name} returns nothing"))

    shapes = [tensor.extents for tensor in traced.values() if tensor.record.shape is not None]
    free = {extent.symbols[0] for shape in shapes for extent in shape if extent.lone_symbol is not None}
    free -= trace.reduced_symbols() | {s for shape in shapes if len(shape) > 1 for s in shape[-1].symbols}
    rows = math.prod(trace.example(Extent(1, (symbol,))) or 0 for symbol in free)
    batch = row_class(rows) if flexible and free else None
    with mlir_context():
        inputs = [(tensor.record, _marks(name, arguments[name])) for name, tensor in traced.items()]
        module = build_module(trace, parameters.name, _place(parameters), inputs, results, {"red.batch": batch})
        configure(module.operation, target, schedule)
        program = Program(module.operation)
    fixed = {name: argument for name, argument in arguments.items() if isinstance(argument, float | Static)}
    binder = functools.partial(parameters.bind_for_kernel, list(traced), fixed)
    return Traced(Kernel(program, binder, as_tuple), shapes, free, batch)


def _place(parameters: Parameters) -> tuple[str, int]:
    code = getattr(parameters.function, "__code__", None)
    ours = str(getattr(parameters.function, "__module__", "")).startswith("redsched.")
    return user_place() if code is None or ours else (code.co_filename, code.co_firstlineno)


def _result(parameters: Parameters, value: Any) -> Record:
    if value is None or isinstance(value, tuple | list | dict | str):
        file, line = _place(parameters)
        wanted = "a traced value or a flat tuple of them"
        raise TraceError(f"{file}:{line}: {parameters.name} must return {wanted}, not {value!r}")
    tensor = lift(value)
    dtype = float32 if tensor.weak and tensor.dtype.is_float else tensor.dtype
    return stretch(convert(tensor.record, dtype), tensor.extents)


def _marks(name: str, argument: Argument) -> dict[str, object]:
    if isinstance(argument, View):
        return {"red.name": name} | layout_marks(argument.layout.requirement())
    return {"red.name": name} | layout_marks(argument.requirement if isinstance(argument, Spec) else None)


def _placeholders(trace: Trace, arguments: dict[str, Argument], flexible: bool) -> dict[str, Tensor]:
    arrays = {
        name: it.layout if isinstance(it, View) else it for name, it in arguments.items() if isinstance(it, View | Spec)
    }
    top_rank = max((len(array.shape) for array in arrays.values()), default=0)
    tensors = {}
    for name, argument in arguments.items():
        if isinstance(argument, float):
            tensors[name] = Tensor(trace.record("argument", [], None, float64), float64, weak=True)
        elif name in arrays:
            sizes, dtype = arrays[name].shape, arrays[name].dtype
            # 0 and 1 behave unlike other extents, and the width of the widest arrays decides the schedule.
            widths = [len(sizes) - 1] if len(sizes) == top_rank > 1 and trace.pins_widths else []
            if widths and isinstance(argument, View) and not argument.layout.is_dense:  # vectors follow such an axis
                widths += [dim for dim, stride in enumerate(argument.layout.strides) if stride == 1]
            shape = tuple(
                trace.symbol(size) if size is None or (flexible and size > 1 and dim not in widths) else Extent(size)
                for dim, size in enumerate(sizes)
            )
            tensors[name] = Tensor(trace.record("argument", [], shape, dtype), dtype)
    return tensors
