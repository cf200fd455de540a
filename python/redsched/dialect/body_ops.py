"""The ops of a kernel's body. They work on scalars, each of which stands for one value at each point of its axes.

`kernels/read.py` checks how they fit together, since that needs the shapes of the function that calls the kernel.
"""

from __future__ import annotations

from redsched.dialect.ops.products import PRODUCT
from redsched.dialect.ops.record import OpDefinition
from redsched.dialect.reductions import BISECT, CUSTOM, REDUCTIONS, SEARCH, TOP
from redsched.dialect.reductions.groups import ATOMIC_KINDS, COMBINER, SET
from redsched.dialect.reductions.ops import FOLDS

BODY_OPS = (
    OpDefinition(
        "index",
        "An axis of the kernel, which counts from 0 up to `extent`. The axes of its `rows` are merged in their order "
        "into one number, and so are those of its `columns`. An `inner` axis is short, and each thread walks it alone. "
        "A `depth` is summed over by a first product, or kept by a second.",
        results={"index": "index"},
        required={"role": ("rows", "columns", "inner", "depth"), "extent": "extent"},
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
    OpDefinition(
        "between",
        "An axis that each thread walks alone, from `start` up to `stop`, as far as those lie between 0 and `extent`. "
        "`expected` is the usual number of steps.",
        {"start": "i64", "stop": "i64"},
        {"index": "index"},
        {"extent": "extent", "expected": "few"},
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
        "that is a power of two up to 256, over an inner axis, or over a `red.between`. The totals no longer vary "
        "along it. Over the last, `bisect` gives the first position from which on its one value is true. A `product` "
        "of two values over a depth is a first product, and its first value must not change along the columns. One "
        "over the columns is a second product, which is only stored. It `keeps` a depth of that extent.",
        {"values": "variadic any", "over": "index"},
        {"totals": "variadic any"},
        {"kind": (*REDUCTIONS, SEARCH.name, BISECT.name, TOP, PRODUCT, CUSTOM)},
        {**COMBINER, "tf32": "flag", "keeps": "extent"},
    ),
    OpDefinition(
        "prefix",
        "The running totals of `values`, as from a `red.scan`, `over` all columns.",
        {"values": "variadic any", "over": "index"},
        {"totals": "variadic any"},
        {"kind": (*FOLDS, CUSTOM)},
        {"reverse": "flag", "restarts": "flag", **COMBINER},
    ),
    OpDefinition(
        "only",
        "`value`, for a store that does not matter unless `needed` holds. A kernel does nothing if all its stores have "
        "the same one, and that is false for the whole launch.",
        {"needed": "any", "value": "any"},
        {"result": "any"},
    ),
    OpDefinition(
        "store",
        "Writes one element of a result or a cut. With `fold`, the values of many rows go to one element and are "
        "combined. Each resident block or cluster then has a part of its own, which is the buffer's first dimension "
        "and takes no index. With `scatter`, it changes a buffer that earlier kernels may have stored, at computed "
        "indices, and is skipped where one of those is out of range. A `set` must not repeat an index. The other "
        "kinds are atomic.",
        {"buffer": "tensor", "value": "any", "indices": "variadic index"},
        optional={"fold": FOLDS, "scatter": (SET, *ATOMIC_KINDS)},
    ),
)
