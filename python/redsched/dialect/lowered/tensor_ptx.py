"""The text of the instructions for tensor cores and tensor copies. The simulator reads their operands from it."""

from __future__ import annotations

# PTX 8.7 needs a driver of CUDA 12.8. Those before 12.5 take the strides of a tensor map in another unit.
TENSOR_MAP_FEATURE, TENSOR_MAP_DRIVER = "+ptx87", 12080
SWIZZLE_128 = 3  # in a tensor map. A matrix descriptor calls it 1.
UNSIGNED_TYPES = {2: 1, 4: 2, 8: 4}  # the element types of a tensor map, by their bytes
DESCRIPTOR_SWIZZLE_128 = 1 << 62

FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
WARP_BARRIER = "bar.warp.sync -1;"
# Copies the tensor map at $1 in shared memory to the generic address $0, where tensor copies can then use it.
PUBLISH_MAP = (
    "{ .reg .u64 there; cvta.to.global.u64 there, $0; tensormap.cp_fenceproxy.global.shared::cta."
    "tensormap::generic.release.gpu.sync.aligned [there], [$1], 128; "
    "fence.proxy.tensormap::generic.acquire.gpu [$0], 128; "
    "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; }"
)
GENERIC_ADDRESS = "cvta.global.u64 $0, $1;"
COUNT_ARRIVAL = "atom.acq_rel.gpu.global.add.u32 $0, [$1], 1;"
# Waits until the mbarrier at $0 has left the phase of parity $1, on a GPU that has no `try_wait`.
POLL = "{ .reg .pred done; again: mbarrier.test_wait.parity.shared.b64 done, [$0], $1; @!done bra again; }"


def _operands(first: int, count: int) -> str:
    return "{" + ", ".join(f"${number}" for number in range(first, first + count)) + "}"


def wgmma(columns: int, element: str, from_registers: bool, is_transposed: tuple[bool, bool]) -> str:
    """Its operands are earlier totals, the first factor, the second's descriptor, and whether to add the totals."""
    count, depth = columns // 2, 8 if element == "tf32" else 16
    first, after = (_operands(2 * count, 4), 2 * count + 4) if from_registers else (f"${2 * count}", 2 * count + 1)
    flags = [1, 1] if element == "tf32" else [1, 1, *map(int, is_transposed[from_registers:])]
    return (
        f"{{ .reg .pred adds; setp.ne.b32 adds, ${after + 1}, 0; "
        f"wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.f32.{element}.{element} "
        f"{_operands(0, count)}, {first}, ${after}, adds, {', '.join(map(str, flags))}; }}"
    )


def wait_for_products(pending: int) -> str:
    return f"wgmma.wait_group.sync.aligned {pending};"


def mma(element: str) -> str:
    """Its operands are the first factor's 4 words, the second's 2, and 4 totals."""
    shape = "m16n8k8" if element == "tf32" else "m16n8k16"
    operands = ", ".join(_operands(*each) for each in ((0, 4), (4, 4), (8, 2), (10, 4)))
    return f"mma.sync.aligned.{shape}.row.col.f32.{element}.{element}.f32 {operands};"


def load_matrices(count: int, is_transposed: bool) -> str:
    return (
        f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * is_transposed}.shared.b16 {_operands(0, count)}, [${count}];"
    )


def set_registers(count: int, is_more: bool) -> str:
    return f"setmaxnreg.{'inc' if is_more else 'dec'}.sync.aligned.u32 {count};"


def replace_field(name: str, bits: int, *values: int | str) -> str:
    """Sets a field of the tensor map at $0 in shared memory. One that has a dimension takes its number first."""
    return f"tensormap.replace.tile.{name}.shared::cta.b1024.b{bits} [$0], {', '.join(map(str, values))};"


def tensor_copy(rank: int) -> str:
    """Its operands are the target, the tensor map, the mbarrier, and then the coordinates."""
    name = f"cp.async.bulk.tensor.{rank}d.shared::cta.global.mbarrier::complete_tx::bytes"
    return f"{name} [$0], [$1, {_operands(3, rank)}], [$2];"
