"""Replacing each region of an ATen graph by a call of its program."""

from __future__ import annotations

import json
import logging
import operator
from collections import Counter
from typing import Any

import torch
from torch import fx
from torch._inductor.pattern_matcher import stable_topological_sort

import redsched as rs
from redsched.driver.kernel import default_target
from redsched.runtime.arrays import HOST
from redsched.torch.backend import preparation, program, regions, rounding
from redsched.torch.backend.regions import is_reduction, is_tensor, name_of, value_of
from redsched.torch.backend.rules import GENERATORS, VIEWS
from redsched.torch.backend.sizes import Sizes, Unsupported, constant_value, hint

log = logging.getLogger("redsched.torch.backend")
aten = torch.ops.aten


class _Region:
    """A region's text, and the nodes that its call takes and replaces."""

    def __init__(self, members: list[fx.Node], paths: regions.Paths) -> None:
        self.members, self.outputs = members, regions.outputs(members)
        self.device = value_of(members[0]).device
        sources = dict.fromkeys(source for node in members for source in node.all_input_nodes if source not in members)
        self.inputs = list(filter(is_tensor, sources))
        if not self.outputs or not any(value_of(node).device == self.device for node in self.inputs):
            raise Unsupported("it reads no tensor, or nothing uses it")
        earlier = [node for node, number in paths.order.items() if number < paths.order[members[0]]]
        reshaped = [value_of(each) for node in filter(regions.regroups, members) for each in (node, node.args[0])]
        self._sizes = Sizes([*sources, *earlier], [size for value in reshaped for size in value.shape])
        self._values = {node: number for number, node in enumerate(self.inputs + members)}
        self._numbers: list[fx.Node] = []  # the symbolic integers and floats that members compute with
        data = {
            "name": "_".join(dict.fromkeys(str(name_of(node)) for node in members if is_reduction(node))),
            "inputs": [self._shape(node) for node in self.inputs],
            "steps": [self._step(node) for node in members],
            "outputs": [[self._values[node], _order(value_of(node))] for node in self.outputs],
        }
        self.text = json.dumps(data | {"atoms": len(self._sizes.atoms)}, separators=(",", ":"))

    def _shape(self, node: fx.Node) -> list[program.Size]:
        return [self._sizes.encode(size) for size in value_of(node).shape]

    def _encode(self, item: Any) -> Any:
        if isinstance(item, fx.Node):
            if is_tensor(item):
                return {"value": self._values[item]}
            self._numbers += [item] * (item not in self._numbers)
            return {"number": self._numbers.index(item)}
        if isinstance(item, tuple | list):
            return [self._encode(each) for each in item]
        return item if isinstance(item, int | float | None) else str(item)

    def _step(self, node: fx.Node) -> program.Step:
        name, args = str(name_of(node)), list(node.args)
        shape, dtype = self._shape(node), str(value_of(node).dtype).removeprefix("torch.")
        kwargs = {key: item for key, item in node.kwargs.items() if key != "device"}
        if name in VIEWS:  # the result's shape says it all
            only_adds_units = [size for size in shape if size != [1]] == self._shape(args[0])
            args, kwargs = [args[0], [size == [1] for size in shape] if only_adds_units else None], {}
        elif name in GENERATORS and name != "scalar_tensor":
            args[0] = None
        kwargs = {key: self._encode(item) for key, item in kwargs.items()}
        return program.Step(name, shape, dtype, self._encode(args), kwargs, str(node.target), rounding.is_rounded(node))

    def compile(self) -> rs.Kernel:
        """Compiles the region with every symbolic size unknown, so that it is taken only if it serves them all."""
        loaded = program.load(self.text)
        # Integers are given as 2, because 0 and 1 may get kernels of their own.
        numbers = [1.0 if isinstance(value_of(node), float | torch.SymFloat) else 2 for node in self._numbers]
        kernel = loaded.fusion.compile(
            *(_spec(value_of(node)) for node in self.inputs),
            *[2] * len(loaded.passed_atoms),
            *numbers,
            target=default_target(HOST if self.device.index is None else self.device.index),
        )
        for node, slot in zip(self.outputs, kernel.plan.results):
            wanted, shape = [constant_value(size) for size in value_of(node).shape], slot.shape or ()
            if len(shape) != len(wanted) or any(a is not None and a != b for a, b in zip(wanted, shape)):
                raise Unsupported(f"its rule gives {node.name} the shape {shape}")
        return kernel

    def replace(self, graph: fx.Graph) -> None:
        """Puts one call of the region's program in place of its members."""
        last = self.members[-1]
        with graph.inserting_before(last.next), value_of(last).fake_mode:
            tensors = [_on_device(graph, node, self.device) for node in self.inputs]
            call = _call(graph, program.fused, self.text, tensors, self._sizes.nodes(graph), self.device, self._numbers)
            for number, old in enumerate(self.outputs):
                old.replace_all_uses_with(_call(graph, operator.getitem, call, number))
        for node in reversed(self.members):
            if not node.users:
                graph.erase_node(node)
        stable_topological_sort(graph)


def _call(graph: fx.Graph, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """Adds a node, with its fake value."""
    node = graph.call_function(target, args, kwargs)
    node.meta["val"] = target(*fx.map_arg(args, lambda source: source.meta["val"]), **kwargs)
    return node


def _on_device(graph: fx.Graph, node: fx.Node, device: torch.device) -> fx.Node:
    """Brings a 0-d CPU tensor, which is also how a Python float that changes arrives, to the region's device.

    If the region read it on the host, a CUDA graph would replay the first value for ever. A product with 1 on the
    device leaves the transfer to Inductor, which passes a kernel argument, or copies ahead of the CUDA graph.
    """
    if value_of(node).device == device:
        return node
    one = _call(graph, aten.full.default, [], 1, dtype=value_of(node).dtype, device=device)
    return _call(graph, aten.mul.Tensor, one, node)


def _order(value: torch.Tensor) -> list[int]:
    """Dimensions from the outermost in memory: a result keeps its layout, so channels-last work stays that."""
    strides = [hint(stride) for stride in value.stride()]
    moving = [dim for dim, size in enumerate(value.shape) if hint(size) > 1]
    ranked = iter(sorted(moving, key=lambda dim: -strides[dim]) if all(strides[dim] for dim in moving) else moving)
    return [next(ranked) if dim in moving else dim for dim in range(value.dim())]


def _spec(value: torch.Tensor) -> rs.Spec:
    """A tensor with None for each size that varies. One whose strides vary is described as dense."""
    shape, strides = ([constant_value(size) for size in sizes] for sizes in (value.shape, value.stride()))
    return rs.Spec(shape, value.dtype, None if None in (*shape, *strides) else strides)


def _describe(members: list[fx.Node]) -> str:
    """The reductions among the nodes, each with the type and shape of its operand."""
    operands = {node.name: value_of(node.args[0]) for node in members if is_reduction(node)}
    return ", ".join(f"{name} of {str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for name, x in operands.items())


def _compile_around(seed: fx.Node, paths: regions.Paths, settled: set[fx.Node]) -> tuple[_Region, rs.Kernel]:
    """The region around a reduction, and its kernel.

    A graph may know that two products of sizes are equal when their factors are not, which a fusion cannot express.
    The reshapes that make such products are then left outside: first those of small tensors, and then all.
    """
    refused = set(settled)
    while True:
        members = regions.grow(seed, paths, refused)
        try:
            region = _Region(members, paths)
            return region, region.compile()
        except rs.TraceError:
            if not (reshapes := set(filter(regions.regroups, members))):
                raise
            size = regions.elements(seed.args[0])
            refused |= {node for node in reshapes if regions.elements(node) < size} or reshapes


def take_reductions(graph: fx.Graph) -> None:
    """The largest reductions choose first, so that small ones join them."""
    preparation.narrow_before_widening(graph)
    seeds = sorted(filter(is_reduction, graph.nodes), key=lambda node: -regions.elements(node.args[0]))
    settled, paths = set[fx.Node](), regions.Paths(graph)
    for seed in seeds:
        if seed in settled:
            continue
        try:
            if cause := regions.obstacle(seed):
                raise Unsupported(cause)
            region, kernel = _compile_around(seed, paths, settled)
        except (Unsupported, rs.Error) as error:
            members = [seed] if cause else regions.grow(seed, paths, settled)
            log.info("left to Inductor: %s, because %s", _describe(members), error)
        else:
            members, clusters = region.members, [step.cluster[0] if step.cluster else 0 for step in kernel.plan.steps]
            names = _describe(members)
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
