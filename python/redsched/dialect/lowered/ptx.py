"""The instructions that kernels name in text, for want of an `nvvm` op. The simulator knows them by these strings."""

_PUSH = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"

# By the number of words. The operands are the address, the barrier, and the words.
PUSH = {
    1: f"{_PUSH}.b32 [$0], $2, [$1];",
    2: f"{_PUSH}.v2.b32 [$0], {{$2, $3}}, [$1];",
    4: f"{_PUSH}.v4.b32 [$0], {{$2, $3, $4, $5}}, [$1];",
}
READ_EXPLICIT_CLUSTER = "{ .reg .pred explicit; mov.pred explicit, %is_explicit_cluster; selp.u32 $0, 1, 0, explicit; }"
TO_FP8 = {
    "float8_e4m3fn": "cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;",
    "float8_e5m2": "cvt.rn.satfinite.e5m2x2.f32 $0, $1, $2;",
}
NOTHING = "// seldom taken"
PREFETCH = "prefetch.global.L2 [$0];"  # LLVM aborts on `nvvm.prefetch` below sm_90
# The other order saves 0.07 us on an H200. But another library's kernel, which may read its weights before it waits,
# could then begin while the kernel two before it still writes them.
WAIT_FOR_EARLIER_KERNELS = "griddepcontrol.wait; griddepcontrol.launch_dependents;"
ADD_IN_SHARED = "red.shared.add.u32 [$0], $1;"
# By the kind and the type. The operands are the address and the value.
COMBINE_IN_MEMORY = {
    (kind, f"i{bits}"): f"red.relaxed.gpu.global.{operation}{bits} [$0], $1;"
    for kind, operation in (("sum", "add.u"), ("max", "max.s"), ("min", "min.s"))
    for bits in (32, 64)
} | {("sum", "f32"): "red.relaxed.gpu.global.add.f32 [$0], $1;"}
ARRIVE_AT_GRID = "red.release.gpu.global.add.u32 [$0], 1;"
# Spins until the counter at $0 has reached $1.
WAIT_FOR_GRID = (
    "{ .reg .pred early; .reg .b32 seen; again: ld.acquire.gpu.global.u32 seen, [$0]; sub.s32 seen, seen, $1; "
    "setp.lt.s32 early, seen, 0; @early bra again; }"
)
# Waits until the mbarrier at $0 has left the phase of parity $1, sleeping up to $2 ns at a time.
WAIT_IN_CLUSTER = (
    "{ .reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [$0], $1, $2; "
    "@!done bra again; }"
)
EXP2 = "llvm.nvvm.ex2.approx.f32"
EXP2_FLUSHED = "llvm.nvvm.ex2.approx.ftz.f32"
DIVIDE = "llvm.nvvm.div.full"  # within 2 ulp, for operands of any size
INVERSE_FLUSHED = "llvm.nvvm.rcp.approx.ftz.f"  # within 1 ulp
TANH = "tanh.approx.f32 $0, $1;"  # within 2^-10.9 of its value
SQRT = "llvm.nvvm.sqrt.rn.f"
