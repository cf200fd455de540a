"""Compiles one random program with the backend, and judges its calls against eager PyTorch's.

A call that is wrong is made again with plain Inductor, whose error is allowed too. What is wrong there as well is
counted as Inductor's, unless redsched promises more.
"""

import contextlib
import functools
import traceback
import warnings
from typing import NamedTuple

import compile_options as named
import torch
from program_lines import GRADIENT_FACTS
from quick_backend import TAKE_ALL, without_inductor
from random_programs import AUTOMATIC, CALLS, FIXED, SYMBOLIC, block, copied
from torch._dynamo.utils import counters

import redsched.torch
from redsched.torch.backend import compile_graph
from redsched.torch.backend.rewrite import TAKEN

# How far a result may lie from float64's, as a share of its size, on top of some multiple of the others' distance.
TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 4e-2}
OTHERS_ERRORS = 8
PASS, FAIL, INDUCTOR_FAILS, NO_CALL = "pass", "FAIL", "plain Inductor fails too", "eager PyTorch refuses every call"
EXCEPTION = "the call"


class Verdict(NamedTuple):
    outcome: str
    calls: int = 0  # that match
    regions: int = 0  # that were taken
    report: str = ""


class Observed(NamedTuple):
    """What a call did, by name."""

    values: dict  # the result, the gradients, and the arguments afterwards
    facts: dict  # each with its line's ingredient
    held_bytes: int  # of the memory that the result is part of


def observe(program, function, arguments, dtype=None, is_retained=False):
    """Calls the function on copies of the arguments, and differentiates it."""
    arguments = [copied(each, dtype) for each in arguments]
    if program.sizes == SYMBOLIC and program.seed % 4:  # in the others, even the sizes that never change are symbolic
        torch._dynamo.mark_static(arguments[0], program.fixed_dims)
    tensors = {name: each for name, each in zip(program.names, arguments) if isinstance(each, torch.Tensor)}
    with torch.set_grad_enabled(named.NO_GRADIENTS not in program.options):
        result, facts, watched = function(*arguments)
    # Everything is cloned, as the next replay of a CUDA graph overwrites it.
    values, facts = {"the result": result.detach().clone()}, {number: each.clone() for number, each in facts.items()}
    held_bytes, seen = result.untyped_storage().nbytes(), {n: each.detach().clone() for n, each in watched.items()}
    leaves = {name: each for name, each in tensors.items() if each.requires_grad and result.requires_grad}
    upstream = torch.arange(result.numel(), device=result.device).remainder(7).sub(2.5).view(result.shape)
    outputs, upstream = [result, *watched.values()], [upstream.to(result.dtype), *map(torch.ones_like, seen.values())]
    for title in ["the gradient", "the second gradient"][: (1 + is_retained) * bool(leaves)]:
        how = {"materialize_grads": True, "retain_graph": is_retained}
        gradients = torch.autograd.grad(outputs, list(leaves.values()), upstream, **how)
        gradients = {name: each.clone() for name, each in zip(leaves, gradients)}
        for number, value in seen.items():
            name, kind, _ = program.lines[number].inputs[0]
            facts[number] = GRADIENT_FACTS[kind](value, gradients.pop(name)) & facts.get(number, True)
        values |= {f"{title} of {name}": each for name, each in gradients.items()}
    values |= {f"{name} afterwards": each.detach() for name, each in tensors.items()}
    return Observed(values, facts, held_bytes)


def _difference(name, mine, eager, exact, other, tolerance):
    """What is wrong with one value, or None. `other` is a second implementation's, whose error is allowed too."""
    if (mine.shape, mine.dtype) != (eager.shape, eager.dtype):
        return f"is {mine.dtype}{list(mine.shape)}"
    if not mine.is_floating_point() or (name.endswith("afterwards") and not name.startswith(("state", "statistic"))):
        return None if torch.equal(mine, eager) else "has changed"
    defined = eager.isfinite() & exact.isfinite()
    if not mine[defined].isfinite().all():
        return "is not finite where eager's is"
    if name == "the result" and not mine[eager.isnan() & exact.isnan()].isnan().all():
        return "is not NaN where eager's is"
    if not defined.any():
        return None
    error, *theirs = (float((each[defined] - exact[defined]).abs().max()) for each in (mine, eager, other))
    allowed = tolerance * (1 + float(exact[defined].abs().max())) + OTHERS_ERRORS * max(theirs)
    return None if error <= allowed else f"is off by {error:.3g}, and eager's or Inductor's by {max(theirs):.3g}"


def problems(program, got, eager, exact, inductor=None):
    """Maps the name of each thing that is wrong to its description. `got` may be the traceback of an exception."""
    if isinstance(got, str):
        return {EXCEPTION: f"raises an error:\n{got}"}
    tolerance = TOLERANCES[torch.bfloat16 if "16-bit casts" in program.ingredients else program.dtype]
    found = {}
    for name, want in eager.values.items():
        other = (inductor or {}).get(name, want)
        mine = got.values.get(name, want.new_empty(0, 0, 0, 0, 0, 0))
        found[name] = _difference(name, mine, want, exact.values[name], other, tolerance)
    for number, holds in eager.facts.items():
        if broken := int((holds & ~got.facts[number]).sum()):
            found[number] = f"({program.lines[number].ingredient}) is false in {broken} of {holds.numel()} places"
    if got.held_bytes > 2 * eager.held_bytes + 64:
        found["the result's memory"] = f"has {got.held_bytes} bytes, and eager's {eager.held_bytes}"
    return {name: text for name, text in found.items() if text}


def _is_promised(program, name):
    """Whether it is a fact that must hold even where Inductor breaks it, because its line is redsched's to compute."""
    if not isinstance(name, int):
        return False
    is_random = program.lines[name].ingredient in ("random numbers", "dropout")
    return "fallback_random" not in program.options if is_random else named.DEFAULT_CHOICE not in program.options


class Compiled:
    """The program under redsched or under plain Inductor. Without `inductor`, what redsched leaves runs eagerly."""

    def __init__(self, program, device, inductor, is_ours):
        self.program, self.device, self.passes_run = program, device, set()
        self.names = [name for name in program.options if inductor or not named.OPTIONS[name].needs_inductor]
        options = named.inductor_options(self.names, self.passes_run)
        # The C++ is to contract products and sums as Triton does. Timing Triton's variants would only take long.
        cpu, gpu = {"cpp.enable_floating_point_contract_flag": "fast"}, {"triton.autotune_pointwise": False}
        options |= cpu if device == "cpu" else gpu
        if not inductor:
            how = {"backend": without_inductor([], options, rewrites=is_ours)}
        elif is_ours:
            default = {"redsched.take": "faster"} if device == "cpu" else {}  # the simulator's own default is "all"
            options |= default if named.DEFAULT_CHOICE in self.names else TAKE_ALL
            how = {"backend": functools.partial(compile_graph, options=options)}
        else:
            how = {"backend": "inductor", "options": options}
        scope = {"cond": torch.cond, "nested_block": torch.compiler.nested_compile_region(block)}
        scope |= {"drop_in": redsched.torch} if is_ours else {}
        dynamic = {FIXED: False, SYMBOLIC: True, AUTOMATIC: None}[program.sizes]
        self.make = lambda: torch.compile(program.function(**scope), dynamic=dynamic, **how)
        self.function = None

    def __call__(self, arguments):
        """What the call did, or its traceback."""
        is_retained = named.NO_DONATION in self.names
        try:
            if not self.function and is_retained:  # an earlier run, with donation, has filled Inductor's caches
                observe(self.program, self.make(), arguments)
            self.function = self.function or self.make()
            with named.autograd_settings(self.names):
                torch.compiler.cudagraph_mark_step_begin()
                observed = observe(self.program, self.function, arguments, is_retained=is_retained)
            assert named.USER_PASSES not in self.names or self.passes_run == set(named.HOOKS), "a user's pass is lost"
        except Exception:
            observed = traceback.format_exc(limit=-4)
        if self.device != "cpu":
            torch.cuda.synchronize()  # raises if the context is lost, when no later call would test anything
        return observed


def _calls(program, device, sizes, is_retained):
    """Yields the arguments of each call that eager PyTorch accepts, with what it does in their type and in float64."""
    eager, first = program.function(), None
    for call in range(len(program.shapes) if program.sizes == FIXED else min(sizes, CALLS)):
        try:
            if device != "cpu" and program.sizes != FIXED:  # an error on the CPU may be an assertion on a GPU
                program.arguments(call, "cpu")
            arguments = program.arguments(call, device)
            if program.sizes == FIXED:  # a new number would be compiled in
                first = first or arguments
                arguments = [new if isinstance(new, torch.Tensor) else old for new, old in zip(arguments, first)]
            wanted = [observe(program, eager, arguments, dtype, is_retained) for dtype in (None, torch.float64)]
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
            if device != "cpu":
                torch.cuda.synchronize()
            continue
        yield call, arguments, wanted


@contextlib.contextmanager
def _strictly():
    """Makes redsched's warnings errors, and keeps Dynamo from giving up and running eagerly."""
    with (
        warnings.catch_warnings(action="ignore"),
        torch._dynamo.config.patch(recompile_limit=4 * CALLS, fail_on_recompile_limit_hit=True),
        torch.fx.experimental._config.patch(use_duck_shape=False),
    ):
        warnings.filterwarnings("error", ".*(redsched|fusion)")
        yield


def check(program, device="cpu", inductor=False, sizes=CALLS, announce=lambda stage: None):
    """Gives the program's verdict. `announce` is told whose turn it is, in case the process does not survive it."""
    torch.compiler.reset()
    ours, theirs = (Compiled(program, device, inductor, is_ours) for is_ours in (True, False))
    before, matches, outcome, report = counters["inductor"][TAKEN], 0, NO_CALL, ""
    with _strictly():
        for call, arguments, wanted in _calls(program, device, sizes, named.NO_DONATION in ours.names):
            announce("redsched")
            if found := problems(program, got := ours(arguments), *wanted):
                announce("plain Inductor")
                shared = problems(program, other := theirs(arguments), *wanted)
                sound = {} if EXCEPTION in shared else {k: v for k, v in other.values.items() if k not in shared}
                found = problems(program, got, *wanted, sound)
            if found:
                own = [k for k in found if _is_promised(program, k) or not {k, EXCEPTION} & shared.keys()]
                outcome, report = FAIL if own else INDUCTOR_FAILS, _report(program, call, found, shared)
                break
            outcome, matches = PASS, matches + 1
            announce("eager PyTorch")
    return Verdict(outcome, matches, counters["inductor"][TAKEN] - before, report)


def _report(program, call, ours, theirs):
    rows = [str(program), f"In call {call}, of shape {program.shapes[call]}:"]
    for who, found in (("redsched", ours), ("without redsched", theirs)):
        rows += [f"{who}: {'fact ' * isinstance(name, int)}{name} {text[-2500:]}" for name, text in found.items()]
    return "\n".join(rows)
