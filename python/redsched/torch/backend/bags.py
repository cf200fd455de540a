"""The gradients of `embedding_bag`, spelled by gathers and an indexed add.

ATen's own need three more results of its forward kernel, so that no region could take either pass.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor.pattern_matcher import CallFunctionVarArgs, Match, PatternMatcherPass, register_graph_pattern

from redsched.torch import library
from redsched.torch.backend.indexed_rules import BAG_MODES
from redsched.torch.backend.nodes import arguments, value_of
from redsched.torch.backend.sizes import hint

aten = torch.ops.aten
_PATTERNS = PatternMatcherPass()


def spell_gradients(graph: fx.Graph) -> None:
    """Rewrites those of a joint graph."""
    if _PATTERNS.apply(graph):
        graph.eliminate_dead_code()


def _is_plain(match: Match) -> bool:
    node = match.output_node()
    options = arguments(node)
    is_special = options["padding_idx"] >= 0 or options.get("scale_grad_by_freq") or options.get("sparse")
    is_checkpointed = "recompute" in options["offset2bag"].meta
    is_empty = 0 in map(hint, (*value_of(options["grad"]).shape, *value_of(options["indices"]).shape))
    return not (is_special or is_checkpointed or is_empty) and library.runs_on(value_of(node).device)


def _by_element(gradient: Tensor, indices: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the bag of each index, and that bag's gradient. Indices after the last bag get a gradient of 0."""
    bags = torch.bucketize(torch.arange(indices.shape[0], device=indices.device), offsets.long(), right=True) - 1
    nearest = bags.clamp(0, gradient.shape[0] - 1)
    wide = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
    return nearest, torch.where((bags == nearest)[:, None], wide[nearest], 0)


def _of_table(mode: str, gradient: Tensor, indices: Tensor, offsets: Tensor, table: Tensor, *others: Tensor) -> Tensor:
    """`others` are the maxima of the bags, or the weight of each index if there is any."""
    (bags, rows), count = _by_element(gradient, indices, offsets), indices.shape[0]
    if mode == "mean":
        rows = rows / (torch.nn.functional.pad(offsets, (0, 1), value=count)[bags + 1] - offsets[bags])[:, None]
    elif mode == "max":  # of equal rows, the first takes the gradient
        positions = torch.arange(count, device=indices.device)[:, None]
        holders = torch.where(table[indices] == others[0][bags], positions, count)
        firsts = holders.new_full(gradient.shape, count)
        firsts = firsts.scatter_reduce(0, bags[:, None].expand_as(rows), holders, "amin")
        rows = torch.where(firsts[bags] == positions, rows, 0)
    elif others:
        rows = rows * others[0][:, None]
    return rows.new_zeros(table.shape).index_put((indices,), rows, accumulate=True).to(table.dtype)


def _of_weights(gradient: Tensor, indices: Tensor, offsets: Tensor, table: Tensor) -> Tensor:
    return (_by_element(gradient, indices, offsets)[1] * table[indices]).sum(1).to(table.dtype)


_GRADIENTS = [aten._embedding_bag_backward.default, aten._embedding_bag_per_sample_weights_backward.default]


@register_graph_pattern(CallFunctionVarArgs(_GRADIENTS), _is_plain, pass_dict=_PATTERNS)
def _respell(match: Match, *_: Any, **__: Any) -> None:
    options = arguments(node := match.output_node())
    forward, mode = options["offset2bag"].args[0], BAG_MODES[options["mode"]]
    operands = [options["grad"], options["indices"], options["offsets"], forward.args[0]]
    if node.target is not _GRADIENTS[0]:
        match.replace_by_example(_of_weights, operands)
        return
    if mode == "max":
        operands += [user for user in forward.users if user.args[1] == 0]
    elif options["per_sample_weights"] is not None:
        operands.append(options["per_sample_weights"])
    match.replace_by_example(functools.partial(_of_table, mode), operands)
