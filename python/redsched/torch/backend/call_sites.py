"""A place in Inductor's generated code that calls a region whose sizes and strides never change.

A fusion must recognise each call and check its arrays against each other. A compiled graph has already fixed all of
that, so a call site only looks at alignment and the stream, allocates, and launches.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from redsched.dtypes import as_dtype
from redsched.errors import Error
from redsched.frontend import modes
from redsched.runtime import devices
from redsched.runtime.arrays import HOST, PYTORCH, Primitives
from redsched.runtime.layout import ALIGN, Layout
from redsched.runtime.table import Table
from redsched.runtime.writer import LaunchWriter, define, function_text
from redsched.torch.backend import program

_view = torch._C._dynamo.guards._reinterpret_tensor
Run = Callable[..., Sequence[Tensor]]


class Operand(NamedTuple):
    """How the region sees one of the buffers that it is given. Passing the view itself would cost more."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class CallSite:
    """The generated code calls `run` with a buffer for each operand, and gets the results.

    A result may take the memory of an operand that is `dead` afterwards, or of one that was `saved` for this backward
    pass if nothing else can read it again. `updates` maps results to the operands that they must replace.
    """

    def __init__(
        self,
        text: str,
        operands: Sequence[tuple[Any, ...]],
        *,
        dead: tuple[int, ...],
        saved: tuple[int, ...],
        updates: dict[int, int],
    ) -> None:
        self._program, self._operands = program.load(text), [Operand(*each) for each in operands]
        self._dead, self._saved, self._updates = dead, saved, updates
        self._quick = Table[Hashable, Run](64)  # by context and alignments
        self.run: Run = self._run_slowly

    def _run_slowly(self, *buffers: Tensor) -> Sequence[Tensor]:
        """Makes any call, and leaves in `run` the quick way to make others like it."""
        spare = self._dead + tuple(number for number in self._saved if _is_alone(buffers[number]))
        tensors = [_view(buffer, *operand) for buffer, operand in zip(buffers, self._operands)]
        results = self._program.run(tensors, [], [], tensors[0].device, spare)
        for result, operand in self._updates.items():
            tensors[operand].copy_(results[result])
        ordinal = tensors[0].get_device()
        if ordinal != HOST and not modes.is_batch_invariant() and (library := PYTORCH.shortcuts(ordinal)):
            assert library.stream is not None
            gpu = devices.for_stream(ordinal, library.stream(ordinal))
            key = gpu, *(each.data_ptr() % ALIGN for each in tensors)
            self.run = self._quick.obtain(key, lambda: self._write_quick_way(tensors, gpu, library))
        return results

    def _write_quick_way(self, tensors: list[Tensor], gpu: devices.Device, library: Primitives) -> Run:
        """Returns generated code for calls like this one, or the slow way if no kernel serves these tensors."""
        fixed = self._program.fixed
        assert fixed is not None
        layouts = [PYTORCH.view(each).layout for each in tensors]
        layouts += [Layout(as_dtype(dtype), shape, strides, 0) for shape, strides, dtype in fixed.results]
        try:
            bound = fixed.kernel_for(tensors).variants.bind(layouts, False, gpu)
        except Error:
            return self._run_slowly
        writer = LaunchWriter(bound.plan, gpu, bound.functions, bound.values)
        buffers = ", ".join(f"t{n}" for n in range(len(tensors)))
        writer.scope |= {"view": _view, "is_alone": _is_alone, "report": program.report_indices}
        tests = [writer.find_stream(library), f"not {writer.name(modes.is_batch_invariant)}()"]
        for n, (tensor, operand) in enumerate(zip(tensors, self._operands)):
            start = f"address(t{n})" + (f" + {operand.offset * tensor.itemsize}" if operand.offset else "")
            tests.append(f"(a{n} := {start}) % {ALIGN} == {tensor.data_ptr() % ALIGN}")
        writer.lines.append(f"if not ({' and '.join(tests)}): return {writer.name(self._run_slowly)}({buffers})")

        parameters, afterwards = [f"a{n}" for n in range(len(tensors))], []
        homes = fixed.homes(bound.plan, tensors, self._dead + self._saved)
        for number, (result, home) in enumerate(zip(fixed.results, homes)):
            made = writer.empty(result[0], result[1], as_dtype(result[2]))
            updated = self._updates.get(number)
            if updated is not None and fixed.can_overwrite(bound.plan, number, tensors, updated):
                writer.lines.append(f"r{number} = t{updated}")
                parameters.append(f"a{updated}")
                continue
            if updated is not None:
                afterwards.append(f"view(t{updated}, *{tuple(self._operands[updated])}).copy_(r{number})")
            elif home is not None:
                taken = f"view(t{home}, *{tuple(self._operands[home])})"
                made = taken if home in self._dead else f"{taken} if is_alone(t{home}) else {made}"
            writer.lines.append(f"r{number} = {made}")
            parameters.append(f"address(r{number})")

        writer.launch([*parameters, *writer.allocate_workspaces()])
        names = [f"r{number}" for number in range(len(fixed.results))]
        if self._program.checks_indices:
            afterwards.append(f"report({names.pop()})")
        body = [*writer.lines, *afterwards, f"return {', '.join(names)},"]
        return define(function_text(f"run({buffers})", body), writer.scope)


def _is_alone(tensor: Tensor) -> bool:
    """Whether a saved tensor fills its memory, and no other tensor or later backward pass will read that.

    The two references are its own and the storage object's.
    """
    storage = tensor.untyped_storage()
    is_whole = storage.nbytes() == tensor.nbytes and torch._C._storage_Use_Count(storage._cdata) == 2
    return bool(is_whole and not torch._C._autograd._get_current_graph_task_keep_graph())
