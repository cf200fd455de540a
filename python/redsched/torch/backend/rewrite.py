"""Deciding which regions of an ATen graph redsched takes, and replacing each by a call of its program."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator

from torch import fx
from torch._dynamo.utils import counters
from torch._inductor.pattern_matcher import stable_topological_sort
from torch._inductor.utils import get_donated_idxs

import redsched as rs
from redsched.frontend import modes
from redsched.torch.backend import lineage, patterns, products, program, regions, rounding
from redsched.torch.backend.encoding import EncodedRegion
from redsched.torch.backend.joint_graph import is_checkpointed
from redsched.torch.backend.layouts import Layouts, has_gaps
from redsched.torch.backend.nodes import (
    elements,
    is_grouping,
    is_made,
    is_random,
    is_reduction,
    is_tensor,
    is_window,
    name_of,
    regroups,
    value_of,
)
from redsched.torch.backend.obstacles import obstacle
from redsched.torch.backend.paths import Stretches
from redsched.torch.backend.preparation import narrow_before_widening, separate_biases, slice_splits
from redsched.torch.backend.rules import OF_LISTS, STRUCTURAL
from redsched.torch.backend.sizes import Unsupported, sources_among
from redsched.torch.backend.verdicts import Declined, Judge, log
from redsched.torch.backend.windows import restore_pool_gradients

# Keys of Inductor's counters, which it keeps with a cached graph.
TAKEN, DECLINED = "redsched_regions_taken", "redsched_regions_declined"


def take_reductions(graph: fx.Graph, take: str | None = None) -> None:
    """Replaces the graph's regions by calls of their programs. `take` is the option "redsched.take".

    Products whose scores are only reduced come first. Where one is left to cuBLAS, its reductions are like any others.
    Regions grow around the largest reductions first, so that small ones join them.
    Random numbers that no such region has taken come last. They are never left to Inductor, which would draw others
    from the same seed, because a backward pass or a checkpoint that draws them again must get the same.
    """
    _keep_inputs_of_subgraphs(graph)
    preparations = [*slice_splits(graph), *separate_biases(graph), *narrow_before_widening(graph)]
    preparations += restore_pool_gradients(graph)
    unround = rounding.round_compared_values(graph)
    rewriter = _Rewriter(graph, take, may_time=True)
    searches_again = any(lineage.is_extreme(node) and is_checkpointed(node) for node in graph.nodes)
    taken = sum(map(rewriter.settle_scores, products.reduced_scores(graph, take == "all")))
    taken += sum(map(rewriter.settle, _largest_first(filter(is_reduction, graph.nodes))))
    taken += sum(map(rewriter.settle, list(filter(is_random, graph.nodes))))
    for undo in reversed(preparations):
        undo()
    patterns.guard_scaled_maxima(graph)
    if taken or searches_again:
        rounding.store_once(rewriter.compared)
    if taken:
        stable_topological_sort(graph)
    else:
        unround()
    _log_the_rest(graph)


def _keep_inputs_of_subgraphs(graph: fx.Graph) -> None:
    """Withdraws the saved tensors that a backward graph may overwrite, if it has a branch or a nested region.

    Inductor knows those tensors by their numbers, and overwrites the inputs of a subgraph that have the same numbers.
    """
    attributes = (operator.attrgetter(node.target)(graph.owning_module) for node in graph.find_nodes(op="get_attr"))
    if (donated := get_donated_idxs()) and any(isinstance(each, fx.GraphModule) for each in attributes):
        donated.clear()


def expected_members(graph: fx.Graph, seeds: Iterable[fx.Node], take: str | None) -> set[fx.Node]:
    """The nodes of the regions that the estimate would take around these reductions. The graph stays as it is."""
    rewriter, members = _Rewriter(graph, take, may_time=False), set[fx.Node]()
    for seed in _largest_first(seeds):
        members.update(rewriter.foresee(seed))
    return members


def _largest_first(seeds: Iterable[fx.Node]) -> list[fx.Node]:
    return sorted(seeds, key=lambda seed: (regions.work_of(seed), is_grouping(seed) or is_window(seed)), reverse=True)


def _log_the_rest(graph: fx.Graph) -> None:
    calls = [node for node in graph.nodes if node.op == "call_function" and is_tensor(node)]
    others = [node for node in calls if not is_reduction(node) and node.target not in (program.fused, operator.getitem)]
    for has_rule, cause in ((True, "they adjoin no reduction, or cost nothing"), (False, "there is no rule for them")):
        counts = Counter(str(node.target) for node in others if (name_of(node) is not None) == has_rule)
        if counts:
            log.info("left to Inductor: %s, because %s", ", ".join(f"{n} x {op}" for op, n in counts.items()), cause)


class _Rewriter:
    def __init__(self, graph: fx.Graph, take: str | None, may_time: bool) -> None:
        self._graph, self._take, self._judge = graph, take, Judge(graph, may_time)
        self._stretches, self._layouts = Stretches(graph), Layouts(graph)
        self._sizes = sources_among(graph.find_nodes(op="placeholder"))
        # The values that are compared with copies of themselves. Each must be computed in one place.
        self.compared = {source for node in graph.nodes for source in lineage.compared_with_itself(node)}
        # The seeds that have been taken, the reductions that have been left, and what only Inductor may compute.
        self._settled = {*filter(is_made, self.compared), *filter(has_gaps, self._layouts.promised)}

    def settle(self, seed: fx.Node) -> bool:
        """Takes the largest region around a seed that compiles and is worth it, if there is one."""
        if seed in self._settled:
            return False
        members, cause = [seed], obstacle(seed)
        is_declined = False  # a part of a declined region must win outright, as Inductor could fuse less around it
        candidates = [] if cause else self._regions_around(seed)
        for members in candidates:
            try:
                region, times = self._weigh(members, is_declined)
                kernel = region.compile()
            except (Declined, Unsupported, rs.Error) as error:
                cause, is_declined = str(error), is_declined or isinstance(error, Declined)
                log.debug("passed over: %s, with %d nodes, because %s", _describe(members), len(members), cause)
                continue
            self._replace(region, kernel, times)
            return True
        log.info("left to Inductor: %s, because %s", _describe(members), cause)
        counters["inductor"][DECLINED] += is_declined
        self._settled.update(filter(is_reduction, members))
        return False

    def settle_scores(self, scores: products.Scores) -> bool:
        """Takes products together with all that reduces their scores, if that compiles and is worth it."""
        with scores.marked():
            seed = _largest_first(sorted(filter(is_reduction, scores.ends)))[0]
            members = [seed] if seed in self._settled else next(self._regions_around(seed))
            try:
                if not scores.first.union(scores.ends).issubset(members):
                    raise Unsupported("not all uses of its scores fit into one region")
                region = EncodedRegion(members, self._sizes, self._layouts)
                is_certain = scores.must_stay_on_chip or self._takes_any(members)
                times = "" if is_certain else self._judge.approve(region, must_win=True)
                kernel = region.compile()
            except (Declined, Unsupported, rs.Error) as error:
                log.info("left to Inductor: %s, because %s", f"the product {min(scores.first).name}", error)
                return False
            self._replace(region, kernel, times)
            return True

    def _replace(self, region: EncodedRegion, kernel: rs.Kernel, times: str) -> None:
        clusters, members = [step.cluster[0] if step.cluster else 0 for step in kernel.plan.steps], region.members
        names = _describe(members)
        log.info("taken: %s, with %d nodes in all%s; kernels by cluster size: %s", names, len(members), times, clusters)
        counters["inductor"][TAKEN] += 1
        self._settled.update(filter(regions.is_seed, members))
        region.replace(self._graph)

    def foresee(self, seed: fx.Node) -> list[fx.Node]:
        """Returns the largest region around a seed, if it is worth taking."""
        if seed in self._settled or obstacle(seed):
            return []
        members = next(self._regions_around(seed))
        self._settled.update(filter(is_reduction, members))
        try:
            self._weigh(members, is_declined=False)
        except (Declined, Unsupported, rs.Error):
            return []
        return members

    def _weigh(self, members: list[fx.Node], is_declined: bool) -> tuple[EncodedRegion, str]:
        """Returns the region, and its times as text for the log. Raises Declined if it is not worth taking."""
        region = EncodedRegion(members, self._sizes, self._layouts)
        return region, "" if self._takes_any(members) else self._judge.approve(region, must_win=is_declined)

    def _takes_any(self, members: list[fx.Node]) -> bool:
        """Whether to take a region whatever its speed: on the simulator, for batch invariance or random numbers."""
        is_simulated = self._take is None and value_of(members[0]).is_cpu
        return self._take == "all" or is_simulated or modes.is_batch_invariant() or any(map(is_random, members))

    def _regions_around(self, seed: fx.Node) -> Iterator[list[fx.Node]]:
        """Yields ever smaller regions.

        A graph may know that two products of sizes are equal when their factors are not, which a fusion cannot
        express. So with symbolic sizes, reshapes are among what is left out: first those of small tensors.
        """
        size, refused = regions.work_of(seed), set[fx.Node]()

        def grow() -> list[fx.Node]:
            return regions.grow(seed, self._stretches, lambda node: node in refused or node in self._settled)

        def has_symbolic_sizes(node: fx.Node) -> bool:
            return regroups(node) and not all(isinstance(each, int) for each in value_of(node).shape)

        if name_of(seed) in OF_LISTS:  # its tensors have no shape in common, so nothing else can join it
            yield sorted([seed, *seed.users])
            return
        yield (members := grow())
        for is_left_out in (
            lambda node: has_symbolic_sizes(node) and elements(node) < size,
            lambda node: has_symbolic_sizes(node) or name_of(node) in STRUCTURAL,
            lambda node: is_reduction(node) and elements(node) != elements(seed),
            lambda node: is_grouping(seed) and is_reduction(node) and not is_grouping(node),
            lambda node: is_window(seed) and is_reduction(node) and node is not seed,
            lambda node: is_random(seed) and node is not seed,
        ):
            while dropped := set(filter(is_left_out, members)):
                refused |= dropped
                yield (members := grow())


def _describe(members: list[fx.Node]) -> str:
    """The seeds among the nodes, each with the type and shape of what it reduces or draws, if that is known."""
    shown = {node.name: value_of(regions.worked_on(node)[0]) for node in filter(regions.is_seed, members)}
    return ", ".join(
        name if x is None else f"{name} of {str(x.dtype).removeprefix('torch.')}{list(x.shape)}"
        for name, x in shown.items()
    )
