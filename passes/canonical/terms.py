"""A fusion's maths as a graph in which equal computations are one object, and broadcasts are not ops."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.builder import number_attribute
from redsched.dialect.definition import ops_with
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.ops.record import Trait
from redsched.dialect.shapes.extents import ONE
from redsched.dialect.shapes.numbering import Shape
from redsched.dialect.syntax import to_python
from redsched.dtypes import BY_MLIR, DType

Attributes = tuple[tuple[str, Any], ...]
Dims = tuple[int | None, ...]

COMMUTATIVE = ops_with(Trait.COMMUTES)


@dataclass(eq=False)
class Term:
    """One result of an op, or an argument. `operands` are seen in the shapes in which the op takes them."""

    name: str
    operands: tuple[View, ...]
    attributes: Attributes
    shape: Shape
    element: ir.Type
    is_scalar: bool
    location: ir.Location
    siblings: list[Term]  # all the results of its op, in order
    arguments: int = 0  # a bit for each argument that it is computed from
    depth: int | None = 0  # the longest chain of elementwise ops that leads to it, or None after a reduction
    origin: ir.Value | None = None  # a value of the original function that has its elements

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return BY_MLIR[str(self.element)]

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, ir.FloatType)

    def attribute(self, name: str) -> Any:
        """Returns an attribute of its op as a Python value, or None."""
        value = dict(self.attributes).get(name)
        return to_python(value) if isinstance(value, ir.Attribute) else value


class View(NamedTuple):
    """A term, broadcast to `shape`. Its axis i becomes axis `dims[i]`, which is None for an axis of extent 1."""

    term: Term
    dims: Dims
    shape: Shape

    @classmethod
    def of(cls, term: Term) -> View:
        """Returns a term in its own shape."""
        return cls(term, tuple(None if extent == ONE else dim for dim, extent in enumerate(term.shape)), term.shape)

    @property
    def varying(self) -> list[int]:
        """The axes along which its elements may differ, in the order of the term's axes."""
        return [dim for dim in self.dims if dim is not None]

    @property
    def number(self) -> Any:
        """Its value if it is a constant, and None otherwise."""
        is_constant = self.term.name == "arith.constant" and self.term.is_scalar
        return to_python(self.term.attributes[0][1]) if is_constant else None

    def broadcast(self, dims: Sequence[int | None], shape: Shape) -> View:
        """Returns this view with its axis i as axis `dims[i]` of `shape`."""
        return View(self.term, tuple(None if dim is None else dims[dim] for dim in self.dims), shape)

    def operands(self, name: str) -> tuple[View, ...]:
        """Returns the operands in this view's shape if its term is the elementwise op `name`, and () if not."""
        if self.term.name != name:
            return ()
        return tuple(operand.broadcast(self.dims, self.shape) for operand in self.term.operands)


class TermGraph:
    """The terms of one function, in the order in which they were made. New ones get the current `location`."""

    def __init__(self, location: ir.Location) -> None:
        self.location = location
        self.terms: list[Term] = []
        self._known: dict[Hashable, list[Term]] = {}

    def add(
        self,
        name: str,
        operands: Sequence[View],
        attributes: Attributes,
        shape: Shape,
        elements: Sequence[ir.Type],
        is_scalar: bool = False,
    ) -> list[View]:
        """Returns the results of an op, one for each of `elements`. An op that is already there is not added again."""
        operands = tuple(operands)
        key = name, frozenset(operands) if name in COMMUTATIVE else operands, attributes, shape, *elements, is_scalar
        if (results := self._known.get(key)) is None:
            arguments = 0 if name == "tensor.dim" else reduce(or_, (each.term.arguments for each in operands), 0)
            depths = [operand.term.depth for operand in operands]
            depth = None
            if None not in depths and name not in (
                "red.reduce",
                "red.partial",
                "red.cutoff",
                "red.search",
                "red.group",
            ):
                depth = max(filter(None, depths), default=0) + (name in ELEMENTWISE)
            results = self._known[key] = []
            details = is_scalar, self.location, results, arguments, depth
            results += (Term(name, operands, attributes, shape, element, *details) for element in elements)
            self.terms += results
        return [View.of(term) for term in results]

    def constant(self, number: float, element: ir.Type, shape: Shape = ()) -> View:
        """Returns a number of the type `element`, broadcast to `shape`."""
        (scalar,) = self.add("arith.constant", (), (("value", number_attribute(number, element)),), (), [element], True)
        return scalar.broadcast((), shape)

    def elementwise(
        self, name: str, operands: Sequence[View], element: ir.Type | None = None, attributes: Attributes = ()
    ) -> View:
        """Returns an elementwise op, computed only over the axes along which an operand varies, and then broadcast.

        Its elements have the type `element`, by default that of the last operand.
        """
        shape, element = operands[-1].shape, element or operands[-1].term.element
        varying = sorted({dim for operand in operands for dim in operand.varying})
        # Axes of extent 1 are dropped, unless an operand has them of its own and would need a reshape to lose them.
        largest = max(operands, key=lambda operand: (len(operand.dims), operand.varying == varying))
        dims: Dims = tuple(varying)
        if largest.varying == varying:
            dims = largest.dims
        elif len(largest.dims) > len(varying):
            dims = tuple(dim if dim in varying else None for dim in range(len(shape)))
        own_shape = tuple(ONE if dim is None else shape[dim] for dim in dims)
        places = [dims.index(dim) if dim in varying else None for dim in range(len(shape))]
        narrowed = [operand.broadcast(places, own_shape) for operand in operands]
        is_scalar = all(operand.term.is_scalar for operand in operands)
        (result,) = self.add(name, narrowed, attributes, own_shape, [element], is_scalar)
        return View(result.term, dims, shape)
