"""What the operators need of Inductor's caches and wrappers. Inductor is imported only once a graph is traced."""

from __future__ import annotations

import functools
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from redsched.driver import cache


def for_cpp_wrapper(schema: str) -> str:
    """Adds a string argument to a schema with optional results. Without one, Inductor's C++ wrapper crashes."""
    arguments, _, results = schema.rpartition(") -> ")
    return f'{arguments}, str unused="") -> {results}' if "Tensor?" in results else schema


def never_alone(results: list[Tensor]) -> list[Tensor]:
    """Adds an empty tensor to an operator's list of one result, which the C++ wrapper would misread."""
    return [*results, results[0].new_empty(0)] if len(results) == 1 else results


def prepare_for(op: Any) -> None:
    """Called whenever an operator is traced, which is before its graph is looked up or compiled.

    A cache's key is made from the forward graph. That names the operator, but holds neither its backward pass nor its
    strides. So this version of redsched goes into the key, as the version of a function that does not exist.
    """
    from torch._inductor import config

    versions, own = config.unsafe_marked_cacheable_functions, cache.key(__name__)
    if versions.get(__name__) != own:
        config.unsafe_marked_cacheable_functions = versions | {__name__: own}
    if config.fx_wrapper:
        _drop_assertions_in_fx_wrapper(op)


@functools.cache
def _drop_assertions_in_fx_wrapper(op: Any) -> None:
    """Inductor asserts the layout of an operator's results in lines of text, which its FX wrapper cannot convert."""
    from torch._inductor import config, ir, lowering

    if op not in lowering.lowerings:  # as Inductor itself would, on meeting it
        lowering.make_fallback(op, layout_constraint=lowering.constrain_to_fake_tensors, warn=False)
    usual = lowering.lowerings[op]

    @functools.wraps(usual)
    def lower(*args: Any, **kwargs: Any) -> Any:
        results = usual(*args, **kwargs)
        if not config.fx_wrapper:
            return results
        for each in tree_leaves(results):
            if isinstance(each, ir.TensorBox) and isinstance(buffer := each.data.data, ir.MultiOutput):
                buffer.skip_size_stride_alignment_checks = True
        return results

    lowering.lowerings[op] = lower
