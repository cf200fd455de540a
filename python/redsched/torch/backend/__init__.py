"""`torch.compile(model, backend="redsched")`: reductions and the work around them run here, the rest in Inductor.

The logger "redsched.torch.backend" says, at level INFO, what was taken and what was left. `REDSCHED_LOG=1` prints it.
"""

from __future__ import annotations

import functools
import inspect
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch import config as autograd_config
from torch._inductor import config, custom_graph_pass, list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_utils import FakeTensorUpdater
from torch._inductor.pattern_matcher import stable_topological_sort
from torch._inductor.utils import get_donated_idxs

from redsched.driver import cache
from redsched.errors import ArgumentError
from redsched.frontend import modes
from redsched.torch.backend import bags, lowering, patterns, window_savings  # noqa: F401 (lowering registers itself)
from redsched.torch.backend.layouts import may_overlap_itself
from redsched.torch.backend.preparation import guard_on_whole_indices
from redsched.torch.backend.products import recompute_scores
from redsched.torch.backend.random_numbers import narrow_random_numbers
from redsched.torch.backend.recomputation import settle_values
from redsched.torch.backend.rewrite import expected_members, take_reductions
from redsched.torch.backend.verdicts import log

TAKE = "redsched.take"
_CHOICES = ("faster", "all", "none")
# From PyTorch 2.13, a pass of this class is told whether its graph is for inference.
_INFORMED: Any = getattr(custom_graph_pass, "CustomInferenceAwareGraphPass", custom_graph_pass.CustomGraphPass)


class _InductorHook(_INFORMED):
    """One of Inductor's hooks, after whatever the user had put there."""

    def __init__(self, earlier: Any, rewrite: Callable[[fx.Graph], None], take: str | None) -> None:
        self._earlier = list(earlier) if isinstance(earlier, list | tuple) else [earlier] if earlier else []
        self._rewrite, self._take = rewrite, take

    def __call__(self, graph: fx.Graph, **facts: bool) -> None:
        if self._earlier:
            takes_module = "gm" in inspect.signature(FakeTensorUpdater).parameters
            updater = FakeTensorUpdater(graph.owning_module if takes_module else graph)
            for each in self._earlier:
                each(graph, **(facts if isinstance(each, _INFORMED) else {}))
            # Inductor lets a pass leave nodes out of order and without fake values, and mends that later.
            stable_topological_sort(graph)
            updater.incremental_update()
        self._rewrite(graph)

    def uuid(self) -> Any:
        """Returns a part of the key of Inductor's caches. None turns them off, as a cached graph would log nothing."""
        earlier = [
            each.uuid() if isinstance(each, custom_graph_pass.CustomGraphPass) else None for each in self._earlier
        ]
        if not all(earlier) or log.isEnabledFor(logging.INFO):
            return None
        # Inductor's own key does not say which saved tensors a backward graph may overwrite.
        settings = self._take, modes.is_batch_invariant(), os.environ.get("REDSCHED_SIMULATE"), get_donated_idxs()
        # What is taken depends on the whole compiler, whose source the kernel cache's key covers.
        return cache.key(repr(settings)), *earlier


def _before_patterns(graph: fx.Graph, take: str | None) -> None:
    if config.use_post_grad_passes:  # or else no region will be taken
        if not config.fx_wrapper:  # which fails on a graph whose guards have made two of its sizes one
            guard_on_whole_indices(graph)
        if take == "all":  # or else ATen's kernels are kept, which do no more than they must
            bags.spell_gradients(graph)
        patterns.hold_off(graph, functools.partial(expected_members, take=take))


def _after_patterns(graph: fx.Graph, take: str | None) -> None:
    patterns.show_casts(graph)
    stable_topological_sort(graph)
    narrow_random_numbers(graph)
    window_savings.mask_before_unpooling(graph)
    settle_values(graph)
    if config.use_post_grad_passes:
        recompute_scores(graph, of_any_size=take == "all")
        window_savings.recompute_convolutions(graph, functools.partial(expected_members, take=take))


def check_take(take: Any) -> None:
    if take is not None and take not in _CHOICES:
        raise ArgumentError(f"the option '{TAKE}' must be 'faster', 'all' or 'none', not {take!r}")


def inductor_settings(mode: str | None = None, options: dict[str, Any] | None = None) -> dict[str, Any]:
    """The changes to Inductor's configuration that make it this backend: the user's, and redsched's graph passes."""
    patches = list_mode_options(mode or "default") | {key.replace("-", "_"): v for key, v in (options or {}).items()}
    take = patches.pop(TAKE, None)
    check_take(take)
    if unknown := [key for key in patches if key.startswith("redsched")]:
        raise ArgumentError(f"the backend has no option '{unknown[0]}'; its own is '{TAKE}', and others are Inductor's")
    # The first two run on the joint forward and backward ATen graph, and the last on each of them after partitioning.
    hooks: dict[str, Callable[[fx.Graph], None]] = {
        "joint_custom_pre_pass": functools.partial(_before_patterns, take=take),
        "joint_custom_post_pass": functools.partial(_after_patterns, take=take),
        "post_grad_custom_pre_pass": functools.partial(take_reductions, take=take),
    }
    if take == "none":
        log.info("left to Inductor: %s, because %s", "everything", f"{TAKE} is 'none'")
        return patches
    return patches | {
        hook: _InductorHook(patches.get(hook, getattr(config, hook)), run, take) for hook, run in hooks.items()
    }


def compile_graph(
    module: fx.GraphModule,
    inputs: Sequence[torch.Tensor],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """The backend. `mode` and `options` are Inductor's, but for the option "redsched.take"."""
    if os.environ.get("REDSCHED_LOG") == "1" and not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    # A gradient mostly has the layout of its result, and PyTorch copies it to the layout that it was told to expect.
    # A copy to one that overlaps itself would lose elements.
    is_safe = not any(map(may_overlap_itself, module.graph.output_node().all_input_nodes))
    with autograd_config.patch(guess_tangent_strides_as_outputs=is_safe):
        compiled: Callable[..., Any] = compile_fx(module, inputs, config_patches=inductor_settings(mode, options))
    return compiled
