"""Random PyTorch programs, each a function of its seed, with inputs for any sizes.

A program is a few lines of Python that each rewrite `x`. In the lines below, {d} and {e} are two different dimensions
of x, and {k} is a small number. A name from INPUTS in braces is a new argument, whose shape follows from x's.
"""

import contextlib
import math
import random
import string
import warnings

import torch
from torch.nn import functional

VIEWS = [
    "x = x.transpose({d}, {e})",
    "x = x.movedim({d}, -1).contiguous()",
    "x = x.flatten(0, 1)",
    "x = x.flatten(-2)",
    "x = x.flatten(0, 1).softmax(-1).view(x.shape)",
    "x = x.flatten(1).log_softmax(-1).reshape(x.shape)",
    "x = x.reshape(-1, x.shape[-1]).square().mean(-1).view(x.shape[:-1])",
    "x = x.unflatten(-1, (2, -1))",
    "x = x.unsqueeze({d})",
    "x = x.select({d}, 0)",
    "x = x[:, :-1]",
    "x = x[1:]",
    "x = x[..., ::2]",
    "x = x[:, 1:] - x[:, :-1]",
    "x = x[: (x.shape[0] + 1) // 2]",
    "x = torch.cat([x, x.tanh()], {d})",
    "x = x.repeat_interleave(2, {d})",
    "x = x.flip({d})",
    "a, b = x.chunk(2, -1); x = x * {last} + torch.cat([-b, a], -1)",
    "a, b = x.chunk(2, -1); x = F.silu(a) * b",
    "x = torch.stack([x, x * {same}], {d})",
    "x = F.pad(x, (1, 2), value=0.5)",
    "x = x.clone(); x[..., 1:3] = x[..., :2] * 2",
]
ELEMENTWISE = [
    "x = x * {same} + 0.5",
    "x = x + {along_d}",
    "x = F.silu(x) * {last}",
    "x = F.gelu(x + {last})",
    "x = x @ {matrix}",
    "x = x * x.shape[{d}] ** -0.5",
    "x = x / (x.shape[{d}] + {k})",
    "x = (x + {count}) / 8",
    "x = x / {temperature}",
]
NORMS = [
    "x = F.layer_norm(x, x.shape[-1:], {last}, {last}, 0.01)",
    "x = F.layer_norm(x, x.shape[-2:], eps=0.01)",
    "x = F.rms_norm(x, x.shape[-1:], {last}, 0.01)",
    "x = (x.float() * torch.rsqrt(x.float().pow(2).mean({d}, keepdim=True) + 0.01)).to(x.dtype)",
    "x = F.group_norm(x, 2, {channel}, {channel}, 0.01)",
    "x = F.group_norm(x, 1, eps=0.01)",
    "x = F.instance_norm(x, weight={channel}, bias={channel}, eps=0.01)",
    "x = F.batch_norm(x, None, None, {channel}, {channel}, True, eps=0.01)",
    "x = F.normalize(x + {same}, dim={d}, eps=0.1)",
    "x = (x - x.mean(({d}, {e}), keepdim=True)) / (x.var(({d}, {e}), correction=0, keepdim=True) + 0.1).sqrt()",
    "x = x.softmax({d})",
    "x = (x * 1.5).log_softmax({d})",
]
REDUCTIONS = [
    "x = x.sum({d})",
    "x = x.mean({d}, keepdim=True) + x",
    "x = x.mean(({d}, {e}))",
    "x = x.logsumexp({d})",
    "x = x.var({d})",
    "x = x - x.mean()",
    "x = F.cosine_similarity(x + {same}, {same}, {d}, 0.1)",
]
LOSSES = [
    "x = F.cross_entropy(x, {class_of_dim_1}, reduction='none')",
    "x = F.cross_entropy(x, {class_of_dim_1}, label_smoothing=0.1)",
    "x = F.cross_entropy(x.flatten(0, -2), {class_of_last}.flatten(), ignore_index=0, reduction='sum')",
    "x = F.cross_entropy(x[:, :-1].flatten(0, 1).float(), {class_of_last}[:, 1:].flatten()).to(x.dtype)",
    "x = F.mse_loss(x, {same})",
    "x = F.kl_div(x.log_softmax(-1), {same}.softmax(-1), reduction='none').sum(-1)",
    "x = F.binary_cross_entropy_with_logits(x, {same}.sigmoid(), reduction='none').mean({d})",
]
MASKS = [
    "x = x.masked_fill({mask}, -30.0).softmax({d})",
    "m = {mask}; x = (x * m).sum({d}) / m.sum({d}).clamp(min=1)",
    "x = torch.where({mask}.any({d}, keepdim=True), x, -x)",
    "x = (x * (torch.arange(x.shape[-1], device=x.device) < {count})).sum(-1)",
    "i = torch.arange(x.shape[-1], device=x.device); j = torch.arange(x.shape[-2], device=x.device); "
    "x = x.masked_fill(i > j[:, None], -torch.inf).softmax(-1)",
]
GATHERS = [
    "x = x.log_softmax(-1).gather(-1, {class_of_last}[..., None])[..., 0]",
    "x = x.gather({d}, {index_along_d}).sum({e})",
    "x = x - x.gather(-1, {class_of_last}[..., None]).mean(0)",
]
# A rounding can move the gradient of these to another element, so they are drawn only in float32.
SHARP = [
    "x = (x * {same}).amax({d})",
    "x = x - (x + {same}).min({d}, keepdim=True).values",
    "x = torch.linalg.vector_norm(x + {same}, math.inf, {d})",
    "x = (x + {same}).clamp(-1, 1).relu().sum({d})",
]

CALLS = 12
RANKS = (2, 3, 3, 3, 4)


def _floats(x, *shape):
    # Values of a 16-bit type are drawn even for float64, so that every type gets the same inputs.
    return torch.randn(shape).to(torch.bfloat16).to(x.device, x.dtype).requires_grad_()


def _indices(x, dim, shape):
    return torch.randint(max(1, x.shape[dim]), shape).to(x.device)


INPUTS = {
    "same": lambda x, d: _floats(x, *x.shape),
    "last": lambda x, d: _floats(x, x.shape[-1]),
    "channel": lambda x, d: _floats(x, x.shape[1]),
    "along_d": lambda x, d: _floats(x, x.shape[d], *[1] * (x.dim() - 1 - d)),
    "matrix": lambda x, d: (_floats(x, x.shape[-1], 12).detach() / 4).requires_grad_(),
    "mask": lambda x, d: (torch.rand(x.shape) < 0.4).to(x.device),
    "class_of_last": lambda x, d: _indices(x, -1, x.shape[:-1]),
    "class_of_dim_1": lambda x, d: _indices(x, 1, x.shape[:1] + x.shape[2:]),
    "index_along_d": lambda x, d: _indices(x, d, (*x.shape[:d], 3, *x.shape[d + 1 :])),
    "count": lambda x, d: int(torch.randint(-3, 9, ())),
    "temperature": lambda x, d: int(torch.randint(4, 16, ())) / 8,
}
_GLOBALS = {"torch": torch, "F": functional, "math": math}


class Program:
    """`source` defines a function `program`. `shapes` lists the shape of its first argument in each call."""

    def __init__(self, seed, large=False):
        self.seed, draw = seed, random.Random(seed)
        self.dtype = draw.choice([torch.float32] * 4 + [torch.bfloat16])
        self.shapes, self.fixed_dims = _draw_shapes(draw, large)
        self.lines = []  # each is its code, and the inputs that it adds as (name, kind, d)
        kinds = [VIEWS, VIEWS, ELEMENTWISE, NORMS, NORMS, REDUCTIONS, MASKS, GATHERS]
        kinds += [SHARP] * (self.dtype == torch.float32)
        plan = [draw.choice(kinds) for _ in range(draw.randint(1, 3))] + [draw.choice([NORMS, REDUCTIONS, LOSSES])]
        x = torch.ones(self.shapes[0])
        for kind in plan:
            x = self._add_line(draw, kind, x)
        names = ", ".join(["x", *(name for _, inputs in self.lines for name, _, _ in inputs)])
        self.source = "\n    ".join([f"def program({names}):", *(code for code, _ in self.lines), "return x"])

    def _add_line(self, draw, kind, x):
        """Adds a line of that kind which PyTorch accepts for x, if it finds one, and returns the next x."""
        for _ in range(10 if x.dim() else 0):
            template, inputs = draw.choice(kind), []
            d, e = draw.sample(range(x.dim()), 2) if x.dim() > 1 else (0, 0)
            fields = {"d": d, "e": e, "k": draw.randint(1, 3)}
            code = ""
            for text, field, _, _ in string.Formatter().parse(template):
                if field in INPUTS:
                    fields[field] = f"{field}_{len(self.lines)}{len(inputs)}"
                    inputs.append((fields[field], field, d))
                code += text + str(fields.get(field, ""))
            with contextlib.suppress(RuntimeError, IndexError, ValueError):
                after = _run_line(code, inputs, x, [])
                if after.numel() and after.dim() <= 5 and after.isfinite().all():
                    self.lines.append((code, inputs))
                    return after
        return x

    def function(self):
        """The program as a new function, which Dynamo has not seen."""
        scope = dict(_GLOBALS)
        exec(self.source, scope)
        return scope["program"]

    def arguments(self, call, device):
        """The inputs of the call with that number. Raises what eager PyTorch raises if its sizes do not suit."""
        torch.manual_seed(self.seed * CALLS + call)
        arguments = [x := _floats(torch.empty(0, dtype=self.dtype, device=device), *self.shapes[call])]
        for code, inputs in self.lines:
            x = _run_line(code, inputs, x.detach(), arguments)
        return arguments


def _run_line(code, inputs, x, arguments):
    scope = {name: INPUTS[kind](x, d) for name, kind, d in inputs}
    arguments += scope.values()
    scope |= _GLOBALS | {"x": x}
    with warnings.catch_warnings(action="ignore"):  # of too few degrees of freedom
        exec(code, scope)
    return scope["x"]


def _draw_shapes(draw, large):
    """A shape for each call, and the dimensions that never change. One size is 0, one is 1 and one is 2."""
    rank = draw.choice(RANKS)
    first = [*draw.sample([4, 5, 6, 7, 10], rank - 1), draw.choice([8, 18, 33, 64] + [256, 1000, 4100] * large)]
    changing = draw.sample(range(rank - 1), draw.randint(1, min(2, rank - 1))) + [rank - 1] * (draw.random() < 0.25)
    most = 40 if large and rank < 4 else 9
    shapes = [list(first) for _ in range(CALLS)]
    for shape in shapes[1:]:
        for dim in changing:
            # Sizes keep their parity, so that what splits in two still does.
            shape[dim] = max(3, first[dim] - most) // 2 * 2 + 2 + 2 * draw.randrange(most // 2) - first[dim] % 2
    for size, shape in enumerate(draw.sample(shapes[1:], 3)):
        shape[draw.choice(changing)] = size
    return shapes, [dim for dim in range(rank) if dim not in changing]
