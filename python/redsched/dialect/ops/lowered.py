"""The ops of a lowered function: its buffers, and the collectives and copies that later passes expand."""

from __future__ import annotations

from redsched.dialect.ops.record import OpDefinition, verify_unchanged

KERNEL_OPS = (
    OpDefinition(
        "alloc",
        "A result or a workspace. `in_place` lists the arguments whose memory it may take. Its first `zeroed` "
        "32-bit words are cleared before each call. Until it is lowered, a cut has its `reason`, and says if it "
        "holds the `partial` results of resident blocks.",
        results={"buffer": "tensor"},
        required={"shape": "map"},
        optional={
            "strides": "map",
            "align": "count",
            "in_place": "integers",
            "zeroed": "count",
            "partial": "flag",
            "reason": "string",
        },
    ),
    OpDefinition(
        "all_reduce",
        "Merges a struct of accumulators, one group for each of `kinds`, over the `threads` x `blocks` threads "
        "that share a row, and gives every one of them the totals. `iteration` counts earlier executions. Those "
        "threads are `stride` apart. With `merged`, the threads of each block already agree.",
        {"partials": "any", "slots": "shared", "barriers": "shared", "iteration": "i32"},
        {"totals": "any"},
        {"kinds": "kinds", "threads": "few", "rows": "few", "blocks": "few"},
        {"stride": "count", "merged": "flag"},
        verify=verify_unchanged,
    ),
    OpDefinition(
        "grid_gather",
        "Publishes a block's merged accumulators in global memory, crosses barrier number `iteration` of the "
        "`blocks` blocks along y, and gives each of a row's `threads` the merge of its share of what they published.",
        {"partials": "any", "slots": "global", "counter": "global", "iteration": "i32"},
        {"shares": "any"},
        {"kinds": "kinds", "threads": "few", "rows": "few", "blocks": "few"},
        {"stride": "count"},
        verify=verify_unchanged,
    ),
    OpDefinition("grid_barrier", "Every block of the grid waits for all others, once.", {"counter": "global"}),
    OpDefinition(
        "cluster_open",
        "Initialises `count` exchange barriers and tells the cluster so.",
        {"barriers": "shared"},
        required={"count": "few"},
    ),
    OpDefinition("cluster_ready", "Waits until every block of the cluster has passed `red.cluster_open`."),
    OpDefinition(
        "copy_open",
        "Initialises `count` barriers, each of which completes after `copies` copies, and tells the block so.",
        {"barriers": "shared"},
        required={"count": "few", "copies": "size"},
    ),
    OpDefinition(
        "copy_start",
        "One thread starts copying `bytes` bytes. Addresses and sizes are multiples of 16. With `limits`, only "
        "the bytes between those two offsets from `source` exist, and the rest are not read. A target that threads "
        "have used needs a proxy fence and a barrier first.",
        {"target": "shared", "source": "global", "bytes": "i32", "barrier": "shared", "limits": "variadic i32"},
        required={"element_bytes": "count"},
    ),
    OpDefinition(
        "copy_wait",
        "Waits for the copies of the barrier's phase of that `parity`.",
        {"barrier": "shared", "parity": "i32"},
    ),
)
