"""Compares the gradients of random fusions with those of PyTorch's autograd, in float64.

python test/torch_layer/gradient_generator.py FIRST COUNT [--gpu] [--jobs N] [--show]

A program is one text that runs on both traced values and tensors. Its inputs have ties and zeros.
"""

import argparse
import collections
import functools
import math
import multiprocessing
import os
import random
import sys
import traceback
import types
from concurrent.futures import ProcessPoolExecutor

import torch

import redsched as rs

SAME = ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos", "sigmoid", "abs")
OURS = types.SimpleNamespace(
    **{name: getattr(rs, name) for name in (*SAME, "floor", "maximum", "minimum", "clip", "where", "stop_gradient")},
    **{
        name: functools.partial(getattr(rs, name), keepdims=True)
        for name in ("sum", "mean", "prod", "max", "min", "var")
    },
    **{name: getattr(rs.ops, name) for name in ("softmax", "log_softmax")},
    logsumexp=lambda x, axis: rs.ops.logsumexp(x, axis).reshape(x.max(axis, keepdims=True).shape),
    gather=rs.take_along_axis,
    take=rs.take,
    join=rs.concatenate,
    permute=rs.transpose,
    flip=lambda x: x[..., ::-1],
    arange=lambda x, n: rs.arange(n),
    when=rs.when,
    uniform=lambda x: rs.random_uniform(x.shape, 5),
)


def clip(x, low, high):
    """At a limit the gradient goes to x, and below equal limits nowhere. `torch.clip`'s depends on the version."""
    if torch.is_tensor(low) and high is not None:
        low = torch.where(low < high, low, low.detach())
    x = x if low is None else torch.where(x < low, low, x)
    return x if high is None else torch.where(x > high, high, x)


THEIRS = types.SimpleNamespace(
    **{name: getattr(torch, name) for name in (*SAME, "floor", "where", "softmax", "log_softmax", "permute")},
    **{name: functools.partial(getattr(torch, name), keepdim=True) for name in ("sum", "mean", "prod", "logsumexp")},
    clip=clip,
    maximum=lambda a, b: torch.maximum(a, torch.as_tensor(b).to(a)),
    minimum=lambda a, b: torch.minimum(a, torch.as_tensor(b).to(a)),
    max=functools.partial(torch.amax, keepdim=True),
    min=functools.partial(torch.amin, keepdim=True),
    var=functools.partial(torch.var, correction=0, keepdim=True),
    stop_gradient=torch.Tensor.detach,
    gather=lambda x, index, axis: torch.take_along_dim(x, index % x.shape[axis], axis),
    take=lambda x, index, axis: x.index_select(axis, index % x.shape[axis]),
    join=torch.cat,
    flip=lambda x: x.flip(-1),
    arange=lambda x, n: torch.arange(n, device=x.device),
    when=torch.where,
    uniform=lambda x: rs.fusion(OURS.uniform)(x.detach()),
)

# Each keeps the shape [samples, rows, columns]. {a} and {b} are earlier values, and {axis} and {axes} are chosen.
# Those that compare values take only inputs, {p} and {q}: two ways of computing a value may round differently.
STEPS = [
    *("{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} / ({b} * {b} + 1)", "-{a} * t", "{a} * w + c", "{a} * r", "{a} ** 3"),
    *("o.exp(o.tanh({a}))", "o.exp2(o.sin({a}))", "o.expm1(o.cos({a}))", "o.erf({a})", "{a} * o.sigmoid({b})"),
    *("o.log({a} * {a} + 1)", "o.log2({a} * {a} + 2)", "o.log1p({a} * {a})", "o.sqrt({a} * {a} + 1)"),
    *("({a} * {a} + 1) ** o.tanh({b})", "o.abs({p}) ** (t + 1)", "o.abs({p}) * {a}", "o.floor({p}) * {a}"),
    *("{p} % (o.abs({q}) + 1) * {a}", "o.maximum({p}, {q}) * {a}", "o.minimum({p}, 0) + {a}", "o.maximum({p}, w)"),
    *("o.clip({p}, -1, 0.5) * {a}", "o.clip({p}, w, w + 1) * {a}", "o.clip({p}, None, r)", "o.clip({p}, {q}, -{q})"),
    *("o.where({p} > 0, {a}, {b})", "o.where(r > 0, {a}, 0)", "o.stop_gradient({a}) * {b}", "o.when(c > 0, {a}, {b})"),
    *("o.sqrt(o.where({p} > 0, {p}, 0))", "o.log(o.where(r > 0, {p} * {p} + 1, 1))", "o.sigmoid({p} * 1000)"),
    *("{a} - o.mean({b}, {axes})", "{a} * o.sum({b}, {axes}) / 9", "{a} + o.var({b}, {axes})"),
    *("{a} * o.max({p}, {axes})", "{a} - o.min(o.abs({p}), {axes})", "{a} + o.max({p} * 3 + w, {axis})"),
    *("o.where(o.uniform(x) > 0.5, {a}, 0)", "{a} * o.mean(o.where(o.uniform(x) > 0.25, {b}, 0), {axes})"),
    "{a} + o.prod(o.clip({p}, -1, 1), {axis})",
    "({a} - o.mean({a}, {axes})) * o.rsqrt(o.var({a}, {axes}) + 0.1) * w",
    "{a} * o.rsqrt(o.mean({a} * {a}, {axes}) + 0.1)",
    *("o.softmax({a}, {axis})", "o.log_softmax({a} / t, {axis})", "{b} - o.logsumexp({a}, {axis})"),
    "o.exp(({p} - o.max({p}, {axis})) * t) * {a}",
    "o.exp({p} - o.max({p}, {axis})) / o.sum(o.exp({p} - o.max({p}, {axis})), {axis}) + o.max({p}, {axis})",
    "o.softmax(o.where(o.arange(x, x.shape[-1]) % 3 == 1, -inf, {a}), -1)",
    "{a} * o.sum(o.where({p} > r, {b}, 0), -1) / o.clip(o.sum(({p} > r) * 1, -1), 1, None)",
    *("{a} * o.gather({b}, label, -1)", "{a} + o.gather(o.log_softmax({b}, -1), label, -1)"),
    *("o.take({a}, order, -1)", "{a} + o.mean(o.take({b}, order[:3], -1), -1)", "o.flip({a}) * {b}"),
    "{a} + o.mean({b}[..., 1::2], -1) * o.mean({b}[:, 1:], 1)",
    "o.join([{a}[..., 2:], -{b}[..., :2]], -1)",
    "o.join([{a}[:, :1] * 2, {b}[:, :-1]], 1)",
    "{a} * o.mean({b}[..., 1:-1], -1) + {b}[:1, -1:]",
    "o.permute(o.permute({a}, (2, 0, 1)) * w[:, None, None], (1, 2, 0))",
    "o.softmax({a}.reshape(x.shape[0], -1), -1).reshape(x.shape)",
]
ENDINGS = ["{a}", "{a}", "o.sum({a}, {axes})", "o.mean({a} * {b}, (0, 1, 2))", "{a}[:, 0]", "o.gather({a}, label, -1)"]
WAYS = ("vjp", "value_and_grad", "autograd", "autograd", "autograd twice")
NAMES = ("x", "y", "w", "r", "c")  # the floating arrays


class Program:
    def __init__(self, seed, device):
        pick, self.seed = random.Random(seed), seed
        values, lines = ["x", "y"], []

        def fill(text):
            a, b, p, q = values[-1], pick.choice(values), pick.choice("xy"), pick.choice("xy")
            axis = pick.choice([-1, -1, -1, 0, 1])
            return text.format(a=a, b=b, p=p, q=q, axis=axis, axes=pick.choice([axis, axis, (0, 1), (1, 2), (0, 2)]))

        for number in range(pick.randint(1, 4)):
            lines.append(f"v{number} = {fill(pick.choice(STEPS))}")
            values.append(f"v{number}")
        lines.append("return " + "".join(fill(pick.choice(ENDINGS)) + ", " for _ in range(pick.choice([1, 1, 2]))))
        self.source = "def program(x, y, w, r, c, label, order, t):\n    " + "\n    ".join(lines)
        self.way, self.wrt = pick.choice(WAYS), sorted({"x", *pick.sample(NAMES, pick.randint(0, 4))}, key=NAMES.index)
        widths = [5, 8, 33, 64] if device == "cpu" else [5, 33, 64, 257, 1024]
        self.shape = pick.choice([1, 2, 3]), pick.choice([2, 3, 6]), pick.choice(widths)
        self.device = device

    def __str__(self):
        return f"# seed {self.seed}: {self.way} of {self.wrt} at {self.shape}\n{self.source}"

    def function(self, operations):
        exec(self.source, scope := {"o": operations, "inf": math.inf, "__name__": "generated"})
        return scope["program"]

    def arguments(self):
        torch.manual_seed(self.seed)
        (*rows, width), arguments = self.shape, {}
        for name, shape in zip(NAMES, (self.shape, self.shape, (width,), (*rows, 1), ())):
            smooth = torch.randn(shape, dtype=torch.float64)
            values = torch.where(torch.rand(shape) < 0.5, smooth, (2 * smooth).round().clamp(-4, 4) / 2)
            arguments[name] = values.to(self.device).requires_grad_(name in self.wrt)
        for name, shape in (("label", (*rows, 1)), ("order", (width,))):
            arguments[name] = torch.randint(-width, width, shape).to(self.device)
        return arguments | {"t": 0.75}


def by_autograd(function, program, arguments):
    results, leaves = function(**arguments), [arguments[name] for name in program.wrt]
    for is_last in [False, True] if program.way == "autograd twice" else [True]:
        pairs = [(each, cotangent(program, each)) for each in results[: 1 if program.way == "value_and_grad" else None]]
        total = sum((each * seed).sum() for each, seed in pairs) + 0 * leaves[0].sum()
        results = torch.autograd.grad(total, leaves, create_graph=not is_last, materialize_grads=True)
    return results


def cotangent(program, result):
    values = torch.arange(result.numel(), device=result.device).remainder(5).sub(1.5).view(result.shape).double()
    return torch.ones_like(values) if program.way == "value_and_grad" else values


def check(seed, device="cpu"):
    """Returns the way that one program was differentiated, and a report if it failed."""
    program = Program(seed, device)
    arguments, fusion = program.arguments(), rs.fusion(program.function(OURS))
    try:
        wanted = by_autograd(program.function(THEIRS), program, arguments)
        with torch.set_grad_enabled(program.way.startswith("autograd")):
            if program.way == "vjp":
                seeds = tuple(cotangent(program, each) for each in program.function(THEIRS)(**arguments))
                got = rs.vjp(fusion, program.wrt)(seeds, **arguments)
            elif program.way == "value_and_grad":
                got = rs.value_and_grad(fusion, program.wrt)(**arguments)[-len(program.wrt) :]
            else:
                got = by_autograd(fusion, program, arguments)
        for name, ours, theirs in zip(program.wrt, got, wanted, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
            finite = theirs.isfinite()
            scale = 1 + float(theirs[finite].abs().max()) if finite.any() else 1
            torch.testing.assert_close(
                ours[finite], theirs[finite], rtol=0, atol=1e-9 * scale, msg=f"{name}: {{}}".format
            )
    except Exception:
        return program.way, f"{program}\n{traceback.format_exc(limit=-3)}"
    return program.way, None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--gpu", action="store_true", help="run on the GPU, with wider rows, not on the simulator")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    options = parser.parse_args()
    seeds, device = range(options.first, options.first + options.count), "cuda" if options.gpu else "cpu"
    if options.show:
        print(*(Program(seed, device) for seed in seeds), sep="\n\n")
        return 0
    os.environ |= {"OMP_NUM_THREADS": "1", "REDSCHED_SIMULATE": "0" if options.gpu else "1"}
    totals = collections.Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for way, report in pool.map(functools.partial(check, device=device), seeds):
            totals["FAIL" if report else f"pass with {way}"] += 1
            if report:
                print(report, flush=True)
    print(dict(totals))
    return int("FAIL" in totals)


if __name__ == "__main__":
    sys.exit(main())
