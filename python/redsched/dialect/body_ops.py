"""The ops of a kernel's body. They work on scalars, each of which stands for one value at each point of its axes.

`kernels/read.py` checks how they fit together, since that needs the shapes of the function that calls the kernel.
"""

from __future__ import annotations

from redsched.dialect.ops.record import Kind, OpDefinition
from redsched.dialect.reductions import CUSTOM, REDUCTIONS, SEARCH
from redsched.dialect.reductions.ops import FOLDS

_COMBINER: dict[str, Kind] = {"combine": "function", "identity": "function"}

BODY_OPS = (
    OpDefinition(
        "index",
        "An axis of the kernel, which counts from 0 up to `extent`. The axes of its `rows` are merged in their order "
        "into one number, and so are those of its `columns`. An `inner` axis is short, and each thread walks it alone.",
        results={"index": "index"},
        required={"role": ("rows", "columns", "inner"), "extent": "extent"},
    ),
    OpDefinition(
        "digit",
        "`index / step % extent`. The product of `step` and `extent` divides the extent of `index`.",
        {"index": "index"},
        {"digit": "index"},
        {"step": "extent", "extent": "extent"},
    ),
    OpDefinition(
        "join",
        "The row-major position of its `digits`, of which the last changes fastest.",
        {"digits": "variadic index"},
        {"position": "index"},
    ),
    OpDefinition("offset", "`index + start`.", {"index": "index"}, {"moved": "index"}, {"start": "extent"}),
    OpDefinition(
        "as_index",
        "A computed `number` as an index. It must be below `extent` and not negative, which nothing checks on a GPU. "
        "`arith.index_cast` goes the other way.",
        {"number": "i64"},
        {"index": "index"},
        {"extent": "extent"},
    ),
    OpDefinition("extent", "The value of an extent.", results={"number": "i64"}, required={"extent": "extent"}),
    OpDefinition(
        "load",
        "One element of an argument, a cut or a table, with one of the `indices` for each dimension.",
        {"buffer": "tensor", "indices": "variadic index"},
        {"element": "any"},
    ),
    OpDefinition(
        "draw",
        "The number of a `red.random` at these `indices` of a tensor of that `shape`.",
        {"seed": "i64", "offset": "i64", "indices": "variadic index"},
        {"uniform": "any"},
        {"shape": "map"},
    ),
    OpDefinition(
        "fold",
        "Combines `values` as a `red.reduce` or a `red.search` does, `over` all columns, over their last digit if "
        "that is a power of two up to 256, or over an inner axis. The totals no longer vary along it.",
        {"values": "variadic any", "over": "index"},
        {"totals": "variadic any"},
        {"kind": (*REDUCTIONS, SEARCH.name, CUSTOM)},
        _COMBINER,
    ),
    OpDefinition(
        "prefix",
        "The running totals of `values`, as from a `red.scan`, `over` all columns.",
        {"values": "variadic any", "over": "index"},
        {"totals": "variadic any"},
        {"kind": (*FOLDS, CUSTOM)},
        {"reverse": "flag", **_COMBINER},
    ),
    OpDefinition(
        "store",
        "Writes one element of a result or a cut. With `fold`, the values of many rows go to one element and are "
        "combined. Each resident block or cluster then has a part of its own, which is the buffer's first dimension "
        "and takes no index.",
        {"buffer": "tensor", "value": "any", "indices": "variadic index"},
        optional={"fold": FOLDS},
    ),
)
