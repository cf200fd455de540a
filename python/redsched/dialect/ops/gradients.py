"""The ops that ask for gradients, and say where they flow. red-differentiate removes them all."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.checks import agree
from redsched.dialect.ops.record import OpDefinition, Trait, verify_unchanged
from redsched.dialect.syntax import dtype_of, producer, static_shape

SEED = "!red.pair"


def _verify_seed(op: ir.Operation) -> None:
    value, gradient = op.operands
    if not (dtype_of(value).is_float and dtype_of(gradient).is_float and agree(*map(static_shape, op.operands))):
        raise refuse(op, f"a seed is two tensors of floats of one shape, not {value.type} and {gradient.type}")


def _verify_gradient(op: ir.Operation) -> None:
    variable, *seeds = op.operands
    verify_unchanged(op)
    if not dtype_of(variable).is_float or (producer(variable) and not producer(variable, "red.variable")):
        raise refuse(op, "only an argument or a 'red.variable' has a gradient, and it must hold floats")
    if not all(producer(seed, "red.seed") for seed in seeds):
        raise refuse(op, "each seed must be the result of a 'red.seed'")


def _verify_saved(op: ir.Operation) -> None:
    if any(value.type != op.result.type for value in op.operands):
        raise refuse(op, f"both operands of 'red.saved' must have its result's type, {op.result.type}")
    if producer(op.operands[1]):
        raise refuse(op, "what 'red.saved' has stored must be an argument")


GRADIENT_OPS = (
    OpDefinition(
        "seed",
        "Pairs a `value` with its `gradient`, which has its shape.",
        {"value": "tensor", "gradient": "tensor"},
        {"seed": "seed"},
        verify=_verify_seed,
        shape=lambda known, op: known.unify(op, *(known.of[each] for each in op.operands)),
    ),
    OpDefinition(
        "gradient",
        "The gradient of `variable`, which is an argument or a `red.variable`, from the `seeds` of values that are "
        "computed from it.",
        {"variable": "tensor", "seeds": "variadic seed"},
        {"result": "tensor"},
        verify=_verify_gradient,
        shape=lambda known, op: known.unify(op, known.of[op.operands[0]], known.of[op.result]),
    ),
    OpDefinition(
        "variable",
        "Its input, as a value of its own. Its gradient counts only its own uses, and not the input's others.",
        {"input": "tensor"},
        {"result": "tensor"},
        derivative=lambda op, g: [g],
        verify=verify_unchanged,
        traits=Trait.REPEATS,
    ),
    OpDefinition(
        "stop_gradient",
        "Its input, as a constant.",
        {"input": "tensor"},
        {"result": "tensor"},
        verify=verify_unchanged,
        traits=Trait.REPEATS,
    ),
    OpDefinition(
        "saved",
        "Says that `stored` holds the elements of `value`, so that they need not be computed again. Gradients still "
        "flow through `value`, which is also the result.",
        {"value": "tensor", "stored": "tensor"},
        {"result": "tensor"},
        verify=_verify_saved,
        traits=Trait.REPEATS,
    ),
)
GRADIENT_OP_NAMES = frozenset(f"red.{op.name}" for op in GRADIENT_OPS)
