"""Uniform random numbers of 16 bits. Inductor draws them in float32, and rounds them to the nearest."""

from __future__ import annotations

import torch
from torch import fx

from redsched.torch import library
from redsched.torch.backend.nodes import add_call, is_random, is_uniform, name_of, value_of
from redsched.torch.backend.rounding import is_narrow
from redsched.torch.backend.rules import COMPARISONS


def narrow_random_numbers(graph: fx.Graph) -> None:
    """Keeps 16-bit random numbers below 1. In bfloat16, one in 512 would otherwise round to 1.

    Those that are only compared with a number, as in dropout, stay wide. Rounded, they would keep the wrong share.
    """
    for cast in graph.find_nodes(op="call_function", target=torch.ops.prims.convert_element_type.default):
        drawn = cast.args[0]
        if not (is_uniform(drawn) and is_narrow(cast) and library.runs_on(value_of(cast).device)):
            continue
        is_mask = all(name_of(user) in COMPARISONS and isinstance(user.args[1], float) for user in cast.users)
        if is_mask and len(cast.users) == 1 and is_random(drawn):
            cast.replace_all_uses_with(drawn)
            graph.erase_node(cast)
            continue
        greatest = 1 - torch.finfo(value_of(cast).dtype).eps / 2
        with graph.inserting_before(cast), value_of(cast).fake_mode:
            below_one = add_call(graph, torch.ops.aten.clamp_max.default, drawn, greatest, like=cast)
        below_one.meta |= {key: cast.meta[key] for key in ("recompute", "ac_graph_id") if key in cast.meta}
        cast.replace_input_with(drawn, below_one)
