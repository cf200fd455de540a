"""A region as text, and the one operator that runs such text.

The text is all there is to a region, so graphs that hold it may be cached and loaded by another process. It is JSON:

- `inputs` gives a shape for each of the operator's tensors.
- `steps` lists the fields of an `AtenStep` for each operation.
- `outputs` are pairs of a value and its dimensions in memory order, outermost first.
- `padding` maps the numbers of some outputs to the unused elements after each of their innermost lines.
- `tuned`, if it is there, gives the schedule of each kernel, and says for which inputs and card they were timed.
- `atoms` and `numbers` count the entries of the operator's `sizes` and `numbers`.

Values are numbered with the inputs first and the steps after them. A size is [integer, atom, ...], the product of the
integer and those entries of the operator's `sizes`. In a step's arguments, {"value": n} is a value and {"number": n}
is an entry of the operator's `numbers`.
"""

from __future__ import annotations

import functools
import json
import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import redsched as rs
from redsched.dtypes import as_dtype
from redsched.frontend import modes
from redsched.frontend.fusion import Fusion
from redsched.frontend.promotion import lift
from redsched.torch import library
from redsched.torch.backend.fixed_sizes import FixedSizes, ResultLayout, Tuned, strides_in_order
from redsched.torch.backend.indexed_rules import CHECKED, SCATTERS
from redsched.torch.backend.rules import GENERATORS, RESHAPES, RULES, Result
from redsched.torch.backend.window_rules import OF_OFFSETS, POOL_GRADIENTS

Size = list[int]
_OWN_KEYWORDS = ("any_order", "repeated")  # which ATen does not take
_ANY_BOUND = 100
_MOST_REGIONS = 4096  # A graph does not say when it is dropped, so the regions that were used last are kept.


class AtenStep(NamedTuple):
    rule: str  # a key of RULES
    shape: list[Size]
    dtype: str
    args: list[Any]
    kwargs: dict[str, Any]
    target: str  # the ATen operator, such as "aten.sum.dim_IntList"
    is_rounded: bool  # whether a 16-bit result is rounded before later steps use it


class RegionProgram:
    """A region's text, as a fusion. The fusion takes the tensors, then the `passed_atoms`, then the numbers."""

    def __init__(self, text: str) -> None:
        data = json.loads(text)
        self.inputs, self.outputs = data["inputs"], data["outputs"]
        self.steps = [AtenStep(*fields) for fields in data["steps"]]
        self._has_atoms = data["atoms"] > 0
        self._padding = {int(number): count for number, count in data["padding"].items()}
        self._is_dense = not self._padding and all(order == sorted(order) for _, order in self.outputs)
        self.checks_indices = any(step.rule in CHECKED for step in self.steps)
        # An atom that is the extent of an input is read from that input.
        self._extents = {
            size[1]: (number, dim)
            for number, shape in enumerate(self.inputs)
            for dim, size in enumerate(shape)
            if len(size) == 2 and size[0] == 1
        }
        self.passed_atoms = [atom for atom in range(data["atoms"]) if atom not in self._extents]

        def body(*arguments: Any) -> list[Any]:
            return self._trace(arguments)

        body.__name__ = data["name"]
        # Only the first width is compiled in: a width that differs from it is one that the graph expects to vary.
        self.fusion = Fusion(body, dynamic=("arguments",), exact_widths=1)
        self._text, self._body = text, body
        self.fixed = None if self._has_atoms or data["numbers"] else self.for_sizes([], data.get("tuned"))

    def for_sizes(self, sizes: Sequence[int], tuned: Tuned | None = None) -> FixedSizes:
        """The region's kernels for just these values of its atoms."""
        results = self.result_layouts(sizes)
        if self.checks_indices:
            results.append(((), (), torch.bool))
        return FixedSizes(self._text, self._body, results, tuned)

    def result_layouts(self, sizes: Sequence[Any]) -> list[ResultLayout]:
        """The shape, the strides and the type of each output."""
        layouts = []
        for number, (value, order) in enumerate(self.outputs):
            step = self.steps[value - len(self.inputs)]
            shape = _shape(step.shape, sizes)
            strides = strides_in_order(shape, order, self._padding.get(number, 0))
            layouts.append((shape, strides, getattr(torch, step.dtype)))
        return layouts

    def index_bound(self, sizes: Sequence[int]) -> int:
        """The integers below this are valid indices in every step that takes any."""
        shapes = [*self.inputs, *(step.shape for step in self.steps)]
        bounds: list[Any] = []
        for step in self.steps:
            bounds += (
                _shape(shapes[step.args[0]["value"]], sizes)[dim] for dim, _, _ in _indices_in(step.rule, step.args)
            )
        return int(min(bounds, default=_ANY_BOUND))

    def _trace(self, arguments: Sequence[Any]) -> list[Any]:
        """The outputs, and then, if any step takes indices, whether they are all in range."""
        values, scalars = list(arguments[: len(self.inputs)]), arguments[len(self.inputs) :]
        atoms = {atom: values[number].shape[dim] for atom, (number, dim) in self._extents.items()}
        atoms |= dict(zip(self.passed_atoms, scalars))
        numbers = [lift(number) for number in scalars[len(self.passed_atoms) :]]
        if self._has_atoms:
            # This tells the tracer how the inputs' extents are related, so that no reshape has to compile one in.
            values = [rs.broadcast_to(value, _shape(shape, atoms)) for value, shape in zip(values, self.inputs)]
        checks, flips, offsets = list[Any](), list[Any](), list[Any]()
        for step in self.steps:
            result = Result(_shape(step.shape, atoms), as_dtype(step.dtype), checks, flips, offsets)
            args, kwargs = _arguments(step, values, numbers)
            value = RULES[step.rule](result, *args, **kwargs)
            if not isinstance(value, tuple) and (step.is_rounded or value.weak or value.dtype is not result.dtype):
                value = value.astype(result.dtype)
            values.append(value)
        valid = [functools.reduce(operator.and_, (check.all() for check in checks))] if checks else []
        return [values[number] for number, _ in self.outputs] + valid

    def allocate(self, device: torch.device, sizes: Sequence[Any]) -> list[Tensor]:
        """Uninitialised outputs."""
        outputs = []
        for number, ((shape, strides, dtype), (_, order)) in enumerate(zip(self.result_layouts(sizes), self.outputs)):
            if number in self._padding:
                outputs.append(torch.empty_strided(shape, strides, dtype=dtype, device=device))
            else:  # PyTorch's own strides, which differ where a size is 0
                outputs.append(torch.empty_permuted(shape, order, dtype=dtype, device=device))
        return outputs

    def run(
        self,
        tensors: list[Tensor],
        sizes: list[int],
        numbers: list[Any],
        device: torch.device,
        spare: tuple[int, ...] = (),
    ) -> list[Tensor]:
        """The outputs, from the fusion. PyTorch computes them if a size is 0, or if no kernel can be compiled.

        `spare` numbers the tensors that nothing needs afterwards.
        """
        if 0 in sizes:
            return self._run_in_pytorch(tensors, sizes, numbers, device)
        try:
            results = self.launch(tensors, sizes, numbers, device, spare)
        except (rs.ArgumentError, rs.DeviceError):
            raise
        except rs.Error as error:
            shapes = [list(tensor.shape) for tensor in tensors]
            warnings.warn(f"redsched has no kernel for {shapes}, so PyTorch runs this region: {error}", stacklevel=1)
            return self._run_in_pytorch(tensors, sizes, numbers, device)
        if self.checks_indices:
            report_indices(results.pop())
        return results

    def launch(
        self,
        tensors: list[Tensor],
        sizes: list[int],
        numbers: list[Any],
        device: torch.device,
        spare: tuple[int, ...] = (),
    ) -> list[Tensor]:
        """Runs the kernels. Returns the outputs, and then, if any step takes indices, whether all were in range."""
        if self.fixed and not modes.is_batch_invariant():
            return self.fixed.run(tensors, device, spare)
        out: list[Any] | None = None if self._is_dense else self.allocate(device, sizes)
        if out and self.checks_indices:
            out.append(None)
        return list(self.fusion(*tensors, *[sizes[atom] for atom in self.passed_atoms], *numbers, out=out))

    def run_steps(
        self, tensors: list[Tensor], sizes: list[int], numbers: list[Any], device: torch.device, clamps_indices: bool
    ) -> list[Tensor]:
        """The outputs from PyTorch's own operations, with whatever strides those give."""
        values = list(tensors)
        for step in self.steps:
            args, kwargs = _arguments(step, values, numbers)
            for dim, holder, place in _indices_in(step.rule, args) if clamps_indices else ():
                holder[place] = holder[place].clamp_min(0).clamp_max(args[0].shape[dim] - 1)
            if clamps_indices and step.rule in OF_OFFSETS:
                args[0] = args[0].clamp_min(0).clamp_max(math.prod(args[1]) - 1)
            if clamps_indices and step.rule in POOL_GRADIENTS:
                args[-1] = args[-1].clamp_min(0).clamp_max(math.prod(args[1].shape[-POOL_GRADIENTS[step.rule] :]) - 1)
            values.append(_call_aten(step, _shape(step.shape, sizes), device, args, kwargs))
        return [values[number] for number, _ in self.outputs]

    def _run_in_pytorch(
        self, tensors: list[Tensor], sizes: list[int], numbers: list[Any], device: torch.device
    ) -> list[Tensor]:
        results = self.run_steps(tensors, sizes, numbers, device, clamps_indices=False)
        return [out.copy_(result) for out, result in zip(self.allocate(device, sizes), results)]


def _indices_in(rule: str, args: list[Any]) -> list[tuple[int, list[Any], int]]:
    """Returns each index of a step that may be timed, as the dimension that it points into, its list and its place."""
    if rule == "index":
        return [(dim, args[1], dim) for dim, each in enumerate(args[1]) if each is not None]
    if rule == "embedding":
        return [(0, args, 1)]
    return [(args[1], args, 2)] if rule in ("gather", *SCATTERS) else []


def _shape(shape: list[Size], atoms: Any) -> tuple[Any, ...]:
    return tuple(math.prod((atoms[atom] for atom in size[1:]), start=size[0]) for size in shape)


def _arguments(step: AtenStep, values: Sequence[Any], numbers: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    def decode(item: Any) -> Any:
        if isinstance(item, dict):
            return values[item["value"]] if "value" in item else numbers[item["number"]]
        if isinstance(item, str) and item.startswith("torch."):  # a type, a layout or a memory format
            return getattr(torch, item.removeprefix("torch."))
        return [decode(each) for each in item] if isinstance(item, list) else item

    return decode(step.args), {key: decode(item) for key, item in step.kwargs.items()}


def _call_aten(step: AtenStep, shape: tuple[int, ...], device: torch.device, args: list[Any], kwargs: Any) -> Any:
    """Runs one step eagerly. The text leaves out the sizes and devices among its arguments, so they are put back."""
    if step.rule == "getitem":
        return operator.getitem(*args)
    if step.rule == "inductor_random":  # the same numbers as a kernel would draw
        return _uniform(args[1], shape) if math.prod(shape) else torch.empty(shape, device=device)
    if step.rule in (*RESHAPES, "expand"):
        return args[0].expand(shape) if step.rule == "expand" else args[0].reshape(shape)
    if step.rule in GENERATORS:
        args[0], kwargs["device"] = {"full": shape, "iota": math.prod(shape)}.get(step.rule, args[0]), device
    kwargs = {key: item for key, item in kwargs.items() if key not in _OWN_KEYWORDS}
    return operator.attrgetter(step.target)(torch.ops)(*args, **kwargs)


_uniform = Fusion(lambda seed, shape: rs.random_uniform(shape, seed), static=("shape",))
load = functools.lru_cache(maxsize=_MOST_REGIONS)(RegionProgram)


def report_indices(are_in_range: Tensor) -> None:
    library.report_unless(are_in_range, "an index of gather or scatter is out of bounds")


def run(program: str, tensors: list[Tensor], sizes: list[int], device: torch.device, numbers: list[Any]) -> Any:
    """The operator, as a plain function."""
    return load(program).run(tensors, sizes, numbers, device)


fused = library.operator(
    "fused(str program, Tensor[] tensors, SymInt[] sizes, Device device, Scalar[] numbers) -> Tensor[]",
    fake=lambda program, tensors, sizes, device, numbers: load(program).allocate(device, sizes),
)(run)


def quoteless(text: str) -> str:
    """The text as `dispatched` takes it. Inductor puts it in a string of C++, and escapes nothing."""
    return text.replace('"', "'")


@functools.lru_cache(maxsize=_MOST_REGIONS)
def _load_quoteless(text: str) -> RegionProgram:
    return load(text.replace("'", '"'))


def _allocate_dispatched(program: str, tensors: list[Tensor], sizes: Tensor, numbers: list[Any]) -> list[Tensor]:
    return [*_load_quoteless(program).allocate(sizes.device, sizes.shape[1:]), sizes.new_empty(0)]


@library.operator(
    "dispatched(str program, Tensor[] tensors, Tensor sizes, Scalar[] numbers) -> Tensor[]", fake=_allocate_dispatched
)
def dispatched(program: str, tensors: list[Tensor], sizes: Tensor, numbers: list[Any]) -> list[Tensor]:
    """`fused` for Inductor's C++ and FX wrappers.

    The first misreads a list of one result, so an empty one is added. The second loses symbolic arguments, so the sizes
    come as the shape [0, *sizes].
    """
    return [*_load_quoteless(program).run(tensors, list(sizes.shape[1:]), numbers, sizes.device), sizes.new_empty(0)]
