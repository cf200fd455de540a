"""Writing a graph of terms back as the body of its function."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from redsched.passes.canonical.expressions import TermBuilder
from redsched.passes.canonical.extents import Extents
from redsched.passes.canonical.terms import Term, View

from redsched.dialect.builder import tensor_type
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.shapes.extents import ONE, ZERO, is_ambiguous
from redsched.dialect.shapes.numbering import Shape
from redsched.dialect.syntax import create, static_shape

_TAKE_EXTENTS = ("red.slice", "red.group", "red.owners")  # as scalars among their operands


def write(builder: TermBuilder, results: Sequence[View]) -> None:
    """Replaces the ops of the builder's function by those of the terms that `results` need."""
    graph, function = builder.graph, builder.function
    live = {view.term for view in results}
    for term in reversed(graph.terms):
        if term in live:
            live.update(view.term for view in term.operands)
    writer = _TermWriter(builder.extents, {view.term: value for value, view in builder.arguments.items()})
    terminator = function.terminator
    with ir.InsertionPoint(terminator):
        # Ops keep their order. Constants and broadcasts are written just before their first use.
        for term in list(graph.terms):  # writing adds the terms of extents
            if term in live and term.name not in ("arith.constant", "tensor.dim"):
                writer.term(term)
        for number, (view, old) in enumerate(zip(results, function.results)):
            with old.location:
                terminator.operands[number] = writer.tensor(view, old.type, needs_extents=True)
    for op in reversed(function.ops):
        op.erase()


class _TermWriter:
    """Creates the op of each term and view once, at the current insertion point."""

    def __init__(self, extents: Extents, arguments: dict[Term, ir.Value]) -> None:
        self._extents, self._values = extents, arguments
        self._tensors: dict[tuple[View, ir.Type, bool], ir.Value] = {}

    def term(self, term: Term) -> ir.Value:
        """Returns the value of a term."""
        if term not in self._values:
            with term.location:
                types = [each.element for each in term.siblings]
                types = types if term.is_scalar else [tensor_type(term.shape, each) for each in types]
                operands = [self._operand(term, number) for number in range(len(term.operands))]
                if term.name == "red.iota" or (term.name == "red.reshape" and is_ambiguous(term.shape)):
                    operands += self._indices(term.shape, types[0])
                op = create(term.name, operands, types, dict(term.attributes))
            self._values.update(zip(term.siblings, op.results))
        return self._values[term]

    def tensor(self, view: View, kind: ir.Type, needs_extents: bool) -> ir.Value:
        """Returns a view as a tensor of the type `kind`. `needs_extents` says that its user does not give its shape."""
        value = self.term(view.term)
        if value.type == kind and view == View.of(view.term):
            return value
        unknown = [dim for dim in range(kind.rank) if kind.is_dynamic_dim(dim)]
        key = view, kind, needs_extents and not set(unknown) <= set(view.varying)
        if key not in self._tensors:
            self._tensors[key] = self._broadcast(value, *key)
        return self._tensors[key]

    def _operand(self, user: Term, number: int) -> ir.Value:
        view, is_elementwise = user.operands[number], user.name in ELEMENTWISE
        if user.name == "tensor.dim" and view == View.of(view.term):
            return self.term(view.term)
        if view.term.is_scalar and not view.shape and (user.is_scalar or user.name in _TAKE_EXTENTS):
            return self.term(view.term)
        return self.tensor(view, tensor_type(view.shape, view.term.element), needs_extents=not is_elementwise)

    def _broadcast(self, value: ir.Value, view: View, kind: ir.Type, has_extents: bool) -> ir.Value:
        source, varying = view.term, view.varying
        if len(view.dims) > len(view.shape):  # a broadcast cannot drop the axes of extent 1
            squeezed = tuple(extent for extent in source.shape if extent != ONE)
            squeezed_type = tensor_type(squeezed, source.element)
            is_open = static_shape(value).count(None) > 1 or ZERO in squeezed
            extents = self._indices(squeezed, squeezed_type) if is_open else []
            value, dims = create("red.reshape", [value, *extents], [squeezed_type]).result, varying
            if value.type == kind and varying == list(range(kind.rank)):
                return value
        else:
            free = (dim for dim in range(len(view.shape)) if dim not in varying)
            dims = [next(free) if dim is None else dim for dim in view.dims]
        extents = self._indices(view.shape, kind) if has_extents else []
        return create("red.broadcast", [value, *extents], [kind], {"dims": tuple(dims)}).result

    def _indices(self, shape: Shape, kind: ir.Type) -> list[ir.Value]:
        """Returns the extent operands of an op whose result has this shape and type."""
        return [self.term(self._extents.index(each).term) for dim, each in enumerate(shape) if kind.is_dynamic_dim(dim)]
