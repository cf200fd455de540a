"""Finding the values that are subtracted only to keep exponentials finite, such as the maximum in a softmax.

No result depends on one, so its gradient is 0. Computing that 0 would cost two more reductions, and a sweep.
The proof moves the value by a small d, and follows what that does to each later term.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from redsched.passes.canonical.expressions import TermBuilder
from redsched.passes.canonical.terms import Term, View

from redsched.dialect.ops.elementwise import FLOAT_PREDICATES
from redsched.dialect.reductions import MAX, MIN, REDUCTIONS, SUM

# A sum of products, each with its number. A product gives the power of each factor, and d is one of those.
Product = frozenset[tuple[View, int]]
Amount = dict[Product, float]

_KEEP_THE_VALUE = ("arith.extf", "arith.truncf", "red.variable", "red.cut")
_PRODUCTS = ("arith.mulf", "arith.divf", "arith.extf", "arith.truncf")  # the last two have one factor
_MOST_FACTORS = 16


class Change(NamedTuple):
    """How a term changes: `amount` is added to it or, if it `scales`, it is multiplied by exp(amount)."""

    amount: Amount
    scales: bool = False

    def is_sum(self) -> bool:
        return not (self.amount and self.scales)

    def is_factor(self) -> bool:
        return self.scales or not self.amount


def needless_centres(builder: TermBuilder, terms: Sequence[Term], results: Collection[Term]) -> set[Term]:
    """Returns the subtracted totals among `terms` that no result depends on. `terms` lists operands first."""
    if not any(term.name == "math.exp" for term in terms):
        return set()
    differences = [term.operands for term in terms if term.name == "arith.subf"]
    centres = {c.term for x, c in differences if len(c.varying) < len(x.varying) and c.term.depth is None}
    return {centre for centre in centres if _changes_no_result(builder, centre, terms, results)}


def _changes_no_result(builder: TermBuilder, centre: Term, terms: Sequence[Term], results: Collection[Term]) -> bool:
    # A new term stands for d, so that it cannot be mistaken for a factor that is the centre itself.
    d = builder.op("red.stop_gradient", [View.of(centre)], centre.shape, stands_for_a_change=1).view
    changes = {centre: Change({frozenset([(d, 1)]): 1.0})}
    for term in terms:
        if term is not centre and any(view.term in changes for view in term.operands):
            operands = [_seen_through(changes.get(view.term, Change({})), view) for view in term.operands]
            if (change := _change_of(builder, term, operands, d.term)) is None:
                return False
            if change.amount:
                changes[term] = change
    return not any(term in changes for term in results)


def _moved(amount: Amount, move: Callable[[View], View]) -> Amount:
    return {frozenset((move(view), power) for view, power in product): n for product, n in amount.items()}


def _seen_through(change: Change, view: View) -> Change:
    return change._replace(amount=_moved(change.amount, lambda each: each.broadcast(view.dims, view.shape)))


def _plus(a: Amount, b: Amount, sign: int = 1) -> Amount:
    pairs = {product: (a.get(product, 0.0), sign * b.get(product, 0.0)) for product in a | b}
    return {product: x + y for product, (x, y) in pairs.items() if not math.isclose(x, -y, rel_tol=1e-7)}


def _times(amount: Amount, factor: View, power: int = 1) -> Amount:
    """Multiplies by a power of a value. That is taken apart into its own factors, so that equal ones cancel."""
    number, powers, pending = 1.0, Counter[View](), [(factor, power)]
    while pending:
        view, power = pending.pop()
        name = view.term.name
        if view.number and math.isfinite(view.number):
            number *= view.number**power
        elif name in _PRODUCTS and len(pending) + len(powers) < _MOST_FACTORS:
            pending += zip(view.operands(name), (power, -power if name == "arith.divf" else power))
        else:
            powers[view] += power
    result = {}
    for product, own in amount.items():
        combined = {view: dict(product).get(view, 0) + powers[view] for view in (*dict(product), *powers)}
        result[frozenset(pair for pair in combined.items() if pair[1])] = own * number
    return result


def _change_of(builder: TermBuilder, term: Term, operands: list[Change], d: Term) -> Change | None:
    """Returns how a term changes when its operands do, or None if that is not known."""
    name, a, b = term.name, operands[0], operands[-1]
    if name in _KEEP_THE_VALUE:
        return a
    if name == "arith.negf":
        return a if a.scales else Change(_plus({}, a.amount, -1))
    if name in ("arith.addf", "arith.subf"):
        if a.is_sum() and b.is_sum():
            return Change(_plus(a.amount, b.amount, 1 if name == "arith.addf" else -1))
        return a if a == b else None
    if name in ("arith.mulf", "arith.divf"):
        power = 1 if name == "arith.mulf" else -1
        if a.is_factor() and b.is_factor():
            return Change(_plus(a.amount, b.amount, power), scales=True)
        if not b.amount:
            return Change(_times(a.amount, term.operands[1], power))
        return Change(_times(b.amount, term.operands[0])) if power == 1 and not a.amount else None
    if name in ("math.exp", "math.log"):
        return Change(a.amount, not a.scales) if a.scales == (name == "math.log") else None
    if name == "arith.select":
        return _change_of_choice(term, *operands[1:])
    if name == "red.gather" and not _varies_along(a.amount, [term.attribute("axis")]):
        return a._replace(amount=_moved(a.amount, lambda view: view._replace(shape=term.shape)))
    return _change_of_total(builder, term, a, d) if name == "red.reduce" else None


def _varies_along(amount: Amount, axes: Sequence[int]) -> bool:
    return any(set(view.varying) & set(axes) for product in amount for view, _ in product)


def _change_of_choice(term: Term, a: Change, b: Change) -> Change | None:
    """A select changes as one side does, if the other is unaffected by that: infinite, or 0 under a scaling."""
    condition, *sides = term.operands
    tested = condition.operands("arith.cmpf")
    is_equality = tested and FLOAT_PREDICATES[condition.term.attribute("predicate")] == "oeq"
    is_infinity_test = is_equality and tested[1].number in (math.inf, -math.inf)
    if is_infinity_test and sides[0] in (tested[0], *tested[0].operands("math.absf")):
        return b
    for side, other in zip(sides, (b, a)):
        if side.number in ((0,) if other.scales else (math.inf, -math.inf)):
            return other
    return a if a == b else None


def _change_of_total(builder: TermBuilder, term: Term, change: Change, d: Term) -> Change | None:
    kind, axes, x = REDUCTIONS.get(term.attribute("kind")), term.attribute("axes"), term.operands[0]
    amount = change.amount
    if kind is SUM and not change.scales:  # the changes add up, each with the weights that differ along the axes
        amount = {}
        for product, number in change.amount.items():
            weights = [(view, power) for view, power in product if set(view.varying) & set(axes)]
            if len(weights) > 1 or any(power != 1 or view.term is d for view, power in weights):
                return None
            weight = builder.read(weights[0][0]) if weights else builder.number(1, term.dtype, x.shape)
            amount = _plus(amount, _times({product - set(weights): number}, weight.reduce(SUM, axes).view))
    if kind not in (SUM, MAX, MIN) or _varies_along(amount, axes):
        return None
    places = [None if dim in axes else dim - sum(axis < dim for axis in axes) for dim in range(len(x.shape))]
    return Change(_moved(amount, lambda view: view.broadcast(places, term.shape)), change.scales)
