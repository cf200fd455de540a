"""The hardware's own instructions, each emitted in this one place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from redsched.passes.emit.control import when

from redsched.dialect.lowered import ptx, tensor_ptx
from redsched.dialect.lowered.values import (
    CLUSTER,
    Val,
    bit_width,
    constant,
    elements,
    emit,
    emit_effect,
    parsed,
    struct_fields,
    vector_of,
)
from redsched.dialect.syntax import FLAG
from redsched.loops.storage import BARRIER_BYTES
from redsched.target import WARP

CLUSTER_SCOPE = "red.cluster_scope"
_REGISTERS = {"i64": "l", "i32": "r", "f32": "f"}
_SUSPEND_NANOSECONDS = 10_000_000  # how long one try of an mbarrier wait may sleep


def read(register: str) -> Val:
    if register == "is_explicit_cluster":
        return _inline(ptx.READ_EXPLICIT_CLUSTER, "=r", [], "i32")
    return emit(f"nvvm.read.ptx.sreg.{register}", [], "i32")


def index_in_cluster(dim: str, size: Val | int) -> Val:
    """Not `%cluster_ctaid`: ptxas derives that from the block index in float32, so it is wrong in very large grids."""
    return read(f"ctaid.{dim}") % size


def thread_number(block: Sequence[int]) -> Val:
    number, stride = read("tid.x"), block[0]
    for size, dim in zip(block[1:], "yz"):
        number = number + read(f"tid.{dim}") * stride if size > 1 else number
        stride *= size
    return number


def to_words(value: Val) -> list[Val]:
    count = _word_count(value)
    return [value.bits_as("i32", 0)] if count == 1 else elements(value.bits_as("i32", count))


def from_words(words: Iterator[Val], like: Val) -> Val:
    taken = [next(words) for _ in range(_word_count(like))]
    return (taken[0] if len(taken) == 1 else vector_of(taken)).bits_as(like.element, like.lanes)


def _word_count(value: Val) -> int:
    return bit_width(value.element) * max(1, value.lanes) // 32


def butterfly(value: Val, distance: Val | int, members: Val) -> Val:
    """The value of the lane whose number differs from this one's by the bits of `distance`."""
    rest, attrs = [members.like(distance), constant(WARP - 1, "i32")], {"kind": parsed("#nvvm<shfl_kind bfly>")}
    swapped = [emit("nvvm.shfl.sync", [members, word, *rest], "i32", 0, attrs) for word in to_words(value)]
    return from_words(iter(swapped), value)


def from_next_lane(value: Val) -> Val:
    """For a whole warp. The last lane keeps its own."""
    rest, attrs = [constant(1, "i32"), constant(WARP - 1, "i32")], {"kind": parsed("#nvvm<shfl_kind down>")}
    words = [emit("nvvm.shfl.sync", [constant(-1, "i32"), word, *rest], "i32", 0, attrs) for word in to_words(value)]
    return from_words(iter(words), value)


def from_first_lane(value: Val) -> Val:
    """For a whole warp, and an i32."""
    operands = [value.like(-1), value, value.like(0), value.like(WARP - 1)]
    return emit("nvvm.shfl.sync", operands, "i32", 0, {"kind": parsed("#nvvm<shfl_kind idx>")})


def keep_in_branch() -> None:
    """Keeps LLVM from computing the present branch for all threads, and then selecting its results."""
    _inline_effect(ptx.NOTHING, "", [])


def warp_barrier() -> None:
    _inline_effect(tensor_ptx.WARP_BARRIER, "", [])


def block_barrier() -> None:
    emit_effect("nvvm.barrier0")


def grid_barrier(counter: Val, goal: Val, block: Sequence[int]) -> None:
    """Each block adds 1 to a counter that started at 0, and waits for `goal`. All must be resident at once."""
    block_barrier()
    with when(thread_number(block).eq(0)):
        address = counter.cast("llvm.ptrtoint", "i64")
        _inline_effect(ptx.ARRIVE_AT_GRID, "l", [address])
        _inline_effect(ptx.WAIT_FOR_GRID, "l,r", [address, goal])
    block_barrier()


def wait_for_earlier_kernels() -> None:
    """Waits until they have ended and their stores can be seen. The next kernel may then be launched."""
    _inline_effect(ptx.WAIT_FOR_EARLIER_KERNELS, "", [])


def cluster_arrive() -> None:
    emit_effect("nvvm.cluster.arrive.relaxed", attrs={"aligned": FLAG})


def cluster_wait() -> None:
    emit_effect("nvvm.cluster.wait", attrs={"aligned": FLAG})


def init_barriers(first: Val, count: int, arrivals: int, block: Sequence[int], is_fenced: bool = True) -> None:
    """Other threads may use them after the next block or cluster barrier, and if they are fenced, copies too."""
    with when(thread_number(block).eq(0)):
        for index in range(count):
            emit_effect("nvvm.mbarrier.init", [first.offset(index * BARRIER_BYTES), constant(arrivals, "i32")])
        if is_fenced:
            emit_effect("nvvm.fence.mbarrier.init")


def arrive(barrier: Val) -> None:
    emit("nvvm.mbarrier.arrive", [barrier], "i64")


def poll(barrier: Val, parity: Val) -> None:
    """Waits for an mbarrier, before sm_90."""
    _inline_effect(tensor_ptx.POLL, "r,r", [barrier.cast("llvm.ptrtoint", "i32"), parity])


def arrive_and_expect(barrier: Val, size: Val) -> None:
    emit("nvvm.mbarrier.arrive.expect_tx", [barrier, size], "i64")


def wait(barrier: Val, parity: Val, on_other_blocks: bool = False) -> None:
    """Waits for an mbarrier. One that other blocks signal must be acquired at the scope of the cluster."""
    operands = [barrier, parity, constant(_SUSPEND_NANOSECONDS, "i32")]
    emit_effect("nvvm.mbarrier.try_wait.parity", operands, {CLUSTER_SCOPE: FLAG if on_other_blocks else None})


def wait_in_cluster(barrier: Val, parity: Val, nanoseconds: Val) -> None:
    """What a wait with `CLUSTER_SCOPE` becomes, since upstream's op always acquires at the scope of the block."""
    _inline_effect(ptx.WAIT_IN_CLUSTER, "r,r,r", [barrier.cast("llvm.ptrtoint", "i32"), parity, nanoseconds])


@contextmanager
def cluster_exchange(barriers: Val, iteration: Val, size: int, block: Sequence[int]) -> Iterator[Val]:
    """Gives the barrier that pushes count on, and then waits for `size` bytes. Iterations alternate between two."""
    barrier = barriers.offset((iteration & 1) * BARRIER_BYTES)
    with when(thread_number(block).eq(0)):
        arrive_and_expect(barrier, constant(size, "i32"))
    yield barrier
    wait(barrier, (iteration >> 1) & 1, on_other_blocks=True)


def add_in_shared(address: Val, amount: Val) -> None:
    """An atomic addition. The address is an i32."""
    _inline_effect(ptx.ADD_IN_SHARED, "r,r", [address, amount])


def combine_in_memory(kind: str, pointer: Val, value: Val) -> None:
    """An atomic operation in global memory."""
    operands = [pointer.cast("llvm.ptrtoint", "i64"), value]
    _inline_effect(ptx.COMBINE_IN_MEMORY[kind, value.element], _constraints(operands), operands)


def bulk_copy(target: Val, source: Val, size: Val, barrier: Val, names_own_block: bool) -> None:
    """`target` is in this block's shared memory. With `names_own_block` the instruction says so."""
    operands = [target if names_own_block else target.cast("llvm.addrspacecast", CLUSTER), source, barrier, size]
    attrs = {"operandSegmentSizes": parsed("array<i32: 1, 1, 1, 1, 0, 0>")}
    emit_effect("nvvm.cp.async.bulk.shared.cluster.global", operands, attrs)


def generic_address(address: Val) -> Val:
    return _inline(tensor_ptx.GENERIC_ADDRESS, "=l,l", [address], "i64")


def set_tensor_field(draft: Val, name: str, *values: Val | int) -> None:
    """Sets a field of a tensor map in shared memory. Only the last value may be one that is computed."""
    computed = [each for each in values[-1:] if isinstance(each, Val)]
    spelled = ("$1" if isinstance(each, Val) else each for each in values)
    text = tensor_ptx.replace_field(name, bit_width(computed[0].element) if computed else 32, *spelled)
    _inline_effect(text, _constraints([draft, *computed]), [draft, *computed])


def publish_tensor_map(address: Val, draft: Val) -> None:
    """For a whole warp."""
    _inline_effect(tensor_ptx.PUBLISH_MAP, "l,r", [address, draft])


def tensor_copy(target: Val, tensor_map: Val, barrier: Val, corner: Sequence[Val]) -> None:
    operands = [target.cast("llvm.ptrtoint", "i32"), tensor_map, barrier.cast("llvm.ptrtoint", "i32"), *corner]
    _inline_effect(tensor_ptx.tensor_copy(len(corner)), _constraints(operands), operands)


def count_arrival(counter: Val) -> Val:
    """Adds 1 to a counter, and returns its value before. Stores of those who came earlier can then be seen."""
    return _inline_several(tensor_ptx.COUNT_ARRIVAL, ["i32"], [counter.cast("llvm.ptrtoint", "i64")])[0]


def set_registers(count: int, is_more: bool) -> None:
    _inline_effect(tensor_ptx.set_registers(count, is_more), "", [])


def fence_products() -> None:
    _inline_effect(tensor_ptx.FENCE, "", [])


def wgmma(text: str, totals: Sequence[Val], operands: Sequence[Val]) -> list[Val]:
    return _inline_several(text, ["f32"] * len(totals), operands, totals)


def commit_products() -> None:
    _inline_effect(tensor_ptx.COMMIT, "", [])


def wait_for_products(pending: int, totals: Sequence[Val]) -> list[Val]:
    """Waits until only so many groups of `wgmma` are left. The totals pass through, so none is read earlier."""
    if not totals:
        _inline_effect(tensor_ptx.wait_for_products(pending), "", [])
        return []
    return wgmma(tensor_ptx.wait_for_products(pending), totals, [])


def mma(text: str, factors: Sequence[Val], totals: Sequence[Val]) -> list[Val]:
    return _inline_several(text, ["f32"] * len(totals), [*factors, *totals])


def load_matrices(address: Val, count: int, is_transposed: bool) -> list[Val]:
    text = tensor_ptx.load_matrices(count, is_transposed)
    return _inline_several(text, ["i32"] * count, [address.cast("llvm.ptrtoint", "i32")])


def prefetch(address: Val) -> None:
    _inline_effect(ptx.PREFETCH, "l", [address.cast("llvm.ptrtoint", "i64")])


def fence_for_copies() -> None:
    attrs = {"kind": parsed("#nvvm.proxy_kind<async.shared>"), "space": parsed("#nvvm.shared_space<cta>")}
    emit_effect("nvvm.fence.proxy", attrs=attrs)


def push(words: Sequence[Val], slot: Val, barrier: Val, peer: Val) -> None:
    """Stores 1, 2 or 4 words at `slot` of block `peer`, and counts their bytes on that block's `barrier`."""
    there = [emit("nvvm.mapa", [local, peer], CLUSTER).cast("llvm.ptrtoint", "i32") for local in (slot, barrier)]
    _inline_effect(ptx.PUSH[len(words)], ",".join("r" * (2 + len(words))), [*there, *words])


def to_fp8_pair(low: Val, high: Val, kind: str) -> Val:
    """Two f32 values as a vector of two fp8 bytes, saturated. Needs sm_89."""
    return _inline(ptx.TO_FP8[kind], "=h,f,f", [high, low], "i16").bits_as("i8", 2)


def rough_tanh(value: Val) -> Val:
    if value.lanes:
        return vector_of([rough_tanh(each) for each in elements(value)])
    return _inline(ptx.TANH, "=f,f", [value], "f32")


def _constraints(operands: Sequence[Val]) -> str:
    return ",".join(_REGISTERS[each.element] for each in operands)


def _inline_several(text: str, results: Sequence[str], operands: Sequence[Val], tied: Sequence[Val] = ()) -> list[Val]:
    """Returns the results of an instruction that uses memory. It takes the `tied` operands in their registers."""
    outputs = [f"={_REGISTERS[each]}" for each in results]
    constraints = ",".join(filter(None, [*outputs, *map(str, range(len(tied))), _constraints(operands), "~{memory}"]))
    attrs = {"asm_string": text, "constraints": constraints, "has_side_effects": FLAG}
    kind = results[0] if len(results) == 1 else f"!llvm.struct<({', '.join(results)})>"
    result = emit("llvm.inline_asm", [*tied, *operands], kind, 0, attrs)
    return struct_fields(result) or [result]


def _inline(text: str, constraints: str, operands: Sequence[Val], result: str) -> Val:
    return emit("llvm.inline_asm", operands, result, 0, {"asm_string": text, "constraints": constraints})


def _inline_effect(text: str, constraints: str, operands: Sequence[Val]) -> None:
    attrs = {"asm_string": text, "constraints": f"{constraints},~{{memory}}".lstrip(","), "has_side_effects": FLAG}
    emit_effect("llvm.inline_asm", operands, attrs)
