"""Whether a result may be written over an argument."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from redsched.dialect.function import Buffer, Signature
from redsched.dialect.shapes.extents import Extent, product
from redsched.kernels.access import Access
from redsched.kernels.body import Store
from redsched.kernels.digits import Linear
from redsched.kernels.graph import Node, reachable
from redsched.kernels.phase import Phase
from redsched.loops.domain import Domain


def overwritable_arguments(function: Signature, domains: list[Domain]) -> dict[Buffer, list[Buffer]]:
    """Returns, for each result, the arguments whose memory it may take."""
    alike, users = defaultdict(list), defaultdict(set)
    for argument in function.inputs:
        alike[argument.shape, argument.dtype.itemsize].append(argument)
    for number, domain in enumerate(domains):
        for access in domain.phase.accesses:
            users[access.buffer].add(number)
    return {
        result: [
            argument
            for argument in alike[result.shape, result.dtype.itemsize]
            if _may_overwrite([domains[each] for each in sorted(users[result] | users[argument])], result, argument)
        ]
        for result in function.outputs
    }


def _may_overwrite(domains: list[Domain], result: Buffer, argument: Buffer) -> bool:
    """True if, with both at one address, every element is loaded for the last time before it is stored."""
    overwritten = False
    for domain in domains:
        loads, stores = domain.phase.loads_from.get(argument, []), domain.phase.stores_to.get(result, [])
        if loads and (overwritten or len(stores) > 1):
            return False
        if not all(_comes_first(domain, load, store) for load in loads for store in stores):
            return False
        overwritten |= bool(stores) and domain.phase.copied != (argument, result)
    return True


def _comes_first(domain: Domain, load: Node, store: Store) -> bool:
    if store.scatter or domain.tiles:
        return False
    access: Access = load.detail
    level = domain.phase.store_level
    offset = _with_strides_of(access.buffer, store.access)
    if store.every != 1:
        return not store.by_column and access.offset == offset and _only_feeds_row_stores(domain.phase, load)
    if access.offset == offset:  # the thread that stores an element is the one that loads it
        return domain.memory_of(access) in ("registers", "shared") or max(domain.phase.sweeps_reading(access)) <= level
    # One element of the same row, loaded at the row's start. An exchange then stands between it and any store.
    by_row = tuple(term for term in access.offset if term[0].source.op == "row")
    picked = [(digit.extent, weight) for digit, weight in access.offset if digit.source.op != "row"]
    target = replace(store.access, offset=offset)
    stored = [(digit.extent, weight) for digit, weight in target.column_part]
    same_row = by_row == target.row_part and picked == stored
    is_exchanged = level > 0 and bool(domain.phase.sweeps[level - 1].merged)
    return same_row and not load.by_column and not load.inner and load.level == 0 and is_exchanged


def _only_feeds_row_stores(phase: Phase, load: Node) -> bool:
    """One thread stores a row's own values, after its loads. If only those need this load, other threads ignore it."""
    shared = [*phase.reductions, *(store.value for store in phase.stores if store.by_column)]
    return load.level == 0 and phase.predicate is None and load not in reachable(shared)


def _with_strides_of(argument: Buffer, stored: Access) -> Linear:
    """Returns a store's offset with the argument's run-time strides: in place, they are the result's too."""
    if argument.dense or stored.buffer.dense:
        return stored.offset
    pairs = zip(stored.buffer.strides, argument.strides)
    same = {own.symbols[0]: other for own, other in pairs if own.symbols and other.symbols}

    def renamed(weight: Extent) -> Extent:
        return product([Extent(weight.factor), *(same.get(symbol, Extent(1, (symbol,))) for symbol in weight.symbols)])

    return tuple((digit, renamed(weight)) for digit, weight in stored.offset)
