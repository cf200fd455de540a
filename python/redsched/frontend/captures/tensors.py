"""Seeing what a trace reads from PyTorch's tensors. It is imported only once PyTorch is."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from redsched.frontend.captures.watch import Checks

_METADATA = re.compile(
    r"(size|dim|ndimension|numel|nelement|stride|element_size|storage_offset|get_device|data_ptr|__len__|__hash__"
    r"|is_(contiguous|floating_point|complex|signed|pinned))$"
)
_RANDOM = re.compile(r"rand|dropout|^(normal|bernoulli|multinomial|poisson|uniform|exponential|cauchy|geometric)_?$")


class TensorReads(TorchFunctionMode):
    """Adds a check for each operation on a tensor that the trace did not make itself.

    `is_aside()` tells whether the operation has no bearing on the kernel, and `refuse(what)` reports a read that cannot
    be watched.
    """

    def __init__(self, checks: Checks, is_aside: Callable[[], bool], refuse: Callable[[str], None]) -> None:
        super().__init__()
        self._checks, self._is_aside, self._refuse = checks, is_aside, refuse
        self._settled: dict[int, Any] = {}  # tensors that the trace made, or whose values are already checked
        self.seeded: list[Any] = []  # the generators that the trace has seeded

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_aside():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        outside = [each for each in _tensors((args, kwargs)) if id(each) not in self._settled]
        if _RANDOM.search(name) and not any(kwargs.get("generator") is each for each in self.seeded):
            self._refuse(f"a random generator, through torch's {name}")
        if not _tensors(args) and "dtype" not in kwargs:  # It makes a tensor, perhaps of the default type.
            self._checks.expect(torch.get_default_dtype(), "{}()", torch.get_default_dtype)
        is_attribute = name == "__get__"
        if not (is_attribute or _METADATA.match(name) or name in ("__repr__", "__str__")):
            self._watch_values(outside)
        result = func(*args, **kwargs)
        is_gradient = is_attribute and getattr(func.__self__, "__name__", "") in ("grad", "_grad", "_base")
        if is_attribute and not is_gradient and isinstance(result, torch.Tensor | dict):  # a view, such as `.data`
            self._watch_values(outside)
        elif outside and (is_attribute or _METADATA.match(name)):
            self._checks.expect(result, "{}()", functools.partial(func, *args, **kwargs))
        if not is_gradient:
            self._settled |= {id(each): each for each in _tensors(result)}
        return result

    def _watch_values(self, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors:
            is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
            if is_plain and tensor.is_cpu and tensor.layout == torch.strided:
                self._checks.require("{}({}) == {}", _contents, tensor, _contents(tensor))
                self._settled[id(tensor)] = tensor
                self._checks.expect(tensor.requires_grad, "{}.requires_grad", tensor)
            else:
                self._refuse(f"the values of a tensor of shape {tuple(tensor.shape)} on {tensor.device}")


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _contents(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Returns all that a CPU tensor holds, or None in place of its bytes if it has moved to another device."""
    dense = tensor.contiguous()
    has_data = dense.is_cpu and dense.data_ptr()
    return tensor.dtype, tensor.shape, ctypes.string_at(dense.data_ptr(), dense.nbytes) if has_data else None
