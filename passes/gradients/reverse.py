"""The walk from some results back to some inputs, which applies each op's rule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from redsched.passes.canonical.expressions import Expression, TermBuilder
from redsched.passes.canonical.terms import Term, View
from redsched.passes.gradients.centres import needless_centres
from redsched.passes.gradients.operations import Grouping, Moving, Reducing, Scanning
from redsched.passes.gradients.sums import Gradient

from redsched.dialect.definition import OPS
from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.elementwise import ELEMENTWISE_OPS
from redsched.dialect.reductions import REDUCTIONS
from redsched.dialect.shapes.numbering import Shapes

Flows = Iterable[tuple[View, Gradient | None]]  # operands, each with its share of a gradient


def gradients(
    builder: TermBuilder, shapes: Shapes, seeds: Sequence[tuple[View, View]], inputs: Sequence[Term], later_orders: int
) -> dict[Term, Expression]:
    """Returns the gradient of each input, in its own type. `seeds` pairs each result with its gradient.

    `later_orders` says how many more times these gradients will be differentiated.
    """
    terms = _between(builder.graph.terms, inputs, [result.term for result, _ in seeds])
    found = {term: Gradient(builder, term.shape, term.dtype.compute) for term in (*inputs, *terms)}
    for centre in needless_centres(builder, terms, {result.term for result, _ in seeds}) - set(inputs):
        found.pop(centre, None)

    def receive(flows: Flows) -> None:
        for view, gradient in flows:
            if gradient is not None and view.term in found:
                found[view.term] += gradient.of_term(view).astype(view.term.dtype.compute)

    receive((result, Gradient.of(builder.read(seed))) for result, seed in seeds)
    for term in reversed(terms):
        own = [found.get(each) or Gradient(builder, each.shape, each.dtype.compute) for each in term.siblings]
        if term is term.siblings[0] and any(each.products for each in own):
            builder.graph.location = term.location
            receive(_flows(builder, shapes, term, own, later_orders))
    return {term: found[term].value().astype(term.dtype) for term in inputs}


def _between(terms: Sequence[Term], inputs: Sequence[Term], results: Sequence[Term]) -> list[Term]:
    """Returns the terms through which a gradient can flow from the results to the inputs, operands first."""
    varied = set(inputs)
    for term in terms:
        if term.is_float and term.name != "red.stop_gradient" and any(view.term in varied for view in term.operands):
            varied.add(term)
    needed = varied.intersection(results)
    for term in reversed(terms):
        if term in needed:
            needed.update(term.siblings, varied.intersection(view.term for view in term.operands))
    return [term for term in terms if term in needed and any(view.term in needed for view in term.operands)]


def _flows(builder: TermBuilder, shapes: Shapes, term: Term, own: list[Gradient], later_orders: int) -> Flows:
    """Applies the rule of the term's op to the gradients of its results."""
    result = builder.read(View.of(term))
    if exponent := _exponent_of_sigmoid(Expression(builder, View.of(term))):
        denominator = builder.read(term.operands[1])
        return [(term.operands[0], own[0] / denominator), (exponent.view, -own[0] * result * (1 - 1 / denominator))]
    if term.name in ELEMENTWISE_OPS and (derivative := ELEMENTWISE_OPS[term.name].derivative):
        shares = derivative(own[0], result, *map(builder.read, term.operands))
        return zip(term.operands, shares if len(term.operands) > 1 else [shares])
    kind = REDUCTIONS.get(term.attribute("kind"))
    if term.name == "red.scan" and kind and kind.running_derivative:
        scan = Scanning(builder, term, later_orders)
        return [(term.operands[-1], Gradient.of(kind.running_derivative(scan, own[-1].value())))]
    if term.name == "red.group" and kind and kind.derivative:
        groups = Grouping(builder, term, later_orders)
        (of_values,) = kind.derivative(groups, Gradient.of(groups.spread(own[0].value())))
        return [(term.operands[2], of_values.where(groups.is_member))]
    if term.name == "red.reduce" and kind and (derivative := kind.derivative):
        op = Reducing(builder, term, later_orders)
        of_input, *others = derivative(op, *(each.broadcast(op.kept, op.x.shape) for each in own))
        places = [op.kept.index(dim) if dim in op.kept else None for dim in range(len(op.x.shape))]
        return zip(term.operands, [of_input, *(each.broadcast(places, term.shape) for each in others)])
    if term.name in OPS and (derivative := OPS[term.name].derivative):
        return zip(term.operands, derivative(Moving(builder, shapes, term), own[0]))
    name = f"a '{term.attribute('kind')}' {term.name[4:]}" if term.attribute("kind") else f"'{term.name}'"
    raise refuse(term.location, f"{name} has no gradient; if none should flow through it, use rs.stop_gradient")


def _exponent_of_sigmoid(value: Expression) -> Expression | None:
    """Returns u, if the value is a / (1 + exp(u)). Op by op, its gradient would be NaN where exp(u) overflows."""
    quotient = value.operands("arith.divf")
    total = quotient and quotient[1].operands("arith.addf")
    power = total and total[1].view.number == 1 and total[0].operands("math.exp")
    return power[0] if power else None
