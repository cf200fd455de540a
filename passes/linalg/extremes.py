"""Recognising a body that keeps the largest or the smallest element, perhaps with its index.

Front ends spell that in many ways. A body that only compares and chooses is settled by how its inputs are ordered, so
it is tried on a few numbers in every order.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from redsched.dialect.ops import elementwise
from redsched.dialect.syntax import attribute, dtype_of, producer, splat_value
from redsched.dtypes import bool_

_CHOICES = {f"arith.{end}{kind}" for end in ("max", "min") for kind in ("imumf", "numf", "si", "ui")} | {"arith.select"}

_ON_BOOLEANS = {"arith.maxsi": np.logical_and, "arith.minsi": np.logical_or}  # a signed i1 is 0 or -1


class Accumulator(NamedTuple):
    before: ir.Value  # the body's argument
    after: ir.Value  # what the body yields for it


class Extreme(NamedTuple):
    """A body that keeps the largest or the smallest element."""

    ops: list[ir.Operation]  # that make the choice
    value: Accumulator
    term: ir.Value  # the elements that compete
    is_largest: bool
    is_signed: bool
    skips_nan: bool
    place: Accumulator | None = None  # which holds the index
    index_term: ir.Value | None = None
    tie: str = ""  # which index wins a tie: the "first" or the "last" met, or the "least" or the "greatest"


def recognise(steps: Sequence[ir.Operation], accumulators: Sequence[Accumulator]) -> Extreme | None:
    """`steps` are the ops, in order, through which the accumulators lead to their next values."""
    made = {each.before for each in accumulators} | {result for op in steps for result in op.results}
    inputs = [each for op in steps for each in op.operands if each not in made]
    # A test of an element for NaN belongs to the choice, and so does the constant by which xori negates.
    tests = [op for op in dict.fromkeys(map(producer, inputs)) if op and _is_nan_test_or_flag(op)]
    made |= {op.result for op in tests}
    terms = list(dict.fromkeys(each for op in (*tests, *steps) for each in op.operands if each not in made))
    logic = [op for op in steps if op.name not in _CHOICES and op.name not in elementwise.COMPARISONS]
    is_plain = all(op.name in elementwise.LOGIC and dtype_of(op.result) is bool_ for op in logic)
    if not is_plain or not len(terms) == len(accumulators) <= 2:
        return None
    for roles, given in itertools.product(itertools.permutations(accumulators), itertools.permutations(terms)):
        is_typed = all(role.before.type == term.type for role, term in zip(roles, given))
        is_typed &= all(dtype_of(index).kind == "i" for index in given[1:])
        if is_typed and (found := _try([*tests, *steps], roles, given)):
            return found
    return None


def _is_nan_test_or_flag(op: ir.Operation) -> bool:
    is_flag = op.name == "arith.constant" and dtype_of(op.result) is bool_
    return is_flag or (op.name == "arith.cmpf" and op.operands[0] == op.operands[1])


def _try(ops: list[ir.Operation], roles: Sequence[Accumulator], terms: Sequence[ir.Value]) -> Extreme | None:
    """Takes the first of `roles` for the value, and any second for the index."""
    kind = dtype_of(terms[0]).kind
    numbers: Any = {"f": [-2.0, -1.0, 1.0, 2.0, np.nan], "i": [-2, -1, 1, 2], "b": [False, True]}[kind]
    new, old, new_index = (np.array(each) for each in zip(*itertools.product(numbers, numbers, (1, 2))))
    old_index = 3 - new_index
    known = dict(zip(terms, (new, new_index))) | dict(zip((role.before for role in roles), (old, old_index)))
    for op in ops:
        operands = [known[each] for each in op.operands]
        if not operands:
            known[op.result] = np.array(bool(splat_value(op)))
        elif op.name in _ON_BOOLEANS and dtype_of(op.result) is bool_:
            known[op.result] = _ON_BOOLEANS[op.name](*operands)
        else:
            meaning = elementwise.meaning_of(op.name, dtype_of(op.result).numpy, attribute(op, "predicate"))
            known[op.result] = meaning(*operands)
    if any(role.after not in known for role in roles):
        return None
    value, are_numbers = known[roles[0].after], (new == new) & (old == old)
    skips_nan = kind == "f" and bool((value == old)[(new != new) & (old == old)].all())
    ties = {"first": old_index, "last": new_index, "least": 1, "greatest": 2}
    signs = {"f": [True], "i": [True, False], "b": [False]}[kind]
    for is_largest, is_signed in itertools.product((True, False), signs):
        a, b = (each if is_signed else elementwise.unsigned(each) for each in (new, old))
        wins = a > b if is_largest else a < b
        if not (value == np.where(wins, new, old))[are_numbers].all():
            continue
        found = Extreme(ops, roles[0], terms[0], is_largest, is_signed, skips_nan)
        if len(roles) == 1:
            return found
        for tie, tied in ties.items():
            expected = np.where(a == b, tied, np.where(wins, new_index, old_index))
            if (known[roles[1].after] == expected)[are_numbers].all():
                return found._replace(place=roles[1], index_term=terms[1], tie=tie)
    return None
