"""A function whose kernels are outlined. It allocates its results and cuts, and calls each kernel in turn."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import SHAPES, Buffer, Signature, fusions, is_outlined
from redsched.dialect.shapes.extents import ZERO, Extent, product
from redsched.dialect.shapes.formulas import from_map, to_extents
from redsched.dialect.shapes.numbering import Shape
from redsched.dialect.syntax import attribute, children, static_shape
from redsched.kernels.body import Body
from redsched.kernels.read import BodyReader

_OPS = ("red.alloc", "red.table", "func.call")


def hosts(module: ir.Operation) -> list[Host]:
    """Reads the functions of a module that are outlined, and not yet lowered."""
    return [Host(op) for op in fusions(module) if is_outlined(op)]


class Host(Signature):
    """A reading of such a function. `kernels` has the body of each by its name, in the order in which they run."""

    def __init__(self, op: ir.Operation) -> None:
        super().__init__(op)
        for child in (child for child in self.ops if child.name not in _OPS):
            raise refuse(child, f"'{child.name}' cannot stand beside outlined kernels; put the work in one of them")
        written = attribute(op, SHAPES)
        maps = [written.get(name) for name in ("derived", "assume")] if isinstance(written, dict) else [None]
        if not all(isinstance(each, ir.AffineMapAttr) for each in maps):
            raise refuse(op, f"'{SHAPES}' holds two affine maps, 'derived' and 'assume'")
        pairs, self.assumptions = map(from_map, maps)
        self.derived, self.sizes = list(zip(map(str, pairs[::2]), pairs[1::2])), {}
        symbols = written["assume"].value.n_symbols

        shapes = {}
        for value, attrs in zip(self.arguments, attribute(op, "arg_attrs", [{}] * len(self.arguments))):
            shapes[value] = _shape(op, value, attrs.get("red.shape"), symbols)
            if "red.size" in attrs:
                (self.sizes[value],) = to_extents(op, attrs["red.size"], symbols)
        allocated = [child.result for child in self.ops if child.name == "red.alloc"]
        for child in (child for child in self.ops if child.name != "func.call"):
            shapes[child.result] = _shape(child, child.result, attribute(child, "shape"), symbols)
        if len(set(self.results) & set(allocated)) != len(self.results):
            raise refuse(self.terminator, "each result must be a 'red.alloc' of its own")
        self._describe_buffers(shapes, symbols, [value for value in allocated if value not in self.results])

        calls = [child for child in self.ops if child.name == "func.call"]
        self.functions = {attribute(each, "sym_name"): each for each in children(op.parent, "func.func")}
        self.kernels: dict[str, Body] = {}
        buffers = self.readable | {buffer.value: buffer for buffer in self.outputs}
        for call in calls:
            name = call.attributes["callee"].value
            if name in self.kernels or len(call.results) or not children(self.functions[name]):
                raise refuse(call, "a kernel has a body, returns nothing, and is called once")
            self.kernels[name] = BodyReader(self, self.functions[name], [buffers[v] for v in call.operands]).read()
        stored = check_order(self, list(self.kernels.values()), calls)
        # A scatter fills no result.
        whole = {store.access.buffer for body in self.kernels.values() for store in body.stores if not store.scatter}
        stored -= set(self.outputs) - whole
        for buffer in (buffer for buffer in nonempty(self.stored) if buffer not in stored):
            raise refuse(buffer.value, f"no kernel stores {buffer.name}")


def _shape(place: ir.Operation, value: ir.Value, written: object, symbols: int) -> Shape:
    """Returns the shape of a buffer: that of its type, with what an attribute says for each `?`."""
    known = static_shape(value)
    shape = tuple(Extent(size or 0) for size in known) if written is None else to_extents(place, written, symbols)
    is_complete = written is not None or None not in known
    if not is_complete or len(shape) != len(known) or any(k not in (None, e.static) for k, e in zip(known, shape)):
        raise refuse(place, f"a buffer of the type {value.type} needs a shape that agrees with it")
    return shape


def nonempty(buffers: Sequence[Buffer]) -> list[Buffer]:
    return [buffer for buffer in buffers if product(buffer.shape) != ZERO]


def check_order(function: Signature, bodies: Sequence[Body], places: Sequence[ir.Operation]) -> set[Buffer]:
    """Returns all that the kernels store. Refuses one that stores a buffer again, or loads one too early."""
    stored: set[Buffer] = set()
    for body, place in zip(bodies, places):
        for buffer in body.loaded.intersection(function.cuts) - stored:
            raise refuse(place, f"a kernel loads {buffer.name}, which no earlier kernel stores")
        scattered = {store.access.buffer for store in body.stores if store.scatter}
        for buffer in body.stored:
            if buffer in stored and (buffer not in scattered or buffer in body.loaded):
                raise refuse(place, f"{buffer.name} is stored twice")
            stored.add(buffer)
    return stored
