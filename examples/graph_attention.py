"""Trains a graph attention layer twice, as a fusion and in plain PyTorch, and compares the losses.

Needs PyTorch. The graph is random: each node has a class, and most of its edges come from that class.
"""

import argparse

import torch
from torch import nn
from torch.nn import functional

import redsched as rs

CLASSES, HEADS, FEATURES, SLOPE = 4, 4, 8, 0.2


@rs.fusion
def fused_attention(values, as_source, as_target, sources, targets):
    """Each node's mean of its neighbours' values, weighted by a softmax over its edges. Those are sorted by target."""
    edges = rs.groups(targets, values.shape[0], sorted=True)
    scores = as_source[sources] + as_target[targets]
    weights = rs.ops.softmax(rs.maximum(scores, SLOPE * scores), axis=0, by=edges)
    return (weights[..., None] * values[sources]).sum(0, by=edges)


def plain_attention(values, as_source, as_target, sources, targets):
    scores = functional.leaky_relu(as_source[sources] + as_target[targets], SLOPE)
    places, zeros = targets[:, None].expand_as(scores), torch.zeros_like(as_target)
    terms = (scores - zeros.scatter_reduce(0, places, scores.detach(), "amax", include_self=False)[targets]).exp()
    weights = terms / zeros.index_add(0, targets, terms)[targets]
    return torch.zeros_like(values).index_add(0, targets, weights[..., None] * values[sources])


class Classifier(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.attention = attention
        self.to_values, self.to_classes = nn.Linear(CLASSES, HEADS * FEATURES), nn.Linear(HEADS * FEATURES, CLASSES)
        self.probes = nn.Parameter(torch.randn(2, 1, HEADS, FEATURES) / FEATURES)

    def forward(self, x, sources, targets):
        values = self.to_values(x).unflatten(1, (HEADS, FEATURES))
        as_source, as_target = (values * self.probes).sum(-1)
        return self.to_classes(
            functional.elu(self.attention(values, as_source, as_target, sources, targets)).flatten(1)
        )


def random_graph(nodes, edges):
    """Returns noisy features, the two ends of each edge, and the classes. A few nodes have very many edges."""
    classes = torch.arange(nodes) % CLASSES
    targets = (torch.rand(edges) ** 3 * nodes).long().sort().values
    of_own_class = torch.randint(nodes // CLASSES, (edges,)) * CLASSES + classes[targets]
    sources = torch.where(torch.rand(edges) < 0.8, of_own_class, torch.randint(nodes, (edges,)))
    return functional.one_hot(classes) + torch.randn(nodes, CLASSES), sources, targets, classes


def train(attention, nodes, steps, device):
    torch.manual_seed(0)
    *graph, classes = (each.to(device) for each in random_graph(nodes, 8 * nodes))
    model, losses = Classifier(attention).to(device), []
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(steps):
        loss = functional.cross_entropy(model(*graph), classes)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    device, nodes, steps = ("cuda", 100_000, 50) if torch.cuda.is_available() else ("cpu", 20, 3)
    print(f"{nodes} nodes, on", torch.cuda.get_device_name() if device == "cuda" else "redsched's simulator")
    fused, plain = (train(attention, nodes, steps, device) for attention in (fused_attention, plain_attention))
    for step in (0, steps // 2, steps - 1):
        print(f"step {step}: loss {fused[step]:.6f} with the fusion, {plain[step]:.6f} in plain PyTorch")
    torch.testing.assert_close(fused, plain, rtol=1e-4, atol=0)


if __name__ == "__main__":
    main()
