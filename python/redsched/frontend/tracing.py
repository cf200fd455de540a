"""Running a fusion's body on traced values, and building the IR of what it recorded."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from mlir import ir

from redsched.dialect.context import mlir_context
from redsched.dialect.shapes.extents import Extent
from redsched.driver.compiler import configure, layout_attrs
from redsched.driver.training import add_statistics
from redsched.dtypes import float32, float64, int64
from redsched.errors import TraceError, at_user, user_place
from redsched.frontend import captures, methods, spellings  # noqa: F401 (`methods` gives values their methods)
from redsched.frontend.arguments import Argument, FusionParameters, Static
from redsched.frontend.emit import build_module
from redsched.frontend.promotion import convert, lift, stretch
from redsched.frontend.size import Size
from redsched.frontend.spec import Spec
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import Pin, Record, Trace
from redsched.runtime.shortcuts import Packing
from redsched.schedule.classes import row_class
from redsched.schedule.options import Schedule
from redsched.target import Target

Dimension = tuple[int, int]  # the number of a run-time argument, and one of its dimensions


@dataclass(frozen=True)
class TraceRequest:
    """What to trace a fusion for. Each array among its `arguments` is a `Spec`."""

    arguments: dict[str, Argument]
    target: Target
    schedule: Schedule
    # Whether the kernel should serve other extents too, wherever the function does not depend on them.
    flexible: bool = False
    pins_widths: bool = True  # whether a flexible kernel has the widths of its rows compiled in
    varying: frozenset[Dimension] = frozenset()  # these are known to vary, so a reduction over them leaves them open
    batch: int | None = None  # the row class to tune for, where the specs leave the rows open
    wanted: tuple[int, ...] = ()  # the run-time arguments whose gradients autograd will ask for
    reads_outside: bool = True  # whether the function may, so that it must be watched. That makes tracing slower.


@dataclass(frozen=True, eq=False)
class Recording:
    """What tracing has found, besides the IR."""

    packing: Packing
    results: int  # the function's own; any others are statistics for its backward pass
    row_dimensions: tuple[Dimension, ...]  # those whose product decides the row class
    batch: int | None  # the row class, if the rows may vary
    watch: captures.Watch
    pins: tuple[Pin, ...]


def trace_function(parameters: FusionParameters, request: TraceRequest) -> tuple[ir.Module, Recording]:
    """Runs the function on traced values, and returns its IR, with the target and the schedule written in."""
    trace, arguments = Trace(request.pins_widths), request.arguments
    trace.is_differentiated = bool(request.wanted)
    with trace.recording():
        records = _argument_records(trace, request)
        values = {name: _value(trace, each, records.get(name)) for name, each in arguments.items()}
        statics = [each.value for each in arguments.values() if isinstance(each, Static)]
        try:
            if request.reads_outside:
                returned, watch = captures.record(lambda: parameters.call(values), [parameters.function, *statics])
            else:
                returned, watch = parameters.call(values), captures.NOTHING_READ
        except TypeError as error:
            if refusal := spellings.explained(error):
                raise refusal from error
            raise
        items = returned if isinstance(returned, tuple | list) else [returned]
        lengths = tuple(len(item) if isinstance(item, list) else None for item in items)
        packing = lengths if items is returned else None
        results = [_result(parameters, each) for item in items for each in (item if isinstance(item, list) else [item])]
    if not results:
        raise TraceError(at_user(f"{parameters.name} returns nothing"))

    rows = _row_dimensions(trace, list(records.values()))
    count = math.prod(trace.example(extent) or 0 for extent in rows.values())
    batch = (request.batch or (row_class(count) if request.flexible else None)) if rows else None
    with mlir_context():
        layouts = {name: each.requirement for name, each in arguments.items() if isinstance(each, Spec)}
        inputs = [(record, {"red.name": name} | layout_attrs(layouts.get(name))) for name, record in records.items()]
        module = build_module(trace, parameters.name, _place(parameters), inputs, results, {"red.batch": batch})
        configure(module.operation, request.target, request.schedule)
    if request.wanted:
        add_statistics(module, request.wanted)
    return module, Recording(packing, len(results), tuple(rows), batch, watch, tuple(trace.pins))


def _row_dimensions(trace: Trace, arguments: list[Record]) -> dict[Dimension, Extent]:
    """Returns one dimension for each symbol that counts rows: it is neither reduced nor the width of a matrix."""
    shapes = [[trace.resolve(extent) for extent in record.shape or ()] for record in arguments]
    top_rank = max(map(len, shapes), default=0)
    widths = {symbol for shape in shapes if len(shape) == top_rank > 1 for symbol in trace.sources(shape[-1])}
    taken, found = trace.reduced_symbols() | widths, {}
    dimensions = [((number, dim), extent) for number, shape in enumerate(shapes) for dim, extent in enumerate(shape)]
    for dimension, extent in sorted(dimensions, key=lambda pair: pair[1].lone_symbol is None):
        if (symbols := trace.sources(extent)) and not symbols & taken:
            found[dimension], taken = extent, taken | symbols
    return found


def _place(parameters: FusionParameters) -> tuple[str, int]:
    code = getattr(parameters.function, "__code__", None)
    ours = str(getattr(parameters.function, "__module__", "")).startswith("redsched.")
    return user_place() if code is None or ours else (code.co_filename, code.co_firstlineno)


def _result(parameters: FusionParameters, value: Any) -> Record:
    if value is None or isinstance(value, tuple | list | dict | str):
        file, line = _place(parameters)
        wanted = "a traced value, or a tuple of such values and lists of them"
        raise TraceError(f"{file}:{line}: {parameters.name} must return {wanted}, not {value!r}")
    tensor = lift(value)
    dtype = float32 if tensor.weak and tensor.dtype.is_float else tensor.dtype
    return stretch(convert(tensor.record, dtype), tensor.extents)


def _value(trace: Trace, argument: Argument, record: Record | None) -> Any:
    """Returns what the function's body gets for an argument."""
    if isinstance(argument, Static):
        return argument.value
    assert record is not None
    if isinstance(argument, int):
        return Size(trace, record.attributes["extent"], is_argument=True)
    return Tensor(record, record.element, weak=record.shape is None)


def _argument_records(trace: Trace, request: TraceRequest) -> dict[str, Record]:
    """Records the run-time arguments. Each extent that the kernel may leave open is a new symbol."""
    run_time = {name: each for name, each in request.arguments.items() if not isinstance(each, Static)}
    specs = [each for each in run_time.values() if isinstance(each, Spec)]
    top_rank, records = max((len(spec.shape) for spec in specs), default=0), {}
    for number, (name, argument) in enumerate(run_time.items()):
        if isinstance(argument, Spec):
            # 0 and 1 behave unlike other extents, and the width of the widest arrays decides the schedule.
            widths = [len(argument.shape) - 1] if len(argument.shape) == top_rank > 1 and request.pins_widths else []
            if widths:  # vectors follow the contiguous axis
                widths += [dim for dim, stride in enumerate(argument.strides or ()) if stride == 1]
            shape = tuple(
                trace.symbol(size, varies=(number, dim) in request.varying)
                if size is None or (request.flexible and size > 1 and dim not in widths)
                else Extent(size)
                for dim, size in enumerate(argument.shape)
            )
            records[name] = trace.record("argument", [], shape, argument.dtype)
            trace.largest_argument = max(trace.largest_argument, math.prod(size or 1 for size in argument.shape))
        elif isinstance(argument, int):
            records[name] = trace.record("argument", [], None, int64, extent=trace.symbol(argument, varies=True))
        else:
            records[name] = trace.record("argument", [], None, float64)
    return records
