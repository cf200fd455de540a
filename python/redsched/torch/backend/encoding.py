"""Writing a region of an ATen graph as a program's text, and putting a call of that in its place."""

from __future__ import annotations

import json
import math
import operator
from typing import Any

import torch
from torch import fx
from torch._inductor import config

import redsched as rs
from redsched.driver.kernel import default_target
from redsched.frontend import modes
from redsched.schedule.selection import Choice
from redsched.torch.backend import lineage, program, regions, rounding
from redsched.torch.backend.fixed_sizes import setting
from redsched.torch.backend.indexed_rules import SCATTERS
from redsched.torch.backend.layouts import Layouts, has_gaps
from redsched.torch.backend.nodes import (
    add_call,
    arguments,
    is_grouping,
    is_tensor,
    is_view,
    name_of,
    regroups,
    source_past_views,
    value_of,
)
from redsched.torch.backend.paths import move_users_after
from redsched.torch.backend.rules import GENERATORS, RESHAPES
from redsched.torch.backend.sizes import Sizes, Sources, Unsupported, always_equal, constant_value, hint
from redsched.tuning.shortlist import Choices

aten = torch.ops.aten


class EncodedRegion:
    """A region's text, and the nodes that its call takes and replaces."""

    def __init__(self, members: list[fx.Node], graph_sizes: Sources, layouts: Layouts) -> None:
        self.members, self.outputs = members, regions.outputs(members)
        self.device, self._layouts = value_of(members[0]).device, layouts
        self.target = default_target(self.device.index)
        sources = dict.fromkeys(source for node in members for source in node.all_input_nodes if source not in members)
        self.inputs = list(filter(is_tensor, sources))
        if not self.outputs or not any(value_of(node).device == self.device for node in self.inputs):
            raise Unsupported("it reads no tensor, or nothing uses it")
        reshaped = [value_of(each) for node in filter(regroups, members) for each in (node, node.args[0])]
        self._sizes = Sizes(sources, graph_sizes, [size for value in reshaped for size in value.shape])
        self._values = {node: number for number, node in enumerate(self.inputs + members)}
        self._numbers: list[fx.Node] = []  # the symbolic integers and floats that members compute with
        orders = [layouts.result_order(node, self.inputs) for node in self.outputs]
        paddings = map(layouts.result_padding, self.outputs, orders)
        data = {
            "name": "_".join(dict.fromkeys(str(name_of(node)) for node in members if regions.is_seed(node))),
            "inputs": [self._shape(node) for node in self.inputs],
            "steps": [self._step(node) for node in members],
            "outputs": [[self._values[node], order] for node, order in zip(self.outputs, orders)],
            "padding": {number: count for number, count in enumerate(paddings) if count},
        }
        if self._numbers and config.fx_wrapper:
            raise Unsupported("it computes with a number that changes, which Inductor's FX wrapper cannot pass to it")
        if any(map(_is_float, self._numbers)) and config.cpp_wrapper:
            raise Unsupported("it computes with a float that changes, which Inductor's C++ wrapper passes as an int")
        counts = {"atoms": len(self._sizes.atoms), "numbers": len(self._numbers)}
        self.has_fixed_sizes = not self._sizes.atoms
        self.text = json.dumps(data | counts, separators=(",", ":"))

    def _shape(self, node: fx.Node) -> list[program.Size]:
        return [self._sizes.encode(size) for size in value_of(node).shape]

    def _encode(self, item: Any) -> Any:
        if isinstance(item, fx.Node):
            if is_tensor(item):
                return {"value": self._values[item]}
            if item not in self._numbers:
                self._numbers.append(item)
            return {"number": self._numbers.index(item)}
        if isinstance(item, tuple | list):
            return [self._encode(each) for each in item]
        return item if isinstance(item, int | float | None) else str(item)

    def _step(self, node: fx.Node) -> program.AtenStep:
        name, args = str(name_of(node)), list(node.args)
        shape, dtype = self._shape(node), str(value_of(node).dtype).removeprefix("torch.")
        kwargs = {key: item for key, item in node.kwargs.items() if key != "device"}
        if name in (*RESHAPES, "expand"):  # the result's shape says it all
            only_adds_units = [size for size in shape if size != [1]] == self._shape(args[0])
            args, kwargs = [args[0], [size == [1] for size in shape] if only_adds_units else None], {}
        elif name in (*GENERATORS, "inductor_random") and name != "scalar_tensor":
            args[0] = None
        elif _is_fp8_cast_in_range(node):
            name = "cast in range"
        elif is_grouping(node):
            kwargs["any_order"] = not (
                torch.are_deterministic_algorithms_enabled() or config.deterministic or modes.is_batch_invariant()
            )
            if name in SCATTERS:
                kwargs["repeated"] = [
                    dim for dim, step in enumerate(value_of(args[2]).stride()) if always_equal(step, 0)
                ]
        kwargs = {key: self._encode(item) for key, item in kwargs.items()}
        is_rounded = rounding.is_rounded(node, is_stored=node in self.outputs)
        return program.AtenStep(name, shape, dtype, self._encode(args), kwargs, str(node.target), is_rounded)

    def forecast(self) -> list[Choice]:
        """The schedule and the estimate of each of its kernels, at the sizes of the call that is being compiled."""
        loaded = program.load(self.text)
        if loaded.fixed:
            return loaded.fixed.forecast(self.expected_inputs(), self.target)
        sizes, numbers = self.expected_scalars()
        scalars = [*(sizes[atom] for atom in loaded.passed_atoms), *numbers]
        # A fusion's call takes strides other than 0 and 1 at run time.
        specs = [rs.Spec(each.shape, each.dtype, *each.layout.requirement()) for each in self.expected_inputs()]
        return loaded.for_sizes(sizes).forecast([*specs, *scalars], self.target)

    def text_with(self, schedules: list[Choices]) -> str:
        """Its text, with a schedule for each kernel. They apply wherever the inputs are laid out as expected."""
        tuned = setting(self.expected_inputs(), self.target), schedules
        return json.dumps(json.loads(self.text) | {"tuned": tuned}, separators=(",", ":"))

    def expected_scalars(self) -> tuple[list[int], list[Any]]:
        """The operator's `sizes` in the call that is being compiled, and stand-ins for its `numbers`."""
        numbers = [1.0 if _is_float(node) else hint(value_of(node)) for node in self._numbers]
        return [self._sizes.hint(atom) for atom in self._sizes.atoms], numbers

    def expected_inputs(self) -> list[rs.Spec]:
        """The layouts that its tensors will probably have in that call."""
        return [self._layouts.expected(node) for node in self.inputs]

    def compile(self) -> rs.Kernel:
        """Compiles the region with every symbolic size unknown, so that it is taken only if it serves them all."""
        loaded = program.load(self.text)
        if loaded.fixed:
            kernel = loaded.fixed.kernel(self.expected_inputs(), self.target)
        else:
            # Integers are given as 2, because 0 and 1 may get kernels of their own.
            scalars = [2] * len(loaded.passed_atoms) + [1.0 if _is_float(node) else 2 for node in self._numbers]
            kernel = loaded.fusion.compile(*(_spec(value_of(n)) for n in self.inputs), *scalars, target=self.target)
        for node, slot in zip(self.outputs, kernel.plan.results):
            wanted, shape = [constant_value(size) for size in value_of(node).shape], slot.shape or ()
            if len(shape) != len(wanted) or any(a is not None and a != b for a, b in zip(wanted, shape)):
                raise Unsupported(f"its rule gives {node.name} the shape {shape}")
        return kernel

    def replace(self, graph: fx.Graph) -> None:
        """Puts one call of the region's program in place of its members."""
        last = max(node for node in self.members if name_of(node) != "getitem")
        with graph.inserting_before(last.next), value_of(last).fake_mode:
            tensors = [_on_device(graph, node, self.device, last) for node in self.inputs]
            sizes = [self._sizes.node(graph, atom) for atom in self._sizes.atoms]
            call = add_call(graph, program.fused, self.text, tensors, sizes, self.device, self._numbers, like=last)
            results = [add_call(graph, operator.getitem, call, n, like=last) for n in range(len(self.outputs))]
        for old, new in zip(self.outputs, results):
            old.replace_all_uses_with(new)
            if has_gaps(new):
                _update_views(new)
        for node in reversed(self.members):
            if not node.users:
                graph.erase_node(node)
        move_users_after(results)
        # The region reads its inputs as they are stored, so Inductor's other uses of them must be of those values too.
        rounding.round_sources(node for node in self.inputs if len(source_past_views(node).users) > 1)


def _update_views(node: fx.Node) -> None:
    """Gives the views of a padded result their new strides, which a later region that reads one must expect."""
    for view in filter(is_view, node.users):
        with value_of(view).fake_mode:
            view.meta["val"] = view.target(*fx.map_arg(view.args, value_of), **view.kwargs)
        _update_views(view)


def _is_float(number: fx.Node) -> bool:
    return isinstance(value_of(number), float | torch.SymFloat)


def _on_device(graph: fx.Graph, node: fx.Node, device: torch.device, like: fx.Node) -> fx.Node:
    """Brings a 0-d CPU tensor, which is also how a Python float that changes arrives, to the region's device.

    If the region read it on the host, a CUDA graph would replay the first value for ever. A product with 1 on the
    device leaves the transfer to Inductor, which passes a kernel argument, or copies ahead of the CUDA graph.
    """
    if value_of(node).device == device:
        return node
    one = add_call(graph, aten.full.default, [], 1, dtype=value_of(node).dtype, device=device, like=like)
    return add_call(graph, aten.mul.Tensor, one, node, like=like)


def _bounds(node: Any) -> tuple[float, float]:
    """The least and the greatest number that a tensor can hold, as far as the clamps that made it show."""
    if name_of(node) not in ("clamp", "clamp_min", "clamp_max", "convert_element_type") or not lineage.is_float(node):
        return -math.inf, math.inf
    limits = {key: each for key, each in arguments(node).items() if isinstance(each, int | float)}
    if any(isinstance(each, fx.Node) for each in node.args[1:]) or node.kwargs.keys() - limits.keys():
        return -math.inf, math.inf
    low, high = (min(max(each, limits.get("min", each)), limits.get("max", math.inf)) for each in _bounds(node.args[0]))
    return low, high


def _is_fp8_cast_in_range(node: fx.Node) -> bool:
    is_fp8_cast = lineage.is_cast(node) and lineage.is_float(node) and value_of(node).itemsize == 1
    return is_fp8_cast and max(map(abs, _bounds(node.args[0]))) <= torch.finfo(value_of(node).dtype).max


def _spec(value: torch.Tensor) -> rs.Spec:
    """A tensor with None for each size that varies. One whose strides vary is described as dense."""
    shape, strides = ([constant_value(size) for size in sizes] for sizes in (value.shape, value.stride()))
    return rs.Spec(shape, value.dtype, None if None in (*shape, *strides) else strides)
