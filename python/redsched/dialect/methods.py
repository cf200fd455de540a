"""The ways to compute an f32 division or exponential, or a cast. Each op names its own in `red.method`."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute
from redsched.dialect.verifier import suggest

METHOD = "red.method"
# In a kernel, a number for each divisor of the function. Divisions with one number are computed alike in all kernels.
DIVISOR = "red.divisor"

EXACT = "exact"  # a correctly rounded quotient, or libdevice's exponential.
APPROXIMATE = "approximate"  # `div.full`, or `ex2.approx`
ROUGH = "rough"  # a product with the reciprocal of a divisor of any size, or the square of `ex2.approx.ftz`
RECIPROCAL = "reciprocal"  # a product with a reciprocal that is known to be a normal number
SATURATING = "saturating"  # a cast to fp8 that gives the largest number for anything above it
KEEPS_INFINITY = "keeps_infinity"  # the same, but for an infinity, where the type has one

# An op without the attribute gets the first.
METHODS = {
    "arith.divf": (EXACT, APPROXIMATE, ROUGH, RECIPROCAL),
    "math.exp": (EXACT, APPROXIMATE, ROUGH),
    "arith.truncf": (SATURATING, KEEPS_INFINITY),
}


def method_of(op: ir.Operation) -> str:
    """Returns the method of one of those ops."""
    known = METHODS[op.name]
    method = attribute(op, METHOD, known[0])
    if method not in known:
        raise refuse(op, f"'{op.name}' has no method '{method}'; {suggest(str(method), known)}")
    return str(method)
