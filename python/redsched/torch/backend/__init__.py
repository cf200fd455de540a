"""`torch.compile(model, backend="redsched")`: reductions and the work around them run here, the rest in Inductor.

The logger "redsched.torch.backend" says, at level INFO, what was taken and what was left. `REDSCHED_LOG=1` prints it.
"""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass

from redsched.torch.backend.preparation import prepare_joint_graph
from redsched.torch.backend.rewrite import log, take_reductions
from redsched.torch.backend.rounding import settle_compared_values

# The first two run on the joint forward and backward ATen graph, and the last on each of the two after partitioning.
_HOOKS = {
    "joint_custom_pre_pass": prepare_joint_graph,
    "joint_custom_post_pass": settle_compared_values,
    "post_grad_custom_pre_pass": take_reductions,
}


class _Pass(CustomGraphPass):
    """One of Inductor's hooks, after whatever the user had put there."""

    def __init__(self, earlier: Any, rewrite: Callable[[fx.Graph], None]) -> None:
        self._earlier = list(earlier) if isinstance(earlier, list | tuple) else [earlier] if earlier else []
        self._rewrite = rewrite

    def __call__(self, graph: fx.Graph) -> None:
        for each in (*self._earlier, self._rewrite):
            each(graph)

    def uuid(self) -> bytes | None:
        """Part of the key of Inductor's caches. None passes them by: a graph from there would log nothing."""
        if self._earlier or log.isEnabledFor(logging.INFO):
            return None
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        return hashlib.sha256(sources + os.environ.get("REDSCHED_SIMULATE", "").encode()).digest()


def inductor_settings(mode: str | None = None, options: dict[str, Any] | None = None) -> dict[str, Any]:
    """The changes to Inductor's configuration that make it this backend: the user's, and redsched's graph passes."""
    patches = list_mode_options(mode or "default") | {key.replace("-", "_"): v for key, v in (options or {}).items()}
    return patches | {hook: _Pass(patches.get(hook, getattr(config, hook)), run) for hook, run in _HOOKS.items()}


def compile_graph(
    module: fx.GraphModule,
    inputs: Sequence[torch.Tensor],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """The backend. `mode` and `options` are Inductor's."""
    if os.environ.get("REDSCHED_LOG") == "1" and not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    compiled: Callable[..., Any] = compile_fx(module, inputs, config_patches=inductor_settings(mode, options))
    return compiled
