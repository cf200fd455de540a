import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode


class Calls(TorchDispatchMode):
    """Records the names of the redsched operators that run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "redsched":
            self.names.append(function.__name__.partition(".")[0])
        return function(*args, **(kwargs or {}))


def leaf(*shape, device, dtype=torch.float32, scale=1.0):
    return (torch.randn(shape, device=device) * scale).to(dtype).requires_grad_()


def plain_loss(x, target, weight=None, reduction="mean", label_smoothing=0.0, z_loss=0.0, softcap=None, **how):
    x = softcap * torch.tanh(x / softcap) if softcap else x
    rows = functional.cross_entropy(x, target, weight, reduction="none", label_smoothing=label_smoothing)
    kept = target != -100
    rows = rows + z_loss * x.logsumexp(1) ** 2 * kept
    count = kept.sum() if weight is None else weight[target[kept]].sum()
    return {"none": rows, "sum": rows.sum(), "mean": rows.sum() / count}[reduction]


def doubled(value):
    if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
        return value
    return value.detach().double().requires_grad_(value.requires_grad)


def assert_close(got, want, dtype=None, slack=1.0, least_size=0.0):
    """`want` is float64. Each element is within a few roundings of `dtype`, on values of the typical size."""
    if not got.is_floating_point():
        assert torch.equal(got, want)
        return
    eps = max(torch.finfo(dtype or got.dtype).eps, 1e-14) * (2 if (dtype or got.dtype).itemsize == 2 else 40) * slack
    finite = want.detach()[want.isfinite()].abs()
    size = max(least_size, float(finite.max()) if finite.numel() else 0.0)
    floor = torch.finfo(got.dtype).tiny * torch.finfo(got.dtype).eps
    torch.testing.assert_close(got.double(), want.double(), rtol=eps, atol=eps * size + floor, equal_nan=True)


def assert_matches(ours, theirs, *args, slack=1.0):
    """Results, and gradients for random upstream ones, against `theirs` in float64. Gives our results."""
    wide = [doubled(arg) for arg in args]
    got, want = (each if isinstance(each, tuple) else (each,) for each in (ours(*args), theirs(*wide)))
    floats = [each for each in (*args, *got) if isinstance(each, torch.Tensor) and each.is_floating_point()]
    coarsest = max((each.dtype for each in floats), key=lambda dtype: torch.finfo(dtype).eps)
    assert len(got) == len(want)
    for mine, other in zip(got, want):
        assert_close(mine, other, coarsest, slack)
    pairs = [(a, b) for a, b in zip(args, wide) if isinstance(a, torch.Tensor) and a.requires_grad]
    flowing = [(a, b, torch.randn_like(a)) for a, b in zip(got, want) if b.requires_grad]
    if pairs:
        mine = torch.autograd.grad([a for a, _, _ in flowing], [a for a, _ in pairs], [g for _, _, g in flowing])
        other = torch.autograd.grad(
            [b for _, b, _ in flowing], [b for _, b in pairs], [g.double() for _, _, g in flowing]
        )
        for (given, _), a, b in zip(pairs, mine, other):
            assert a.dtype == given.dtype
            assert_close(a, b, coarsest, slack)
    return got
