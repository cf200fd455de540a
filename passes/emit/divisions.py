"""Divisions of f32 values. A division gives the same bits wherever a function's kernels compute it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from redsched.dialect.function import Signature
from redsched.dialect.lowered import ptx
from redsched.dialect.lowered.values import Val, intrinsic
from redsched.dialect.methods import APPROXIMATE, FROM_ONE, RECIPROCAL, ROUGH
from redsched.dialect.syntax import is_tensor
from redsched.kernels.graph import Node, divides_row, reachable
from redsched.loops.domain import Domain
from redsched.plan import SAFE_DIVISORS


class Divisions:
    """The divisions of all the kernels of one function."""

    def __init__(self, function: Signature, domains: Sequence[Domain]) -> None:
        nodes = [(node, domain) for domain in domains for node in domain.phase.nodes if node.op == "arith.divf"]
        # A reciprocal pays where a vector shares it. The same division then goes through it in all other places too.
        self._shared = {node.detail for node, domain in nodes if _shares_divisor(node, domain)}
        trusted = {node.detail.divisor for node, _ in nodes if node.detail.method == RECIPROCAL}
        scalars = trusted & {buffer.number for buffer in function.inputs if not is_tensor(buffer.value)}
        self._unguarded = scalars if "red.any_divisor" in function.op.attributes else set()
        # The numbers of the scalar arguments whose reciprocals are trusted. The plan checks their size.
        self.guarded = scalars - self._unguarded

    def by(self, node: Node, divisor: Val) -> Callable[[Val], Val]:
        """Returns a function that does the division `node`. What depends on the divisor alone is built here, once."""
        method = node.detail.method
        if method == RECIPROCAL and node.detail.divisor not in self._unguarded:
            reciprocal = divisor.like(1.0) / divisor
            return lambda value: value * reciprocal
        if method == APPROXIMATE:
            return lambda value: intrinsic(ptx.DIVIDE, value, divisor)
        if method == FROM_ONE:  # the quarter keeps the reciprocal of any finite divisor from being flushed
            inverse = intrinsic(ptx.INVERSE_FLUSHED, divisor * 0.25) * 0.25
            return lambda value: value * inverse
        if node.detail not in self._shared:
            return lambda value: value / divisor
        return _by_scaled_reciprocal(divisor, is_refined=method != ROUGH)


def _shares_divisor(node: Node, domain: Domain) -> bool:
    """Whether all lanes of a vector are divided by one value: that of the row, or of a group of its columns."""
    if divides_row(node):
        return True
    if not node.by_column or domain.alignment.columns == 1:
        return False
    is_uniform = domain.alignment.is_uniform
    parts = reachable(node.operands[1:], stop=lambda each: each.op in ("group", "load") or not each.by_column)
    return not any(each.op in ("column", "load", "scan", "random") and not is_uniform(each) for each in parts)


def _by_scaled_reciprocal(divisor: Val, is_refined: bool) -> Callable[[Val], Val]:
    # Both sides are scaled by a power of two, so that the reciprocal neither overflows nor loses bits.
    size, one = divisor.apply("math.absf"), divisor.like(1.0)
    scale = size.lt(SAFE_DIVISORS[0]).select(one.like(2.0**32), one)
    scale = size.gt(SAFE_DIVISORS[1]).select(one.like(2.0**-32), scale)
    scaled = divisor * scale
    inverse = one / scaled
    if not is_refined:
        return lambda value: value * scale * inverse
    negated = scaled.apply("arith.negf")

    def divide(value: Val) -> Val:
        # One Newton step rounds the quotient correctly, so that x / max(x) reaches 1. It gives NaN for infinities.
        value = value * scale
        estimate = value * inverse
        refined = estimate.apply("math.fma", negated, value).apply("math.fma", inverse, estimate)
        return refined.compare("one", 0.0).select(refined, estimate)

    return divide
