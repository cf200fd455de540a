"""Replacing each region of an ATen graph by a call of its program."""

from __future__ import annotations

import functools
import json
import logging
import operator
from collections import Counter
from typing import Any

import sympy
import torch
from torch import fx
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx.experimental.symbolic_shapes import statically_known_true

import redsched as rs
from redsched.kernel import default_target
from redsched.runtime.arrays import HOST
from redsched.torch.backend import preparation, program, regions
from redsched.torch.backend.regions import hint, is_reduction, is_tensor, name_of, value_of
from redsched.torch.backend.rules import GENERATORS, VIEWS

log = logging.getLogger("redsched.torch.backend")


class _Unsupported(Exception):
    pass


class _Region:
    """A region's text, and the nodes that its call takes and replaces."""

    def __init__(self, members: list[fx.Node], paths: regions.Paths) -> None:
        self.members, self.outputs, self._paths = members, regions.outputs(members), paths
        self.device = value_of(members[0]).device
        sources = dict.fromkeys(source for node in members for source in node.all_input_nodes if is_tensor(source))
        self.inputs = [source for source in sources if source not in members]
        if not self.outputs or not any(value_of(node).device == self.device for node in self.inputs):
            raise _Unsupported("it reads no tensor, or nothing uses it")
        self._numbers = {node: number for number, node in enumerate(self.inputs + members)}
        self.atoms: list[Any] = []
        self._source = functools.cache(self._find)
        data = {
            "name": "_".join(dict.fromkeys(str(name_of(node)) for node in members if is_reduction(node))),
            "inputs": [self._shape(node) if value_of(node).device == self.device else None for node in self.inputs],
            "steps": [self._step(node) for node in members],
            "outputs": [[self._numbers[node], _order(value_of(node))] for node in self.outputs],
        }
        self.text = json.dumps(data | {"atoms": len(self.atoms)}, separators=(",", ":"))
        self.sources = list(filter(None, map(self._source, self.atoms)))

    def _size(self, size: Any) -> list[int]:
        if isinstance(size, int):
            return [size]
        factor, rest = sympy.factor(size.node.expr).as_coeff_mul()
        powers = [part.as_base_exp() for part in rest]
        if not factor.is_Integer or factor < 1 or not all(power.is_Integer and power > 0 for _, power in powers):
            powers = []
        if not powers or not all(self._source(atom) for atom, _ in powers):
            factor, powers = 1, [(size.node.expr, 1)]
        if not self._source(powers[0][0]):
            raise _Unsupported(f"no node before it has the size {size}")
        self.atoms += [atom for atom, _ in powers if atom not in self.atoms]
        return [int(factor), *(self.atoms.index(atom) for atom, power in powers for _ in range(power))]

    def _shape(self, node: fx.Node) -> list[list[int]]:
        return [self._size(size) for size in value_of(node).shape]

    def _encode(self, item: Any) -> Any:
        if isinstance(item, fx.Node):
            if is_tensor(item):
                return {"value": self._numbers[item]}
            if not statically_known_true(value_of(item) > 0):  # as the length of an array must be
                raise _Unsupported(f"it computes with the symbolic integer {value_of(item)}")
            return {"size": self._size(value_of(item))}
        if isinstance(item, tuple | list):
            return [self._encode(each) for each in item]
        return item if isinstance(item, int | float | None) else str(item)

    def _step(self, node: fx.Node) -> list[Any]:
        name, args = name_of(node), list(node.args)
        if name in VIEWS:  # the result's shape says it all
            args = args[:1]
        elif name in GENERATORS and name != "scalar_tensor":
            args[0] = None
        kwargs = {key: self._encode(item) for key, item in node.kwargs.items() if key != "device"}
        return [name, self._shape(node), str(value_of(node).dtype).removeprefix("torch."), self._encode(args), kwargs]

    def _find(self, atom: Any) -> tuple[fx.Node, int | None] | None:
        """A node before the region that is this size, or has it as a dimension."""
        first = self._paths.order[self.members[0]]
        earlier = (node for node, number in self._paths.order.items() if number < first)
        for node in (*self.inputs, *earlier):
            value = node.meta.get("val")
            for dim, size in enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]:
                if isinstance(size, torch.SymInt) and size.node.expr == atom:
                    return node, dim
        return None

    def size_values(self) -> list[Any]:
        return [value_of(node) if dim is None else value_of(node).shape[dim] for node, dim in self.sources]

    def compile(self) -> rs.Kernel:
        """For the sizes of this call, so that whatever cannot be compiled is found while it can still be left."""
        loaded, sizes = program.load(self.text), [hint(size) for size in self.size_values()]
        specs: list[Any] = [
            1.0 if shape is None else _spec(value) for shape, value in zip(loaded.inputs, map(value_of, self.inputs))
        ]
        specs += [rs.Spec((sizes[atom],), rs.float32) for atom in loaded.unmeasured]
        kernel = loaded.fusion.compile(
            *specs, target=default_target(HOST if self.device.index is None else self.device.index)
        )
        for node, slot in zip(self.outputs, kernel.plan.results):
            if slot.shape != tuple(map(hint, value_of(node).shape)):
                raise _Unsupported(f"its rule gives {node.name} the shape {slot.shape}")
        return kernel

    def replace(self, graph: fx.Graph) -> None:
        last = self.members[-1]
        with graph.inserting_before(last.next):
            sizes = [
                node if dim is None else graph.call_function(torch.ops.aten.sym_size.int, (node, dim))
                for node, dim in self.sources
            ]
            for node, value in zip(sizes, self.size_values()):
                node.meta["val"] = value
            call = graph.call_function(program.fused, (self.text, self.inputs, sizes, self.device))
            with value_of(last).fake_mode:
                call.meta["val"] = program.fused(*fx.map_arg(call.args, lambda node: node.meta["val"]))
            for number, old in enumerate(self.outputs):
                new = graph.call_function(operator.getitem, (call, number))
                new.meta["val"] = call.meta["val"][number]
                old.replace_all_uses_with(new)
        for node in reversed(self.members):
            if not node.users:
                graph.erase_node(node)
        stable_topological_sort(graph)


def _order(value: torch.Tensor) -> list[int]:
    """Dimensions from the outermost in memory: a result keeps its layout, so channels-last work stays that."""
    strides = [hint(stride) for stride in value.stride()]
    moving = [dim for dim, size in enumerate(value.shape) if hint(size) > 1]
    ranked = iter(sorted(moving, key=lambda dim: -strides[dim]) if all(strides[dim] for dim in moving) else moving)
    return [next(ranked) if dim in moving else dim for dim in range(value.dim())]


def _spec(value: torch.Tensor) -> rs.Spec:
    shape, strides = (tuple(map(hint, sizes)) for sizes in (value.shape, value.stride()))
    return rs.Spec(shape, value.dtype, strides)


def _describe(node: fx.Node) -> str:
    x = value_of(node.args[0])
    return f"{node.name} of {str(x.dtype).removeprefix('torch.')}{list(x.shape)}"


def take_reductions(graph: fx.Graph) -> None:
    """The largest reductions choose first, so that small ones join them."""
    preparation.narrow_before_widening(graph)
    seeds = sorted(filter(is_reduction, graph.nodes), key=lambda node: -regions.elements(node.args[0]))
    settled, paths = set[fx.Node](), regions.Paths(graph)
    for seed in seeds:
        if seed in settled:
            continue
        members, names = [seed], _describe(seed)
        try:
            if cause := regions.obstacle(seed):
                raise _Unsupported(cause)
            members = regions.grow(seed, paths, settled)
            names = ", ".join(_describe(node) for node in members if is_reduction(node))
            region = _Region(members, paths)
            kernel = region.compile()
        except (_Unsupported, rs.Error) as error:
            log.info("left to Inductor: %s, because %s", names, error)
        else:
            clusters = [launch.cluster[0] if launch.cluster else 0 for launch in kernel.launches]
            log.info("taken: %s, with %d nodes in all; kernels by cluster size: %s", names, len(members), clusters)
            region.replace(graph)
            paths = regions.Paths(graph)
        settled.update(filter(is_reduction, members))
    calls = [node for node in graph.nodes if node.op == "call_function" and is_tensor(node)]
    others = [node for node in calls if not is_reduction(node) and node.target not in (program.fused, operator.getitem)]
    for has_rule, cause in ((True, "they adjoin no reduction, or cost nothing"), (False, "there is no rule for them")):
        counts = Counter(str(node.target) for node in others if (name_of(node) is not None) == has_rule)
        if counts:
            log.info("left to Inductor: %s, because %s", ", ".join(f"{n} x {op}" for op, n in counts.items()), cause)
