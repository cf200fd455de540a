"""Random PyTorch programs, each a function of its seed, with inputs for any sizes."""

import contextlib
import math
import random
import string
import textwrap
import warnings
from typing import NamedTuple

import compile_options
import custom_operators
import program_lines as lines
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

CALLS = 12
RANKS = (2, 3, 3, 3, 4)
HUGE = 2**23  # elements: enough for the default choice to take regions on a GPU
FIXED, SYMBOLIC, AUTOMATIC = "fixed sizes", "symbolic sizes", "sizes that become symbolic"


class Line(NamedTuple):
    ingredient: str | None
    code: str
    inputs: list  # the arguments that it adds, as (name, kind, d)


class Program:
    """`source` defines a function `program`. `shapes` lists the shape of its first argument in each call.

    `ingredients` names what is special about it: kinds of line, options, and whether its sizes change.
    """

    def __init__(self, seed, large=False, streams=False):
        self.seed, draw = seed, random.Random(seed)
        self.dtype = draw.choice([torch.float32] * 4 + [torch.bfloat16])
        self.options = compile_options.draw_options(seed)
        self.sizes = draw.choices([FIXED, SYMBOLIC, AUTOMATIC], [14, 5, 1])[0]
        self.shapes, self.fixed_dims = _draw_shapes(draw, large)
        self.order = list(range(len(self.shapes[0])))  # of x's dimensions in memory
        if draw.random() < 0.2:
            draw.shuffle(self.order)
        is_huge = large and self.sizes == FIXED and compile_options.DEFAULT_CHOICE in self.options and seed % 2
        self.lines, x = [], torch.ones(self.shapes[0])
        for ingredient, kind in _draw_plan(draw, self.dtype == torch.float32 and not is_huge, streams):
            x = self.add_line(draw, ingredient, kind, x)
        if self.sizes == FIXED:  # three calls, as CUDA graphs warm up, record and replay
            rows, *others = self.shapes[0]
            self.shapes = [[rows * (HUGE // math.prod(self.shapes[0]) | 1 if is_huge else 1), *others]] * 3
        kinds = [line.ingredient for line in self.lines if line.ingredient]
        for kind, option in compile_options.COMPANIONS.items():
            self.options += [option] * (kind in kinds and draw.random() < 0.4)
        self.ingredients = {*kinds, *self.options, self.sizes}
        self.names = ["x", *(name for line in self.lines for name, _, _ in line.inputs)]
        body = "\n".join(["facts, watched = {}, {}", *(line.code for line in self.lines), "return x, facts, watched"])
        self.source = f"def program({', '.join(self.names)}):\n{textwrap.indent(body, '    ')}"

    def __str__(self):
        heading = f"# seed {self.seed}: {self.dtype}, dimensions in the order {self.order}, {self.shapes}"
        return f"{heading}\n# {', '.join(sorted(self.ingredients))}\n{self.source}"

    def add_line(self, draw, ingredient, kind, x):
        """Adds a line of that kind which PyTorch accepts for x, if it finds one, and returns the next x."""
        for _ in range(10 if x.dim() else 0):
            template, inputs = draw.choice(kind), []
            d, e = draw.sample(range(x.dim()), 2) if x.dim() > 1 else (0, 0)
            fields = {"d": d, "e": e, "k": draw.randint(1, 3), "n": len(self.lines)}
            code = ""
            for text, field, _, _ in string.Formatter().parse(template):
                if field in lines.INPUTS:
                    fields[field] = f"{field}_{len(self.lines)}{len(inputs)}"
                    inputs.append((fields[field], field, d))
                elif field in lines.CHOICES:
                    fields[field] = draw.choice(lines.CHOICES[field])
                code += text + str(fields.get(field, ""))
            with contextlib.suppress(RuntimeError, IndexError, ValueError):
                torch.manual_seed(0)
                after = _run_line(line := Line(ingredient, code, inputs), x, [])
                if after.numel() and after.dim() <= 5 and after.isfinite().all():
                    self.lines.append(line)
                    return after
        return x

    def function(self, **names):
        """The program as a new function, which Dynamo has not seen. `names` replace those that eager PyTorch uses."""
        scope = _eager_scope(any(line.ingredient == "streams" for line in self.lines)) | names
        exec(self.source, scope)
        return scope["program"]

    def arguments(self, call, device):
        """The inputs of the call with that number. Raises what eager PyTorch raises if its sizes do not suit."""
        torch.manual_seed(self.seed * CALLS + call)
        values = lines.floats(torch.empty(0, dtype=self.dtype, device=device), *self.shapes[call]).detach()
        x = torch.empty_permuted(values.shape, self.order, dtype=self.dtype, device=device).copy_(values)
        arguments = [x.requires_grad_()]
        for line in self.lines:
            x = _run_line(line, x.detach(), arguments)
        return arguments


def copied(value, dtype=None):
    """An argument that a call may overwrite. A floating tensor gets that type."""
    if not isinstance(value, torch.Tensor):
        return value
    dtype = dtype if dtype and value.is_floating_point() else value.dtype
    return value.detach().to(dtype, copy=True).requires_grad_(value.requires_grad)


def block(x):
    return x.softmax(-1) + functional.layer_norm(x, x.shape[-1:], eps=0.01)


def _eager_scope(has_streams):
    return {
        "torch": torch,
        "F": functional,
        "math": math,
        "checkpoint": checkpoint,
        "read_as_dense": custom_operators.read_as_dense,
        "add_into": custom_operators.add_into,
        "side": torch.cuda.Stream() if has_streams else None,
        "cond": lambda condition, yes, no, operands: (yes if condition else no)(*operands),  # torch.cond compiles
        "nested_block": block,
        "drop_in": functional,
    }


def _draw_plan(draw, may_be_sharp, streams):
    """The name of the ingredient, if it is one, and the templates of each line."""
    kinds = [lines.VIEWS, lines.ELEMENTWISE, lines.NORMS, lines.REDUCTIONS, lines.MASKS, lines.GATHERS, lines.SHARP]
    special = list(lines.INGREDIENTS.items()) + [("streams", lines.STREAMS)] * streams
    weights = [2.5 if name in ("picked copies", "mutation", "custom operators") else 1 for name, _ in special]
    plan = draw.choices(special, weights, k=draw.choice([1, 1, 2, 2, 3]))
    may_be_sharp = may_be_sharp and all(name != "16-bit casts" for name, _ in plan)
    plan += [(None, kind) for kind in draw.choices(kinds, [2, 1, 2, 1, 1, 1, may_be_sharp], k=draw.randint(0, 2))]
    draw.shuffle(plan)
    endings = [(None, lines.NORMS), (None, lines.REDUCTIONS), (None, lines.LOSSES)]
    return plan + draw.choices([*endings, ("small results", lines.SMALL_RESULTS)], [3, 3, 3, 1])


def _run_line(line, x, arguments):
    """Adds the line's inputs to `arguments`, and returns the next x."""
    inputs = {name: lines.INPUTS[kind](x, d) for name, kind, d in line.inputs}
    arguments += inputs.values()
    scope = _eager_scope(line.ingredient == "streams") | {name: copied(each) for name, each in inputs.items()}
    scope |= {"x": x, "facts": {}, "watched": {}}
    with warnings.catch_warnings(action="ignore"):  # of too few degrees of freedom
        exec(line.code, scope)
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
