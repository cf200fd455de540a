"""A fusion at the maths level: its values' shapes, with run-time extents as symbols, and its buffers."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.definition import MATHS_OPS, SHAPE_RULES
from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.ops.gradients import GRADIENT_OP_NAMES
from redsched.dialect.ops.loops import SCHEDULE_OPS
from redsched.dialect.shapes.extents import Extent, product
from redsched.dialect.shapes.numbering import MAX_ELEMENTS, Shape, Shapes
from redsched.dialect.syntax import attribute, attributes, children, descendants, dtype_of, is_tensor, producer
from redsched.dialect.verifier import check_kind, suggest
from redsched.dtypes import DType
from redsched.plan import Formula

DEFAULT_ALIGN = 16
MAX_FUSION_OPS = 20_000
DEFAULT_WIDTHS = 4096  # the most that a run-time width is assumed to be, unless `red.widths` says otherwise

MATHS = {f"red.{op.name}" for op in MATHS_OPS} | ELEMENTWISE | {"arith.constant", "tensor.dim"}
_TO_NEAREST_EVEN = 0  # in upstream's enum of rounding modes
_SCHEDULE = {f"red.{op.name}" for op in SCHEDULE_OPS}
COLUMNS, SHAPES = "red.columns", "red.shapes"
FUNCTION_ATTRIBUTES = (
    "red.schedule",
    "red.segments",
    COLUMNS,
    SHAPES,
    "red.batch",
    "red.unbounded",
    "red.widths",
    "red.assume",
    "red.any_divisor",
)
_BUFFER_ATTRIBUTES = ("red.name", "red.strides", "red.align", "red.extents", "red.shape", "red.size")


@dataclass(frozen=True, eq=False)
class Buffer:
    """An argument, a result or a cut, which are numbered in that order; or a table, whose number is negative."""

    number: int
    name: str
    value: ir.Value  # what the function reads from it, or for a result what it stores
    dtype: DType
    shape: Shape
    strides: Shape  # in elements
    align: int  # in bytes, of the address and of every run-time stride
    dense: bool

    @property
    def is_partial(self) -> bool:
        """Whether it is a cut whose first dimension has an entry for each resident block."""
        op = producer(self.value)
        return bool(
            op and ("partial" in op.attributes or (op.name == "red.cut" and producer(op.operands[0], "red.partial")))
        )


class Widths(NamedTuple):
    """The values of an extent that a kernel serves."""

    least: int
    most: int
    divisor: int


def entries(module: ir.Operation) -> list[ir.Operation]:
    """The functions of a module that can be compiled and called. The other ones with a body serve those.

    A private function serves others if a `red` op names it, or if it returns no tensor, as a combiner does.
    """

    def is_helper(function: ir.Operation) -> bool:
        if attribute(function, "sym_visibility") != "private":
            return False
        results = function.attributes["function_type"].value.results
        returns_tensor = any(isinstance(each, ir.RankedTensorType) for each in results)
        return not returns_tensor or attribute(function, "sym_name") in symbols_used(module)

    return [op for op in children(module, "func.func") if children(op) and not is_helper(op)]


def fusions(module: ir.Operation) -> list[ir.Operation]:
    """The entries of a module that are not yet lowered."""
    return [op for op in entries(module) if not is_lowered(op)]


def symbols_used(parent: ir.Operation) -> set[str]:
    """The symbols that the calls and the `red` ops inside `parent` name in their attributes."""
    values = [value for op in descendants(parent, ("red.", "func.call")) for value in attributes(op).values()]
    values += [item for value in values if isinstance(value, list) for item in value]
    return {value.value for value in values if isinstance(value, ir.FlatSymbolRefAttr)}


def remove_unused_helpers(module: ir.Operation) -> None:
    """Erases the private functions that are not entries, and that no op names."""
    kept = entries(module)
    helpers = [op for op in children(module, "func.func") if children(op) and op not in kept]
    while helpers:
        used = symbols_used(module)
        unused = [op for op in helpers if attribute(op, "sym_name") not in used]
        if not unused:
            return
        helpers = [op for op in helpers if op not in unused]
        for op in unused:
            op.erase()


def is_lowered(function: ir.Operation) -> bool:
    return "red.symbols" in function.attributes


def is_scheduled(function: ir.Operation) -> bool:
    return bool(children(function, "red.phase"))


def is_outlined(function: ir.Operation) -> bool:
    """Whether its maths has gone into the bodies of its kernels."""
    return SHAPES in function.attributes


def is_batch_invariant(function: ir.Operation) -> bool:
    written = attribute(function, "red.schedule", {})
    schedules = written if isinstance(written, list) else [written]
    return any(isinstance(each, dict) and each.get("batch_invariant") for each in schedules)


def unsettled(module: ir.Operation) -> list[ir.Operation]:
    """The fusions whose maths may still be rewritten, as no kernel and no complete schedule depends on it."""
    settled = [op for op in fusions(module) if is_outlined(op) or is_scheduled(op)]
    return [op for op in fusions(module) if op not in settled and not isinstance(attribute(op, "red.schedule"), list)]


def check_elementwise(op: ir.Operation) -> None:
    """Refuses what upstream allows in an elementwise op, but a kernel cannot do."""
    dtypes = [dtype_of(value) for value in (*op.operands, *op.results)]
    logical = op.name[6:] in ("andi", "ori", "xori", "select") or "cmp" in op.name or "ext" in op.name
    if op.name.endswith("i") and op.name in ELEMENTWISE and dtypes[0].kind == "b" and not logical:
        raise refuse(op, f"'{op.name}' does not take i1; extend it with arith.extui first")
    if "roundingmode" in op.attributes and attribute(op, "roundingmode") != _TO_NEAREST_EVEN:
        raise refuse(op, f"'{op.name}' can round only to_nearest_even in a fusion; remove its rounding mode")


class Signature:
    """The buffers of a fusion, and what is known of their extents. This holds before and after it is outlined."""

    sizes: dict[ir.Value, Extent]  # the integer arguments that serve as extents
    derived: list[tuple[str, Formula]]  # the symbols that are sums or quotients of others

    def __init__(self, op: ir.Operation) -> None:
        if len(op.regions[0].blocks) != 1:
            raise refuse(op, "a fusion is a single block; choose between values with arith.select")
        self.op = op
        self.name: str = attribute(op, "sym_name")
        self.arguments: list[ir.Value] = list(op.regions[0].blocks[0].arguments)
        *body, self.terminator = children(op)
        self.ops = [child for child in body if child.name not in _SCHEDULE]
        self.results: list[ir.Value] = list(self.terminator.operands)
        if not self.results or not all(map(is_tensor, self.results)):
            raise refuse(self.terminator, "a fusion returns one or more tensors; red.broadcast makes one of a scalar")
        for name in attributes(op):
            if name.startswith("red.") and name not in FUNCTION_ATTRIBUTES:
                raise refuse(op, f"a function has no attribute '{name}'; {suggest(name, FUNCTION_ATTRIBUTES)}")
        check_kind(op, "red.batch", attribute(op, "red.batch", 1), "count")
        self.given_widths = self._read_widths()

    def _describe_buffers(self, shapes: dict[ir.Value, Shape], symbols: int, cuts: list[ir.Value]) -> None:
        """Run-time strides get the symbols after those of the shapes."""
        self._shapes, self.symbols = shapes, symbols
        self.stride_symbols: set[int] = set()
        self.inputs = self._describe(self.arguments, 0, "arg", attribute(self.op, "arg_attrs"))
        self.outputs = self._describe(self.results, len(self.inputs), "result", attribute(self.op, "res_attrs"))
        self.cuts = self._describe(cuts, len(self.inputs) + len(self.outputs), "cut", None)
        self.stored = self.outputs + self.cuts
        tables = [child.result for child in self.ops if child.name == "red.table"]
        self.tables = self._describe(tables, -1 - len(tables), "table", None)
        self.readable = {buffer.value: buffer for buffer in self.inputs + self.cuts + self.tables}

    def shape(self, value: ir.Value) -> Shape:
        return self._shapes[value]

    def widths(self, extent: Extent) -> Widths:
        """What is known of an extent that is used as a width."""
        if extent.static is not None:
            return Widths(extent.factor, extent.factor, extent.factor)
        assumed = Widths(extent.factor, max(1, DEFAULT_WIDTHS // extent.factor) * extent.factor, extent.factor)
        return self.given_widths.get(str(extent), assumed)

    def divisor(self, extent: Extent) -> int:
        """A number that divides every value of `extent`."""
        rests = ((extent.over(Extent.parse(name)), widths) for name, widths in self.given_widths.items())
        return max((rest.factor * widths.divisor for rest, widths in rests if rest), default=extent.factor, key=abs)

    def _read_widths(self) -> dict[str, Widths]:
        given = attribute(self.op, "red.widths", {})
        for name, value in given.items() if isinstance(given, dict) else [("", given)]:
            known = re.fullmatch(r"s\d+(\*s\d+)*(\*[1-9]\d*)?", name) and isinstance(value, tuple) and len(value) == 3
            if not known or min(value) < 1 or not value[0] <= value[1] <= MAX_ELEMENTS:
                raise refuse(self.op, "'red.widths' is written as {s1 = array<i64: least, most, divisor>}")
        return {name: Widths(*value) for name, value in given.items()}

    def _describe(
        self, values: list[ir.Value], first: int, stem: str, attrs: list[dict[str, Any]] | None
    ) -> list[Buffer]:
        buffers = []
        for index, value in enumerate(values):
            own_attrs = attrs[index] if attrs else {}
            for key in own_attrs:
                if key.startswith("red.") and key not in _BUFFER_ATTRIBUTES:
                    raise refuse(
                        self.op, f"{stem} {index} has no attribute '{key}'; {suggest(key, _BUFFER_ATTRIBUTES)}"
                    )
            name = str(own_attrs.get("red.name", f"{stem}{index}"))
            shape, dtype = self.shape(value), dtype_of(value)
            align = own_attrs.get("red.align", DEFAULT_ALIGN)
            if type(align) is not int or align < dtype.itemsize or align & (align - 1):
                raise refuse(self.op, f"'red.align' of {name} must be a power of two, {dtype.itemsize} bytes or more")
            layout = own_attrs.get("red.strides")
            strides = self._strides(name, shape, layout)
            align = min(align, DEFAULT_ALIGN)
            buffers.append(Buffer(first + index, name, value, dtype, shape, strides, align, layout is None))
        return buffers

    def _strides(self, name: str, shape: Shape, layout: Any) -> Shape:
        if layout is None:
            return tuple(product(shape[dim + 1 :]) for dim in range(len(shape)))
        if not isinstance(layout, ir.StridedLayoutAttr) or len(layout.strides) != len(shape) or layout.offset:
            raise refuse(self.op, f"'red.strides' of {name} must be a strided<[...]> of {len(shape)} strides")
        strides = []
        for stride in layout.strides:
            if stride == ir.ShapedType.get_dynamic_stride_or_offset():
                self.stride_symbols.add(self.symbols)
                strides.append(Extent(1, (self.symbols,)))
                self.symbols += 1
            else:
                strides.append(Extent(stride))
        return tuple(strides)


class Function(Signature):
    """A reading of a fusion's maths. It is stale once those ops change. Gradient ops need `with_gradients`."""

    def __init__(self, op: ir.Operation, with_gradients: bool = False) -> None:
        if is_outlined(op):
            raise refuse(
                op, "this function's kernels are outlined, so it has no maths left; use the IR from before that"
            )
        self._check_ops(op, with_gradients)
        super().__init__(op)
        self.shapes = Shapes(op, self.ops, SHAPE_RULES)
        self.sizes, self.derived = self.shapes.sizes, [(f"s{n}", each) for n, each in self.shapes.derived.items()]
        cuts = [child.result for child in self.ops if child.name == "red.cut"]
        self._describe_buffers(self.shapes.of, self.shapes.symbols, cuts)

    @staticmethod
    def _check_ops(function: ir.Operation, with_gradients: bool) -> None:
        block = function.regions[0].blocks[0]
        ops = [op.operation for op in block.operations if op.operation.name not in _SCHEDULE][:-1]
        if len(ops) > MAX_FUSION_OPS:
            raise refuse(function, f"{len(ops)} operations are above a fusion's limit of {MAX_FUSION_OPS}; split it")
        for op in ops:
            if op.name in MATHS:
                check_elementwise(op)
            elif op.name not in GRADIENT_OP_NAMES:
                advice = "use arith, math and red ops on tensors, or run convert-linalg-to-red first"
                raise refuse(op, f"'{op.name}' cannot stand in a fusion; {advice}")
            elif not with_gradients:
                raise refuse(op, f"'{op.name}' is still there; run red-differentiate first")
        for value in block.arguments:
            dtype_of(value)

    def add_cut(self, cut: ir.Operation) -> Buffer:
        """Takes note of a new `red.cut`. Its buffer's number is right only once the function is read again."""
        self._shapes[cut.result] = self.shape(cut.operands[0])
        (buffer,) = self._describe([cut.result], len(self.inputs) + len(self.stored), "cut", None)
        self.cuts.append(buffer)
        self.stored.append(buffer)
        self.readable[buffer.value] = buffer
        return buffer

    def source_of(self, buffer: Buffer) -> ir.Value:
        """Returns the value that a kernel computes for a result or a cut."""
        return buffer.value.owner.operands[0] if buffer in self.cuts else buffer.value

    def reduced_width(self, op: ir.Operation) -> Extent:
        """Returns how many elements go into each total of a reduction, or lie along a scan."""
        return product(self.shape(op.operands[0])[dim] for dim in attribute(op, "axes"))

    def column_dims(self, buffer: Buffer) -> tuple[int, ...] | None:
        """Returns the dimensions of a stored buffer that `red.columns` names as the columns of its kernel."""
        given = attribute(self.op, COLUMNS, {})
        dims = given.get(f"store{self.stored.index(buffer)}") if isinstance(given, dict) else given
        if dims is not None and (
            not isinstance(dims, tuple) or list(dims) != sorted(set(dims) & set(range(len(buffer.shape))))
        ):
            form = "'red.columns' is written as {store0 = array<i64: 2, 3>}"
            raise refuse(self.op, f"{form}, with dimensions of that result or cut in rising order")
        return dims
