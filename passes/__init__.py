"""redsched's passes, one a file, and the order in which they run."""

from redsched.passes.base import Pass
from redsched.passes.bind_launch import bind_launch
from redsched.passes.canonicalize import canonicalize
from redsched.passes.choose_arithmetic import choose_arithmetic
from redsched.passes.convert_linalg_to_red import convert_linalg
from redsched.passes.differentiate import differentiate
from redsched.passes.elide_grid_split import elide_grid_split
from redsched.passes.expand_groups import expand_groups
from redsched.passes.expand_selection import expand_selection
from redsched.passes.fold_moments import fold_moments
from redsched.passes.lower_collectives import lower_collectives
from redsched.passes.lower_copies import lower_copies
from redsched.passes.lower_to_gpu import lower_to_gpu
from redsched.passes.lower_to_nvvm import lower_to_nvvm
from redsched.passes.outline_kernels import outline_kernels
from redsched.passes.place_products import place_products
from redsched.passes.place_scatters import place_scatters
from redsched.passes.plan_memory import plan_memory
from redsched.passes.segment import segment
from redsched.passes.select_schedule import select_schedule
from redsched.passes.simplify import simplify
from redsched.passes.split_domains import split_domains
from redsched.passes.split_ranks import split_ranks
from redsched.passes.stage_products import stage_products
from redsched.passes.stage_reductions import stage_reductions
from redsched.passes.unroll_reductions import unroll_reductions
from redsched.passes.validate_clusters import validate_clusters

PIPELINE: tuple[Pass, ...] = (
    convert_linalg,
    differentiate,
    canonicalize,
    expand_groups,  # it adds extents, so it comes before any pass that reads what is known of those
    choose_arithmetic,  # before selections are expanded, while their comparisons can be told from the user's
    stage_products,
    expand_selection,
    simplify,
    split_ranks,  # after the running forms are found, since each of those needs only one exchange
    fold_moments,
    place_products,
    place_scatters,
    unroll_reductions,
    stage_reductions,
    segment,
    outline_kernels,
    select_schedule,
    split_domains,
    elide_grid_split,  # before memory is planned: a loop over rows doubles the exchange slots
    plan_memory,
    bind_launch,
    validate_clusters,
    lower_to_gpu,
    lower_collectives,
    lower_copies,  # the simulator runs this pass's output
    lower_to_nvvm,
)

PASSES = {each.name: each for each in PIPELINE}

__all__ = ["PASSES", "PIPELINE", "Pass"]
