"""A region as text, and the one operator that runs such text.

The text is all there is to a region, so graphs that hold it may be cached and loaded by another process. It is JSON:
`inputs` gives a shape for each tensor, `steps` are [rule, shape, type, args, kwargs], and `outputs` are [value,
dimensions from the outermost in memory]. Values count the inputs and then the steps. A size is [factor, atom, ...],
where atoms count the operator's `sizes`.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import redsched as rs
from redsched.dtypes import as_dtype
from redsched.torch import library
from redsched.torch.backend.rules import RULES, Result


class Program:
    def __init__(self, text: str) -> None:
        data = json.loads(text)
        self.inputs, self.steps, self.outputs = data["inputs"], data["steps"], data["outputs"]
        self.is_dense = all(order == sorted(order) for _, order in self.outputs)
        # A size that is not an extent of some input reaches the fusion as the length of an array that is never read.
        self._extents = {
            size[1]: (number, dim)
            for number, shape in enumerate(self.inputs)
            for dim, size in enumerate(shape or ())
            if len(size) == 2 and size[0] == 1
        }
        self.unmeasured = [atom for atom in range(data["atoms"]) if atom not in self._extents]

        def body(*arrays: Any) -> list[Any]:
            return self.trace(arrays)

        body.__name__ = data["name"]
        self.fusion = rs.fusion(body)

    def trace(self, arrays: Sequence[Any]) -> list[Any]:
        """The outputs, and then, if any step takes indices, whether they are all in range."""
        values, checks = list(arrays[: len(self.inputs)]), list[Any]()
        atoms = {atom: arrays[number].shape[dim] for atom, (number, dim) in self._extents.items()}
        atoms |= {atom: ruler.shape[0] for atom, ruler in zip(self.unmeasured, arrays[len(self.inputs) :])}

        def decode(item: Any) -> Any:
            if isinstance(item, dict):
                return values[item["value"]] if "value" in item else _size(item["size"], atoms)
            return [decode(each) for each in item] if isinstance(item, list) else item

        for name, shape, dtype, args, kwargs in self.steps:
            result = Result(tuple(_size(size, atoms) for size in shape), as_dtype(dtype), checks)
            value = RULES[name](result, *decode(args), **{key: decode(item) for key, item in kwargs.items()})
            if not isinstance(value, tuple) and (value.weak or value.dtype is not result.dtype):
                value = value.astype(result.dtype)
            values.append(value)
        valid = [functools.reduce(lambda a, b: a & b, (check.all() for check in checks))] if checks else []
        return [values[number] for number, _ in self.outputs] + valid

    @functools.cached_property
    def is_checked(self) -> bool:
        return any(name.startswith(("gather", "scatter")) for name, *_ in self.steps)

    def allocate(self, device: torch.device, sizes: Sequence[Any]) -> list[Tensor]:
        results = []
        for number, order in self.outputs:
            _, shape, dtype, _, _ = self.steps[number - len(self.inputs)]
            extents = [_size(size, sizes) for size in shape]
            results.append(torch.empty_permuted(extents, order, dtype=getattr(torch, dtype), device=device))
        return results

    def run(self, tensors: Sequence[Tensor], sizes: Sequence[int], device: torch.device) -> list[Tensor]:
        arrays = [tensor.item() if shape is None else tensor for tensor, shape in zip(tensors, self.inputs)]
        arrays += [torch.empty_strided((sizes[atom],), (0,), device=device) for atom in self.unmeasured]
        out = None if self.is_dense else self.allocate(device, sizes) + [None] * self.is_checked
        results = list(self.fusion(*arrays, out=out))
        if self.is_checked:
            library.report_unless(results.pop(), "an index of gather or scatter is out of bounds")
        return results


def _size(size: list[int], atoms: Any) -> Any:
    return math.prod((atoms[atom] for atom in size[1:]), start=size[0])


load = functools.cache(Program)


@library.operator(
    "fused(str program, Tensor[] tensors, SymInt[] sizes, Device device) -> Tensor[]",
    fake=lambda program, tensors, sizes, device: load(program).allocate(device, sizes),
)
def fused(program: str, tensors: list[Tensor], sizes: list[int], device: torch.device) -> list[Tensor]:
    return load(program).run(tensors, sizes, device)
