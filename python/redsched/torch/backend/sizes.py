"""The symbolic sizes of a region: how its text names them, and which graph nodes supply them at run time.

Once a graph is partitioned, nothing may compare symbolic sizes with Python's operators. That adds a guard, and a
backward graph is compiled after its forward graph's guards have been fixed, so the guard would never be checked.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

Sources = dict[sympy.Expr, tuple[fx.Node, int | None]]  # a node, and its dimension if it is a tensor


class Unsupported(Exception):
    """A region must be left to Inductor, for the reason that this gives."""


def hint(size: Any) -> int:
    """A size in the call that is being compiled, without guarding on it. One that depends on data counts as 2."""
    value = size if isinstance(size, int) else size.node.hint
    return 2 if value is None else int(value)


def always_equal(a: Any, b: Any) -> bool:
    """Whether two sizes are equal in every call that the graph serves."""
    return bool(statically_known_true(a == b))


def constant_value(size: Any) -> int | None:
    """The value of a size that is the same in every call that the graph serves, or else None."""
    return hint(size) if always_equal(size, hint(size)) else None


def sources_among(nodes: Iterable[fx.Node]) -> Sources:
    """The first of the nodes that gives each symbolic size."""
    sources: Sources = {}
    for node in nodes:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            sources.setdefault(value.node.expr, (node, None))
        for dim, size in enumerate(getattr(value, "shape", ())):
            if isinstance(size, torch.SymInt):
                sources.setdefault(size.node.expr, (node, dim))
    return sources


class Sizes:
    """Writes each size as an integer times a product of atoms, such as `4 * batch * (length - 1)`.

    An atom is a symbolic expression whose value the region's operator is given. A size is split into its factors only
    if a reshape needs them. Any other is one atom, which a fusion can equate with whatever it meets.
    """

    def __init__(self, operands: Iterable[fx.Node], of_graph: Sources, reshaped: Iterable[Any]) -> None:
        """Takes the region's operands, the sizes of the graph's inputs, and the sizes that its reshapes relate."""
        self._reshaped = {size.node.expr for size in reshaped if isinstance(size, torch.SymInt)}
        self.atoms: list[sympy.Expr] = []
        self._sources = ChainMap(sources_among(operands), of_graph)

    def encode(self, size: Any) -> list[int]:
        """The size as [integer, atom number, ...]."""
        if (value := constant_value(size)) is not None:
            return [value]
        factor, powers = self._factors(size) or (1, [(size.node.expr, 1)])
        if not self._is_known(powers[0][0]):
            raise Unsupported(f"no input gives the size {size}")
        self.atoms += [atom for atom, _ in powers if atom not in self.atoms]
        return [int(factor), *(self.atoms.index(atom) for atom, power in powers for _ in range(power))]

    def _factors(self, size: torch.SymInt) -> tuple[int, list[tuple[sympy.Expr, int]]] | None:
        """An integer and atoms with their powers, if the size should be and can be written as their product."""
        if size.node.expr not in self._reshaped:
            return None
        factor, parts = sympy.factor(size.node.expr).as_coeff_mul()
        powers = [part.as_base_exp() for part in parts]
        is_product = factor.is_Integer and factor > 0 and all(n.is_Integer and n > 0 for _, n in powers)
        # Two negative factors would make a size too, but a fusion's sizes cannot be negative.
        are_sizes = all(self._is_known(a) and size.node.shape_env.bound_sympy(a).lower >= 0 for a, _ in powers)
        return (factor, powers) if is_product and are_sizes else None

    def hint(self, atom: sympy.Expr) -> int:
        """The value of an atom in the call that is being compiled."""
        if atom not in self._sources:
            return int(atom.subs({symbol: self.hint(symbol) for symbol in atom.free_symbols}))
        node, dim = self._sources[atom]
        return hint(node.meta["val"] if dim is None else node.meta["val"].shape[dim])

    def _is_known(self, atom: sympy.Expr) -> bool:
        return atom in self._sources or all(symbol in self._sources for symbol in atom.free_symbols)

    def node(self, graph: fx.Graph, atom: sympy.Expr) -> fx.Node:
        """The node that gives an atom. If the graph lacks one, it is added at the insertion point."""
        if atom in self._sources:
            node, dim = self._sources[atom]
            return node if dim is None else _with_value(graph.call_function(torch.ops.aten.sym_size.int, (node, dim)))
        tracer = GraphAppendingTracer(graph)
        symbols = {symbol: fx.Proxy(self.node(graph, symbol), tracer) for symbol in atom.free_symbols}
        return _with_value(sympy_interp(PythonReferenceAnalysis, symbols, atom).node)


def _with_value(node: fx.Node) -> fx.Node:
    """Gives a new node, and the new nodes that it reads, their symbolic values."""
    if "val" not in node.meta:
        node.meta["val"] = node.target(*fx.map_arg(node.args, lambda source: _with_value(source).meta["val"]))
    return node
