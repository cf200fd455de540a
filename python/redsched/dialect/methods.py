"""The ways to compute an f32 division, `exp`, `erf` or `tanh`, or a cast. Each op names its own in `red.method`."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute
from redsched.dialect.verifier import suggest

METHOD = "red.method"
# In a kernel, a number for each divisor of the function. Divisions with one number are computed alike in all kernels.
DIVISOR = "red.divisor"

EXACT = "exact"  # a correctly rounded quotient, or libdevice's function
APPROXIMATE = "approximate"  # `div.full`, or a function that is made from `ex2.approx`
ROUGH = "rough"  # a product with the reciprocal of a divisor of any size, the square of `ex2.approx.ftz`, `tanh.approx`
RECIPROCAL = "reciprocal"  # a product with a reciprocal that is known to be a normal number
FROM_ONE = "from_one"  # a product with `rcp.approx` of a divisor that is known to be 1 or more
SATURATING = "saturating"  # a cast to fp8 that gives the largest number for anything above it
KEEPS_INFINITY = "keeps_infinity"  # the same, but for an infinity, where the type has one

# An op without the attribute gets the first.
METHODS = {
    "arith.divf": (EXACT, APPROXIMATE, ROUGH, RECIPROCAL, FROM_ONE),
    "math.exp": (EXACT, APPROXIMATE, ROUGH),
    "math.erf": (EXACT, APPROXIMATE),
    "math.tanh": (EXACT, APPROXIMATE, ROUGH),
    "arith.truncf": (SATURATING, KEEPS_INFINITY),
}


def method_of(op: ir.Operation) -> str:
    """Returns the method of one of those ops."""
    known = METHODS[op.name]
    method = attribute(op, METHOD, known[0])
    if method not in known:
        raise refuse(op, f"'{op.name}' has no method '{method}'; {suggest(str(method), known)}")
    return str(method)
