"""The ways to compute an f32 division or exponential. Each op names its own in the attribute `red.method`."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute
from redsched.dialect.verifier import suggest

METHOD = "red.method"

EXACT = "exact"  # a correctly rounded quotient, or libdevice's exponential. An op without the attribute gets this.
APPROXIMATE = "approximate"  # `div.full`, or `ex2.approx`
ROUGH = "rough"  # a product with the reciprocal of a divisor of any size, or the square of `ex2.approx.ftz`
RECIPROCAL = "reciprocal"  # a product with a reciprocal that is known to be a normal number

METHODS = {"arith.divf": (EXACT, APPROXIMATE, ROUGH, RECIPROCAL), "math.exp": (EXACT, APPROXIMATE, ROUGH)}


def method_of(op: ir.Operation) -> str:
    """Returns the method of a division or an exponential."""
    method, known = attribute(op, METHOD, EXACT), METHODS[op.name]
    if method not in known:
        raise refuse(op, f"'{op.name}' has no method '{method}'; {suggest(str(method), known)}")
    return str(method)
