"""A region as text, and the one operator that runs such text.

The text is all there is to a region, so graphs that hold it may be cached and loaded by another process. It is JSON:

- `inputs` gives a shape for each of the operator's tensors.
- `steps` lists the fields of an `AtenStep` for each operation.
- `outputs` are pairs of a value and its dimensions in memory order, outermost first.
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
from redsched.torch.backend.fixed_sizes import FixedSizes
from redsched.torch.backend.rules import GENERATORS, RESHAPES, RULES, Result

Size = list[int]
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
        self._is_dense = all(order == sorted(order) for _, order in self.outputs)
        self.checks_indices = any(step.rule.startswith(("gather", "scatter")) for step in self.steps)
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
        self._body = body
        self.fixed = None if self._has_atoms or data["numbers"] else self.for_sizes([])

    def for_sizes(self, sizes: Sequence[int]) -> FixedSizes:
        """The region's kernels for just these values of its atoms."""
        results = [(_shape(step.shape, sizes), order, step.dtype) for step, order in self._results()]
        if self.checks_indices:
            results.append(((), [], "bool"))
        return FixedSizes(self._body, results)

    def _results(self) -> list[tuple[AtenStep, list[int]]]:
        return [(self.steps[number - len(self.inputs)], order) for number, order in self.outputs]

    def _trace(self, arguments: Sequence[Any]) -> list[Any]:
        """The outputs, and then, if any step takes indices, whether they are all in range."""
        values, scalars = list(arguments[: len(self.inputs)]), arguments[len(self.inputs) :]
        atoms = {atom: values[number].shape[dim] for atom, (number, dim) in self._extents.items()}
        atoms |= dict(zip(self.passed_atoms, scalars))
        numbers = [lift(number) for number in scalars[len(self.passed_atoms) :]]
        if self._has_atoms:
            # This tells the tracer how the inputs' extents are related, so that no reshape has to compile one in.
            values = [rs.broadcast_to(value, _shape(shape, atoms)) for value, shape in zip(values, self.inputs)]
        checks: list[Any] = []
        for step in self.steps:
            result = Result(_shape(step.shape, atoms), as_dtype(step.dtype), checks)
            args, kwargs = _arguments(step, values, numbers)
            value = RULES[step.rule](result, *args, **kwargs)
            if not isinstance(value, tuple) and (step.is_rounded or value.weak or value.dtype is not result.dtype):
                value = value.astype(result.dtype)
            values.append(value)
        valid = [functools.reduce(operator.and_, (check.all() for check in checks))] if checks else []
        return [values[number] for number, _ in self.outputs] + valid

    def allocate(self, device: torch.device, sizes: Sequence[Any]) -> list[Tensor]:
        """Uninitialised outputs."""
        return [
            torch.empty_permuted(_shape(step.shape, sizes), order, dtype=getattr(torch, step.dtype), device=device)
            for step, order in self._results()
        ]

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
            if self.fixed and not modes.is_batch_invariant():
                results = self.fixed.run(tensors, device, spare)
            else:
                out: list[Any] | None = None if self._is_dense else self.allocate(device, sizes)
                if out and self.checks_indices:
                    out.append(None)
                results = list(self.fusion(*tensors, *[sizes[atom] for atom in self.passed_atoms], *numbers, out=out))
        except (rs.ArgumentError, rs.DeviceError):
            raise
        except rs.Error as error:
            shapes = [list(tensor.shape) for tensor in tensors]
            warnings.warn(f"redsched has no kernel for {shapes}, so PyTorch runs this region: {error}", stacklevel=1)
            return self._run_in_pytorch(tensors, sizes, numbers, device)
        if self.checks_indices:
            report_indices(results.pop())
        return results

    def _run_in_pytorch(
        self, tensors: list[Tensor], sizes: list[int], numbers: list[Any], device: torch.device
    ) -> list[Tensor]:
        values = list(tensors)
        for step in self.steps:
            values.append(_call_aten(step, _shape(step.shape, sizes), device, *_arguments(step, values, numbers)))
        return [out.copy_(values[number]) for out, (number, _) in zip(self.allocate(device, sizes), self.outputs)]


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
