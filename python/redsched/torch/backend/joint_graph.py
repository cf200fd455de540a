"""The graph of both passes of training, and telling PyTorch which of its values to save when it splits them."""

from __future__ import annotations

from torch import fx
from torch._functorch import config
from torch.utils.checkpoint import CheckpointPolicy

from redsched.torch.backend.nodes import closure, forward_nodes, operator_name
from redsched.torch.backend.rules import PRODUCTS

_CHECKPOINTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
# Where a node can say what share of the activations may be saved. The second is among its "custom" annotations.
_BUDGET, _REGION_BUDGET = "memory_budget", "_region_activation_memory_budget"
_LEAST_BUDGET = 1e-9


def is_checkpointed(node: fx.Node) -> bool:
    """Whether the backward pass is to compute it again."""
    return node.meta.get("recompute") in _CHECKPOINTED


def recompute(node: fx.Node) -> None:
    """Has the backward pass compute it again."""
    node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 0}


class JointGraph:
    """`forward` holds the nodes of the forward pass, and `needed` those of them that the backward pass depends on.

    `budget` is the share of the activations that may be saved. `may_choose` says that the user has set neither
    that nor a checkpoint, either of which could overrule a value that is to be computed again.
    """

    def __init__(self, graph: fx.Graph) -> None:
        self.graph, self.forward = graph, forward_nodes(graph)
        backward = [node for node in graph.nodes if node not in self.forward and node.op != "output"]
        self.needed = self.forward & closure(backward, lambda node: True, lambda node: node.all_input_nodes)
        budgets = [node.meta.get("custom", {}).get(_REGION_BUDGET) for node in graph.nodes]
        budgets += [*(node.meta.get(_BUDGET) for node in graph.nodes), config.activation_memory_budget]
        self.budget = next(each for each in budgets if each is not None)
        self.may_choose = self.budget == 1 and not any(map(is_checkpointed, graph.nodes))
        products = (node for node in self.needed if operator_name(node) in (*PRODUCTS, "convolution"))
        self._has_product = any("recompute" not in node.meta for node in products)

    def save(self, node: fx.Node) -> None:
        """Has a value saved for the backward pass, unless the budget is 0."""
        # Under a budget, PyTorch fails to save an operation's several results unless it has something else to weigh.
        if isinstance(node.meta["val"], tuple | list) and 0 < self.budget < 1 and not self._has_product:
            self._set_budget(1.0)
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE

    def save_under_any_budget(self, node: fx.Node) -> None:
        if self.budget == 0:  # PyTorch would then save nothing but the inputs, whatever it is told
            self._set_budget(_LEAST_BUDGET)
        self.save(node)

    def _set_budget(self, share: float) -> None:
        self.budget = share
        is_annotated = any(_REGION_BUDGET in node.meta.get("custom", {}) for node in self.forward)
        for node in self.graph.nodes:
            node.meta[_BUDGET] = share
            if is_annotated:
                node.meta["custom"] = node.meta.get("custom", {}) | {_REGION_BUDGET: share}
