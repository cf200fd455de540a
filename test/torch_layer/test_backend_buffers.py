"""Functions that overwrite a buffer, whose old contents a gradient or another buffer needs."""

import pytest
import torch
from quick_backend import TAKE_ALL, without_inductor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


class Gated(torch.autograd.Function):
    """Only its backward pass reads the gate."""

    @staticmethod
    def forward(ctx, x, gate):
        ctx.save_for_backward(gate.clone())
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0], None


READERS = {
    "a shift": lambda x, b: (x + b[0]).sin().sum(1) + x.sin().sum(1),
    "a copy": lambda x, b: (x * b[1].clone()).sum(1),
    "a maximum": lambda x, b: (x + b[0]).amax(1) + x.sin().sum(1),
    "a queue": lambda x, b: (x @ b.clone().T).logsumexp(1),
    "a bias of scores": lambda x, b: (x @ x.T + b[:, 0]).logsumexp(1),
    "a bias of a convolution": lambda x, b: functional.silu(
        functional.conv1d(x.T[None], x[:3].T[:, None], b[0], groups=4)
    ),
    "strides": lambda x, b: (x + b.as_strided((4,), (3,), 9)).sin().sum(1) + x.sin().sum(1),
    "a checkpoint": lambda x, b: checkpoint(lambda x, b: (x * b).sin().sum(1), x, b.clone(), use_reentrant=False),
    "the backward pass alone": lambda x, b: Gated.apply(x, b).sum(1),
}
WRITERS = {"scaled": lambda b: b.mul_(-2), "one row": lambda b: b[0].fill_(3), "replaced": lambda b: b.fill_(3)}


def assert_like_eager(read, write, device, **how):
    def function(x, buffer):
        result = read(x, buffer)
        write(buffer)
        return result

    def step(function):
        x, buffer = (each.clone() for each in operands)
        result = function(x.requires_grad_(), buffer)
        return result, torch.autograd.grad(result.square().sum(), x), buffer

    torch.compiler.reset()
    operands = torch.randn(2, 64, 4, generator=torch.Generator().manual_seed(0)).to(device)
    torch.testing.assert_close(step(torch.compile(function, **how)), step(function), rtol=1e-3, atol=1e-3)


@pytest.mark.sweep("reader", "writer", one_in=9)
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("reader", READERS)
def test_the_gradient_follows_from_the_old_contents(device, reader, writer):
    assert_like_eager(READERS[reader], WRITERS[writer], device, backend=without_inductor([]))


@pytest.mark.sweep("budget", one_in=2)
@pytest.mark.parametrize("budget", [0.0, 0.5])
def test_under_a_memory_budget(device, budget):
    with torch._functorch.config.patch(activation_memory_budget=budget):
        assert_like_eager(READERS["a shift"], WRITERS["scaled"], device, backend=without_inductor([]))


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("options", [{}, TAKE_ALL], ids=["default", "all"])
@pytest.mark.parametrize("reader", ["a copy", "a queue", "the backward pass alone"])
def test_inductor_keeps_the_copy(device, reader, options, dynamic):
    how = {"backend": "redsched", "options": options, "dynamic": dynamic}
    assert_like_eager(READERS[reader], WRITERS["replaced"], device, **how)


def test_running_statistics_are_not_copied(device):
    torch.compiler.reset()
    graphs, norm = [], torch.nn.BatchNorm1d(4, device=device)
    torch.compile(norm, backend=without_inductor(graphs))(torch.randn(6, 4, device=device)).sum().backward()
    assert not [node for graph in graphs for node in graph.nodes if "clone" in node.name]


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def remember(a, b):
    old = a.clone()
    a.add_(1)
    b.copy_(old)


@pytest.mark.sweep("write", "is_trained", one_in=4)
@pytest.mark.parametrize("is_trained", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("write", [swap, remember])
def test_old_contents_reach_another_buffer(device, write, is_trained):
    def function(x, a, b):
        result = (x + a - b).sin().sum(1)
        write(a, b)
        return result, a, b

    torch.compiler.reset()
    x, a, b = torch.randn(3, 8, 8, device=device)
    compiled, x = torch.compile(function, backend="redsched", options=TAKE_ALL), x.clone().requires_grad_(is_trained)
    torch.testing.assert_close(compiled(x, a.clone(), b.clone()), function(x, a.clone(), b.clone()))
