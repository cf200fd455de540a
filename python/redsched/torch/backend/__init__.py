"""`torch.compile(model, backend="redsched")`: reductions and the work around them run here, the rest in Inductor.

The logger "redsched.torch.backend" says, at level INFO, what was taken and what was left. `REDSCHED_LOG=1` prints it.
"""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass

from redsched.driver import cache
from redsched.errors import ArgumentError
from redsched.frontend import modes
from redsched.torch.backend import lowering  # noqa: F401 (importing it registers the lowering)
from redsched.torch.backend.preparation import prepare_joint_graph
from redsched.torch.backend.rewrite import log, take_reductions
from redsched.torch.backend.rounding import settle_compared_values

TAKE = "redsched.take"
_CHOICES = ("faster", "all", "none")


class _Pass(CustomGraphPass):
    """One of Inductor's hooks, after whatever the user had put there."""

    def __init__(self, earlier: Any, rewrite: Callable[[fx.Graph], None], take: str | None) -> None:
        self._earlier = list(earlier) if isinstance(earlier, list | tuple) else [earlier] if earlier else []
        self._rewrite, self._take = rewrite, take

    def __call__(self, graph: fx.Graph) -> None:
        for each in (*self._earlier, self._rewrite):
            each(graph)

    def uuid(self) -> bytes | None:
        """Part of the key of Inductor's caches. None passes them by: a graph from there would log nothing."""
        if self._earlier or log.isEnabledFor(logging.INFO):
            return None
        # What is taken depends on the whole compiler, whose source the kernel cache's key covers.
        settings = self._take, modes.is_batch_invariant(), os.environ.get("REDSCHED_SIMULATE")
        return cache.key(repr(settings)).encode()


def inductor_settings(mode: str | None = None, options: dict[str, Any] | None = None) -> dict[str, Any]:
    """The changes to Inductor's configuration that make it this backend: the user's, and redsched's graph passes."""
    patches = list_mode_options(mode or "default") | {key.replace("-", "_"): v for key, v in (options or {}).items()}
    take = patches.pop(TAKE, None)
    if take is not None and take not in _CHOICES:
        raise ArgumentError(f"the option '{TAKE}' must be 'faster', 'all' or 'none', not {take!r}")
    if unknown := [key for key in patches if key.startswith("redsched")]:
        raise ArgumentError(f"the backend has no option '{unknown[0]}'; its own is '{TAKE}', and others are Inductor's")
    # The first two run on the joint forward and backward ATen graph, and the last on each of them after partitioning.
    hooks: dict[str, Callable[[fx.Graph], None]] = {
        "joint_custom_pre_pass": prepare_joint_graph,
        "joint_custom_post_pass": settle_compared_values,
        "post_grad_custom_pre_pass": functools.partial(take_reductions, take=take),
    }
    if take == "none":
        log.info("left to Inductor: %s, because %s", "everything", f"{TAKE} is 'none'")
        return patches
    return patches | {hook: _Pass(patches.get(hook, getattr(config, hook)), run, take) for hook, run in hooks.items()}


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
    compiled: Callable[..., Any] = compile_fx(module, inputs, config_patches=inductor_settings(mode, options))
    return compiled
