"""Finding the integers that do not depend on data, and writing each as a linear form of an element's position."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mlir import ir
from redsched.passes.linalg.builder import ShapedBuilder

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops import elementwise
from redsched.dialect.shapes.equalities import MINUS_ONE
from redsched.dialect.shapes.extents import ONE, ZERO, Extent
from redsched.dialect.shapes.numbering import MAX_ELEMENTS
from redsched.dialect.syntax import attribute, dtype_of, producer, splat_value, table_value
from redsched.dtypes import bool_, finfo
from redsched.plan import evaluate, symbols_in

_TYPICAL_EXTENT = 2**20  # where a choice depends on a run-time extent, the one that suits a large extent is made
_MOST_EVALUATED = 2**22  # elements
_DEEPEST = 80  # chain of ops that is followed
_ORDERS = ("lt", "le", "gt", "ge")
_SAME_NUMBER = ("arith.index_cast", "arith.extsi", "arith.trunci", "arith.sitofp", "arith.extf")


class Linear(NamedTuple):
    """`offset`, plus for each axis in `steps` its step times the position along it. A boolean is 0 or 1."""

    offset: Extent
    steps: dict[int, Extent]


class Indices:
    """Analyses the values that a builder knows. A choice between extents becomes an assumption, and so a guard."""

    def __init__(self, builder: ShapedBuilder) -> None:
        self._builder, self._equalities = builder, builder.equalities
        self.quotients: dict[ir.Value, tuple[str, tuple[ir.Value, ...]]] = {}  # the op and operands of expanded ones
        self._forms: dict[ir.Value, Linear] = {}
        self._unknown: set[ir.Value] = set()
        self._arrays: dict[ir.Value, np.ndarray | None] = {}
        self._takes_arguments = False  # whether an integer argument may be taken for an extent, which is never negative

    def extent(self, value: ir.Value) -> Extent:
        """Returns the value of an integer that is used as a tensor's size. Refuses one that depends on data."""
        self._takes_arguments, self._unknown = True, set()
        form, self._takes_arguments = self.linear(value), False
        if form is None or form.steps:
            cause = "a kernel's shapes cannot depend on data"
            raise refuse(ir.Location.current, f"this extent does not follow from the arguments' shapes, and {cause}")
        return form.offset

    def require(self, condition: ir.Value) -> bool:
        """Makes a condition a guard of each call. Returns False if it depends on data or on positions."""
        op = producer(condition)
        if op and op.name == "arith.andi":
            return all([self.require(each) for each in op.operands])
        forms = [self.linear(each) for each in op.operands] if op and op.name in elementwise.COMPARISONS else [None]
        sides = [form.offset for form in forms if form and not form.steps]
        if op and len(sides) == 2 and _predicate(op) in (*_ORDERS, "eq"):
            if _predicate(op) == "eq" and self._equalities.unify(*sides):
                return True
            gaps = self._gaps(_predicate(op), *sides)
            self._builder.inference.assumed += gaps
            holds = all(gap.symbols or gap.factor >= 0 for gap in map(self._equalities.resolve, gaps))
        elif (form := self.linear(condition)) and not form.steps:
            holds = form.offset == ONE
        else:
            return False
        if not holds:
            raise refuse(ir.Location.current, "this assertion fails for the shapes that the function takes")
        return True

    def bounds(self, form: Linear, value: ir.Value) -> tuple[Extent, Extent] | None:
        """Returns the least and the greatest element of a value that has this form."""
        equalities, shape, ends = self._equalities, self._builder.shape(value), [form.offset, form.offset]
        for axis, step in form.steps.items():
            rises = equalities.is_never_negative(step)
            if not rises and not equalities.is_never_negative(step * MINUS_ONE):
                return None
            ends[rises] = equalities.add(ends[rises], step * equalities.subtract(shape[axis], ONE))
        return ends[0], ends[1]

    def linear(self, value: ir.Value, depth: int = 0) -> Linear | None:
        """Returns the form of a value, if it has one."""
        if value not in self._forms and value not in self._unknown and depth < _DEEPEST:
            form = self._derive(value, lambda each: self.linear(each, depth + 1))
            if form := (form if form and self._fits_type(form, value) else self._fit_to_array(value)):
                self._forms[value] = form
            else:
                self._unknown.add(value)
        if (form := self._forms.get(value)) is None:
            return None
        resolve, shape = self._equalities.resolve, self._builder.shape(value)
        steps = {axis: resolve(step) for axis, step in form.steps.items() if step != ZERO and shape[axis] != ONE}
        return Linear(resolve(form.offset), steps)

    def _fits_type(self, form: Linear, value: ir.Value) -> bool:
        dtype = dtype_of(value)
        if dtype is bool_ or not producer(value):
            return True
        most = 2 ** (finfo(dtype).nmant if dtype.is_float else 8 * dtype.itemsize - 1)
        ends = self.bounds(form, value)
        return bool(ends and all(abs(end.factor) < most and (dtype.itemsize == 8 or not end.symbols) for end in ends))

    def _derive(self, value: ir.Value, linear: Callable[[ir.Value], Linear | None]) -> Linear | None:
        op, known = producer(value), self._builder.inference
        if op is None:
            if value in known.integers and self._takes_arguments:
                known.declared.add(value)
            return Linear(known.integers[value], {}) if value in known.integers and value in known.declared else None
        if value in self.quotients:
            name, (dividend, divisor) = self.quotients[value][0], map(linear, self.quotients[value][1])
            return self._divide(name, dividend, divisor, value) if dividend and divisor else None
        if op.name == "arith.constant":
            number = splat_value(op)
            number = abs(number) if dtype_of(value) is bool_ else number
            return Linear(Extent(int(number)), {}) if math.isfinite(number) and number == int(number) else None
        if op.name == "tensor.dim":
            return Linear(known.integers[value], {})
        if op.name == "red.iota":
            return Linear(ZERO, {attribute(op, "axis"): ONE})
        if not op.operands or (first := linear(op.operands[0])) is None:
            return None
        if (places := self._builder.places(op)) is not None:
            return Linear(first.offset, {places[axis]: step for axis, step in first.steps.items()})
        if op.name == "arith.select":
            return None if first.steps else linear(op.operands[1 if first.offset == ONE else 2])
        if op.name == "arith.extui" or op.name in _SAME_NUMBER:
            return first if (dtype_of(op.operands[0]) is bool_) == (op.name == "arith.extui") else None
        second = linear(op.operands[1]) if len(op.operands) == 2 and op.name.startswith("arith.") else None
        return self._combine(op, first, second) if second else None

    def _sum(self, a: Linear, b: Linear, factor: Extent = ONE) -> Linear:
        add = self._equalities.add
        steps = {axis: add(a.steps.get(axis, ZERO), b.steps.get(axis, ZERO) * factor) for axis in a.steps | b.steps}
        return Linear(add(a.offset, b.offset * factor), {axis: step for axis, step in steps.items() if step != ZERO})

    def _combine(self, op: ir.Operation, a: Linear, b: Linear) -> Linear | None:
        name, nothing = op.name.removeprefix("arith."), Linear(ZERO, {})
        if dtype_of(op.operands[0]) is bool_:
            logic = {"andi": int.__and__, "ori": int.__or__, "xori": int.__xor__}.get(name)
            is_known = logic and not (a.steps or b.steps)
            return Linear(Extent(logic(a.offset.factor, b.offset.factor)), {}) if logic and is_known else None
        if name in ("addi", "addf", "subi", "subf"):
            return self._sum(a, b, ONE if name.startswith("add") else MINUS_ONE)
        if name == "muli" and not (a.steps and b.steps):
            return self._sum(nothing, *((b, a.offset) if b.steps else (a, b.offset)))
        if name in ("maxsi", "minsi"):
            is_first = self._compare("ge", a, b, op.result)
            is_first = False if is_first is None and self._compare("le", a, b, op.result) else is_first
            return None if is_first is None else a if is_first == (name == "maxsi") else b
        if name in ("divsi", "divui", "remsi", "remui"):
            return self._divide(name, a, b, op.result)
        if op.name not in elementwise.COMPARISONS:
            return None
        is_unsigned = name == "cmpi" and elementwise.INT_PREDICATES[attribute(op, "predicate")].startswith("u")
        if is_unsigned and not self._are_natural(a, b, op.result):
            return None
        holds = self._compare(_predicate(op), a, b, op.result)
        return None if holds is None else Linear(Extent(int(holds)), {})

    def _are_natural(self, a: Linear, b: Linear, value: ir.Value) -> bool:
        return all(self._compare("ge", each, Linear(ZERO, {}), value) for each in (a, b))

    def _divide(self, name: str, a: Linear, b: Linear, value: ir.Value) -> Linear | None:
        if a.steps or b.steps or b.offset == ZERO or not self._are_natural(a, b, value):
            return None
        top = self._equalities.add(a.offset, b.offset, MINUS_ONE) if "ceil" in name else a.offset
        quotient = Linear(self._equalities.floor_divide(top, b.offset), {})
        return self._sum(a, quotient, b.offset * MINUS_ONE) if "rem" in name else quotient

    def _gaps(self, predicate: str, a: Extent, b: Extent) -> list[Extent]:
        """Returns what must be 0 or more for a comparison to hold."""
        subtract, margin = self._equalities.subtract, ONE if predicate[1] == "t" else ZERO
        above, below = subtract(subtract(a, b), margin), subtract(subtract(b, a), margin)
        return [above, below] if predicate == "eq" else [above if predicate[0] == "g" else below]

    def _compare(self, predicate: str, a: Linear, b: Linear, value: ir.Value) -> bool | None:
        """Returns the outcome if it is the same for all elements of `value`."""
        if predicate in ("eq", "ne"):
            if any(self._compare(each, a, b, value) for each in ("gt", "lt")):
                return predicate == "ne"
            return predicate == "eq" if all(self._compare(each, a, b, value) for each in ("ge", "le")) else None
        difference, equalities = self._sum(a, b, MINUS_ONE), self._equalities
        if predicate not in _ORDERS or (ends := self.bounds(difference, value)) is None:
            return None
        gaps = [self._gaps(predicate, end, ZERO)[0] for end in ends]
        shortfalls = [equalities.subtract(MINUS_ONE, gap) for gap in gaps]
        for outcome, needed in ((True, gaps), (False, shortfalls)):
            if all(map(equalities.is_never_negative, needed)):
                return outcome
        if difference.steps:
            return None
        formula = equalities.formula(gaps[0])
        outcome = evaluate(formula, dict.fromkeys(symbols_in(formula), _TYPICAL_EXTENT)) >= 0
        if abs(evaluate(formula, dict.fromkeys(symbols_in(formula), 0))) < MAX_ELEMENTS:  # or else no extent reaches it
            self._builder.inference.assumed.append(gaps[0] if outcome else shortfalls[0])
        return outcome

    def _fit_to_array(self, value: ir.Value) -> Linear | None:
        array = None if dtype_of(value).is_float else self._array(value, 0)
        if array is None or not array.size:
            return None
        array = array.astype(np.int64)
        steps = {axis: int(np.diff(array, axis=axis).flat[0]) for axis, size in enumerate(array.shape) if size > 1}
        if any((np.diff(array, axis=axis) != step).any() for axis, step in steps.items()):
            return None
        return Linear(Extent(int(array.flat[0])), {axis: Extent(step) for axis, step in steps.items()})

    def _array(self, value: ir.Value, depth: int) -> np.ndarray | None:
        """Returns the elements of a value that depends on no argument. An axis may be left at 1 if they repeat."""
        if value not in self._arrays:
            op = producer(value)
            is_open = op is not None and depth < _DEEPEST and not dtype_of(value).is_narrow
            with np.errstate(all="ignore"):
                self._arrays[value] = self._evaluate(op, depth) if is_open else None
        return self._arrays[value]

    def _evaluate(self, op: ir.Operation, depth: int) -> np.ndarray | None:
        sizes, dtype = [extent.static for extent in self._builder.shape(op.results[0])], dtype_of(op.results[0]).numpy
        if op.name == "red.table":
            return table_value(op)
        if op.name == "arith.constant":
            return np.full([1] * len(sizes), splat_value(op)).astype(dtype)
        if op.name == "red.iota":
            lengths = [size if axis == attribute(op, "axis") else 1 for axis, size in enumerate(sizes)]
            count = math.prod(length or 0 for length in lengths)
            return np.arange(count, dtype=dtype).reshape(lengths) if 0 < count <= _MOST_EVALUATED else None  # type: ignore[arg-type]
        places, is_elementwise = self._builder.places(op), op.name in elementwise.ELEMENTWISE_OPS
        operands = list(op.operands) if is_elementwise else [op.operands[0]] if places is not None else []
        arrays = [array for each in operands if (array := self._array(each, depth + 1)) is not None]
        if not arrays or len(arrays) < len(operands):
            return None
        if places is not None:
            moved = {place: arrays[0].shape[axis] for axis, place in places.items()}
            order = sorted(range(arrays[0].ndim), key=lambda axis: places.get(axis, -1))
            return arrays[0].transpose(order).reshape([moved.get(axis, 1) for axis in range(len(sizes))])
        if math.prod(np.broadcast_shapes(*(array.shape for array in arrays))) > _MOST_EVALUATED:
            return None
        return np.asarray(elementwise.meaning_of(op.name, dtype, attribute(op, "predicate"))(*arrays))


def _predicate(op: ir.Operation) -> str:
    """The last two letters, which are all that matters for whole numbers."""
    return elementwise.COMPARISONS[op.name][attribute(op, "predicate")][-2:]
