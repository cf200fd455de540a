"""What `explain()` says of a phase. It is read from the domain, so it also describes hand-edited splits."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from redsched.dialect.shapes.extents import ONE, Extent, product
from redsched.dialect.shapes.formulas import formula
from redsched.dialect.syntax import attribute
from redsched.kernels.access import Access
from redsched.loops.domain import Domain
from redsched.loops.loop import Loop
from redsched.loops.prefetch import prefetched
from redsched.loops.storage import shared_layout
from redsched.plan import Formula

_MEMORIES = {
    "registers": "is held in registers",
    "shared": "is brought into shared memory by TMA",
    "cached": "is left in shared memory by its first sweep",
    "ring": "is streamed through a ring of TMA copies",
    "streamed": "is streamed",
}


def summary(domain: Domain) -> str:
    phase = domain.phase
    lines = [
        f"rows: {phase.rows} = {_loops(domain.rows)}",
        f"columns: {phase.columns} = {_loops(domain.columns)}",
        "sweeps: " + ("; then ".join(map(str, phase.sweeps)) or "none"),
    ]
    lines += domain.tiles.summary() if domain.tiles else []
    for access in (access for access in phase.loads if access.column_part and not domain.tiles):
        placement, memory = domain.placements.get(access.buffer), domain.memory_of(access)
        stages = f", {placement.stages} stages" if placement and placement.stages > 1 else ""
        reads = f", {count} times" if (count := _reads(domain, access)) > 1 else ""
        how = ""
        if domain.alignment.is_transposed(access, domain.consecutive_columns):
            how = ", and transposed in registers"
        elif domain.alignment.pattern(access) == "scattered" and not domain.alignment.nearby(access):
            how = ", element by element"
        how += ", but only where its mask needs it" if domain.skips_masked(access) else ""
        lines.append(f"{access.buffer.name} {_MEMORIES[memory]}{stages}{reads}{how}")
    for access in () if domain.tiles else prefetched(domain):
        lines.append(f"the next row of {access.buffer.name} is prefetched into L2")
    for store in phase.partials:
        lines.append(f"{store.access.buffer.name} is a column {store.fold}, kept in registers by resident blocks")
    for access in shared_layout(domain).spans:
        lines.append(f"{access.buffer.name} is gathered in shared memory, and a block's rows are stored as one span")
    if phase.predicate:
        in_place = " and the results are already in place" if phase.keeping else ""
        lines.append(f"the launch does nothing if its predicate is false{in_place}")
    if phase.copied:
        lines.append(f"it is not launched where {phase.copied[1].name} is written over {phase.copied[0].name}")
    for store in (store for store in phase.stores if store.scatter):
        where = ", counted in shared memory first" if store.access.buffer in shared_layout(domain).counters else ""
        lines.append(f"{store.access.buffer.name} takes a {store.scatter} at computed indices{where}")
    for node in phase.ranges:
        lines.append(
            f"a {node.detail[0]} is a loop whose bounds are data, of about {node.operands[0].detail.extent} steps"
        )
    for node in phase.groups:
        lines.append(f"{node.detail[0]} over each block of {node.detail[1]} columns stays within a warp")
    for node in (node for node in phase.nodes if node.op == "loop"):
        lines.append(f"an inner fold is a loop of {node.detail.extent} iterations")
    if phase.columns.symbols:
        lines.append("serves widths from {} to {} that are multiples of {}".format(*phase.widths))
    if domain.alignment.leader:
        lines.append(f"vectors are shifted by up to {domain.alignment.max_shift} columns, to keep accesses aligned")
    for buffer in phase.buffers:
        if buffer in phase.function.cuts:
            reason = attribute(buffer.value.owner.operation, "reason", "the IR asks for it")
            lines.append(f"{buffer.name} goes through memory, because {reason}")
    if why := attribute(domain.op, "why"):
        lines.append(f"why: {why}")
    if domain.ending:
        lines += ["then, after a grid barrier:", *(f"  {line}" for line in summary(domain.ending).splitlines())]
    return "\n".join(dict.fromkeys(lines))


def traffic(domain: Domain) -> list[Formula]:
    """The bytes read and the bytes written. What several rows share counts once, as it stays in the cache."""
    read: list[Extent] = []
    written: list[Extent] = []
    for each in filter(None, (domain, domain.ending)):
        read += _bytes(each, [access for access in each.phase.loads if access not in each.phase.fallbacks], True)
        written += _bytes(each, [store.access for store in each.phase.stores], False)
    return [_sum(_collected(sizes)) for sizes in (read, written)]


def _bytes(domain: Domain, accesses: list[Access], are_loads: bool) -> Iterator[Extent]:
    """Yields the bytes of each buffer that these accesses move. Its slices together count as no more than itself."""
    phase, by_buffer = domain.phase, defaultdict(list)
    for access in accesses:
        by_buffer[access.buffer].append(access)
    for buffer, own in by_buffer.items():
        whole, times = product(buffer.shape), 1
        sizes = [(phase.rows if a.by_row else ONE) * (phase.columns if a.column_part else ONE) for a in own]
        counts = _collected(size * Extent(access.repeats) for size, access in zip(sizes, own))
        is_factor = any(digit.source.depths for access in own for digit, _ in access.offset)
        if buffer in phase.function.cuts or is_factor or max(count.magnitude for count in counts) >= whole.magnitude:
            counts = [whole]
        if are_loads and buffer not in phase.function.cuts:
            times = max((_reads(domain, access) for access in own if access.by_row), default=1)
        yield from (count * Extent(buffer.dtype.itemsize * times) for count in counts)


def _collected(terms: Iterable[Extent]) -> list[Extent]:
    """Adds up the terms that have the same symbols."""
    factors: Counter[tuple[int, ...]] = Counter()
    for term in terms:
        factors[term.symbols] += term.factor
    return [Extent(factor, symbols) for symbols, factor in factors.items()]


def _sum(terms: list[Extent]) -> Formula:
    """Adds by halves, so that a long sum is not a deep one."""
    if len(terms) <= 1:
        return formula(terms[0]) if terms else 0
    return "+", _sum(terms[: len(terms) // 2]), _sum(terms[len(terms) // 2 :])


def _reads(domain: Domain, access: Access) -> int:
    memory = domain.memory_of(access)
    is_loaded_again = memory in ("streamed", "ring") or (
        memory == "cached" and domain.cached_iterations < len(domain.iterations)
    )
    return max(1, len(domain.sweeps_reading(access))) if is_loaded_again else 1


def _loops(loops: list[Loop]) -> str:
    return " x ".join(loop.to if loop.extent is None else f"{loop.to}({loop.extent})" for loop in loops)
