"""Random calls of each of NumPy's functions that a fusion takes, compared with NumPy itself.

python test/python/numpy_calls.py FIRST COUNT [--kernels] [NAME ...]
"""

import operator
import sys
import warnings
import zlib
from typing import NamedTuple

import numpy as np

import redsched as rs
from redsched.dialect.context import mlir_context
from redsched.driver.compiler import entry_function
from redsched.frontend.numpy_api.table import FUNCTIONS
from redsched.frontend.tracing import TraceRequest, trace_function
from redsched.testing.reference import evaluate

FLOATS, INTEGERS = (np.float32, np.float64), (np.int32, np.int64, np.int8, np.uint8, np.uint16, np.uint64)
NUMBERS, ANY = (*FLOATS, *FLOATS, np.int32, np.int64), (*FLOATS, *FLOATS, *INTEGERS, np.bool_)
WIDE = (*FLOATS, np.int64)  # where NumPy makes an array of a number, and so widens other integers
TARGET = rs.Target.named("sm_90a")


class Given(NamedTuple):
    """An argument of the fusion. Any other array in a call is a constant."""

    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape


def call(*args, **kwargs):
    return args, {key: value for key, value in kwargs.items() if value is not ...}


class Draw:
    """The choices of one call."""

    def __init__(self, name, seed):
        self.rng = np.random.default_rng([seed, zlib.crc32(name.encode())])

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def flag(self):
        return self.pick(False, True)

    def maybe(self, value):
        """The value, or nothing, which leaves its keyword out."""
        return self.pick(value, ...)

    def shape(self, least=1, most=3, shortest=1):
        return tuple(max(shortest, self.pick(1, 2, 3, 4, 5, 7, 8, 12)) for _ in range(self.int(least, most)))

    def array(self, shape=None, types=NUMBERS, odd=(), low=-3, high=3):
        """Floats are multiples of 1/4, so there are ties and sums are exact. `odd` values are mixed in."""
        shape, dtype = self.shape() if shape is None else shape, np.dtype(self.pick(*types))
        if dtype.kind == "b":
            return Given(np.asarray(self.rng.random(shape) < self.pick(0.1, 0.5, 0.9)))
        if dtype.kind != "f":
            return Given(
                np.asarray(self.rng.integers(max(low, 0) if dtype.kind == "u" else low, high + 1, shape), dtype)
            )
        values = self.rng.integers(4 * low, 4 * high + 1, shape) / 4
        if odd:
            values = np.where(self.rng.random(shape) < self.pick(0.0, 0.1, 0.6), self.rng.choice(odd, shape), values)
        return Given(np.asarray(values, dtype))

    def like(self, x, shape=None, **options):
        return self.array(x.shape if shape is None else shape, [x.array.dtype], **options)

    def beside(self, x, **options):
        """An array that broadcasts to x."""
        shape = [self.pick(size, size, 1) for size in x.shape[self.int(0, max(len(x.shape) - 1, 0)) :]]
        return self.array(tuple(shape), **{"types": [x.array.dtype]} | options)

    def or_constant(self, x):
        return self.pick(x, x, x.array)

    def axis(self, x):
        return self.int(-len(x.shape), len(x.shape) - 1)

    def some_axes(self, x, count=None):
        rank = len(x.shape)
        chosen = self.rng.permutation(rank)[: self.int(1, rank) if count is None else count]
        return tuple(int(axis) - self.pick(0, rank) for axis in chosen)

    def axes(self, x):
        return self.pick(None, self.axis(x), self.axis(x), self.some_axes(x))

    def mask(self, x):
        return self.or_constant(self.beside(x, types=[bool]))


ODD, NAN = (np.nan, np.inf, -np.inf, -0.0), (np.nan,)
CALLS = {}


def calls(names):
    return lambda function: CALLS.update(dict.fromkeys(names.split(), function))


def unary(names, types=FLOATS):
    calls(names)(lambda d: call(d.array(d.shape(0), types, ODD)))


def binary(names, types=FLOATS, odd=ODD, **second):
    @calls(names)
    def draw(d):
        a = d.array(None, types, odd)
        b = d.or_constant(d.beside(a, odd=odd, **second))
        b = d.pick(b, b, d.like(a, (), **second).array.item())
        return call(a, b) if second or d.flag() else call(b, a)


unary("exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan arcsin arccos arctan", NUMBERS)
unary("sinh cosh tanh arcsinh arccosh arctanh fabs deg2rad radians rad2deg degrees modf", NUMBERS)
unary("floor ceil rint trunc fix reciprocal")
unary("abs negative positive conjugate square sign signbit", (*FLOATS, *FLOATS, *INTEGERS))
unary("isnan isinf isfinite isposinf isneginf logical_not real imag copy shape ndim ravel", ANY)
unary("invert", (*INTEGERS, bool))
unary("atleast_1d atleast_2d atleast_3d", ANY)
binary("add multiply maximum minimum fmax fmin equal not_equal less less_equal greater greater_equal", ANY)
binary("logical_and logical_or logical_xor", ANY)
binary("subtract divide copysign arctan2 heaviside hypot logaddexp logaddexp2", NUMBERS)
binary("fmod remainder floor_divide divmod", NUMBERS, (), low=1)
binary("float_power", NUMBERS, (), low=0)
binary("power", FLOATS, (), low=0)
binary("bitwise_and bitwise_or bitwise_xor", (*INTEGERS, bool))
binary("left_shift right_shift", INTEGERS, low=0)
calls("sinc")(lambda d: call(d.array(odd=NAN)))
calls("round around")(lambda d: call(d.array(None, (np.float64, np.int32), ODD, -90, 90), d.int(-1, 2)))
calls("where")(lambda d: call(d.beside(x := d.array(), types=[bool]), x, d.pick(2, d.or_constant(d.beside(x)))))
calls("select")(
    lambda d: call([d.like(m := d.array(types=[bool])), m], [x := d.array(m.shape), d.like(x)], d.int(0, 5))
)
calls("clip")(lambda d: call(x := d.array(odd=ODD), d.pick(None, -1, d.beside(x)), d.pick(1, d.beside(x))))
calls("nan_to_num")(lambda d: call(d.array(odd=ODD), nan=d.maybe(7), posinf=d.maybe(8), neginf=d.maybe(-9)))
calls("astype")(lambda d: call(d.array(None, ANY, low=0), d.pick(*ANY)))
calls("polyval")(
    lambda d: call(d.or_constant(p := d.array(d.shape(1, 1), FLOATS)), d.like(p, d.shape(), low=-1, high=1))
)


@calls("isclose allclose")
def _(d):
    a = d.array(odd=ODD)
    b = d.pick(a, d.beside(a, odd=ODD))
    return call(a, b, rtol=d.maybe(0.5), atol=d.maybe(0.25), equal_nan=d.flag())


calls("array_equal")(lambda d: call(a := d.array(odd=NAN), d.pick(a, d.like(a), d.array()), equal_nan=d.flag()))


def reduction(d, x, has_initial=False, **more):
    where = d.maybe(d.mask(x))
    initial = (1 if where is not ... else d.maybe(1)) if has_initial else ...
    return call(x, d.axes(x), keepdims=d.maybe(True), where=where, initial=initial, **more)


calls("sum nansum add.reduce")(lambda d: reduction(d, d.array(None, ANY, ODD), d.flag(), dtype=d.maybe(np.float64)))
calls("prod nanprod multiply.reduce")(lambda d: reduction(d, d.array(d.shape(1, 2), NUMBERS, NAN, -1, 1), d.flag()))
calls("max amax min amin nanmax nanmin")(lambda d: reduction(d, d.array(None, ANY, ODD), True))
calls("maximum.reduce minimum.reduce fmax.reduce fmin.reduce")(lambda d: reduction(d, d.array(odd=ODD), True))
calls("any all")(lambda d: reduction(d, d.array(None, ANY, ODD)))
calls("logical_and.reduce logical_or.reduce logical_xor.reduce")(lambda d: reduction(d, d.array(types=[bool])))
calls("bitwise_and.reduce bitwise_or.reduce bitwise_xor.reduce")(
    lambda d: reduction(d, d.array(None, (*INTEGERS, bool), low=-99, high=99), d.flag())
)
calls("logaddexp.reduce")(lambda d: call(x := d.array(None, FLOATS, ODD), d.axis(x), keepdims=d.flag()))
calls("mean nanmean")(lambda d: reduction(d, d.array(None, ANY, NAN)))
calls("var std nanvar nanstd")(lambda d: reduction(d, d.array(None, NUMBERS, NAN), ddof=d.maybe(1)))
calls("ptp")(lambda d: call(x := d.array(odd=NAN), d.axes(x), keepdims=d.flag()))
calls("count_nonzero")(lambda d: call(x := d.array(None, ANY, ODD), d.axes(x), keepdims=d.flag()))
calls("argmax argmin")(lambda d: call(x := d.array(None, ANY, ODD), d.pick(None, d.axis(x)), keepdims=d.flag()))


@calls("nanargmax nanargmin")
def _(d):
    x = d.array(odd=NAN)
    axis = d.pick(None, d.axis(x))
    np.moveaxis(x.array, axis or 0, 0)[-1] = 1  # NumPy refuses a line of only NaN
    return call(x, axis, keepdims=d.flag())


@calls("cumsum cumprod nancumsum nancumprod")
def _(d):
    x = d.array(d.shape(1, 2), ANY, NAN, -1, 1)
    return call(x, d.pick(None, d.axis(x)), dtype=d.maybe(np.float64))


calls("cumulative_sum cumulative_prod")(
    lambda d: call(x := d.array(None, ANY, low=-1, high=1), axis=d.axis(x), include_initial=d.flag())
)
for ufuncs, types in {
    "add multiply maximum minimum fmax fmin": NUMBERS,
    "logaddexp": FLOATS,
    "logical_and logical_or logical_xor": [bool],
    "bitwise_and bitwise_or bitwise_xor": (*INTEGERS, bool),
}.items():
    calls(" ".join(f"{name}.accumulate" for name in ufuncs.split()))(
        lambda d, types=types: call(x := d.array(None, types, NAN), axis=d.maybe(d.axis(x)))
    )


@calls("average")
def _(d):
    x = d.array()
    axis = d.pick(None, d.axis(x))
    shape = d.pick(x.shape, x.shape if axis is None else (x.shape[axis],))
    return call(x, axis, d.pick(None, d.or_constant(d.array(shape, low=1))), d.flag(), keepdims=d.flag())


@calls("cov")
def _(d):
    rowvar, count = d.flag(), d.int(4, 9)
    m, y = (d.array(d.pick((count,), (d.int(2, 4), count)[:: 1 if rowvar else -1])) for _ in range(2))
    weights = {"fweights": d.array((count,), [np.int64], low=1), "aweights": d.array((count,), FLOATS, low=1)}
    weights = {name: d.maybe(each) for name, each in weights.items()}
    return call(m, d.pick(None, y), rowvar, d.flag(), d.pick(None, 0, 2), **weights)


calls("corrcoef")(lambda d: call(x := d.array(d.shape(1, 2, 3)), d.pick(None, d.like(x)), d.flag()))
calls("median nanmedian")(lambda d: call(x := d.array(odd=(np.nan, np.inf)), d.axes(x), keepdims=d.flag()))
METHODS = "lower higher nearest inverted_cdf closest_observation midpoint averaged_inverted_cdf linear linear linear"
METHODS += " interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"
for names, whole in (("quantile nanquantile", 1), ("percentile nanpercentile", 100)):

    @calls(names)
    def _(d, whole=whole):
        x, q = d.array(odd=NAN), np.asarray(d.rng.integers(0, 17, d.pick((), (), (2,))) / 16 * whole)
        q = d.pick(q.tolist(), Given(q))
        return call(x, q, d.axes(x), method=d.pick(*METHODS.split()), keepdims=d.flag())


def pair(d, first, second, types=NUMBERS):
    a = d.array(first, types)
    b = d.like(a, second)
    return d.pick((a, b), (a, b), (a.array, b), (a, b.array))


@calls("matmul linalg.matmul")
def _(d):
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    return call(*pair(d, d.pick((k,), (m, k), (*batch, m, k)), d.pick((k,), (k, n), (*batch[-1:], k, n)), ANY))


@calls("dot")
def _(d):
    k = d.int(1, 6)
    return call(*pair(d, d.pick((), (*d.shape(0, 2), k)), d.pick((k,), (*d.shape(0, 1), k, 3)), ANY))


calls("matvec")(lambda d: call(*pair(d, shape := d.shape(2, 3), shape[-1:])))
calls("vecmat")(lambda d: call(*pair(d, (shape := d.shape(2, 3))[-2:-1], shape)))
calls("vdot")(lambda d: call(*pair(d, shape := d.shape(), shape[::-1])))
calls("outer linalg.outer")(lambda d: call(*pair(d, d.shape(1, 1), d.shape(1, 1))))
calls("inner")(lambda d: call(*pair(d, shape := d.shape(1, 2), (*d.shape(0, 1), shape[-1]))))
calls("kron")(lambda d: call(*pair(d, d.shape(0, 2), d.shape(1, 2))))
calls("vecdot linalg.vecdot")(lambda d: call(*pair(d, shape := d.shape(2), shape[1:]), axis=-d.int(1, len(shape) - 1)))
calls("linalg.multi_dot")(
    lambda d: call([a := d.array((3, 4), FLOATS), d.like(a, (4, 5)), d.like(a, d.pick((5,), (5, 2)))])
)
calls("cross linalg.cross")(
    lambda d: call(*pair(d, *d.pick([(3,), (3,)], [(3, 4), (3, 1)], [(3, 2, 5), (3, 2, 5)])), axis=0)
)


@calls("tensordot linalg.tensordot")
def _(d):
    shape = d.shape(2, 3)
    if d.flag():
        return call(*pair(d, shape, (*shape[-2:], 3)), axes=2)
    return call(*pair(d, shape, (shape[1], 2, shape[0])), axes=([0, 1], [-1, 0]))


@calls("einsum")
def _(d):
    sizes, batch = dict(zip("ijkA", d.shape(4, 4))), d.shape(0, 1)
    terms = ["".join(d.rng.choice(list(sizes), d.int(0, 3))) for _ in range(d.int(1, 3))]
    dots = [d.pick("", "", "...") for _ in terms]
    dtype = d.pick(*NUMBERS)
    arrays = [d.array((*batch[: len(dot)], *map(sizes.get, term)), [dtype]) for term, dot in zip(terms, dots)]
    letters = d.rng.permutation(sorted(set("".join(terms))))
    result = d.pick("", f"->{''.join(letters[: d.int(0, len(letters))])}{'...' if any(dots) else ''}")
    return call(",".join(map(operator.add, dots, terms)) + result, *arrays)


calls("diagonal trace")(lambda d: call(x := d.array(d.shape(2)), d.int(-3, 3), *d.some_axes(x, 2)))
calls("linalg.diagonal linalg.trace")(lambda d: call(d.array(d.shape(2)), offset=d.int(-2, 2)))
calls("diag")(lambda d: call(d.array(d.shape(1, 2), ANY, ODD), d.int(-2, 2)))
calls("triu tril")(lambda d: call(d.array(None, ANY, ODD), d.int(-2, 2)))
VECTOR_ORDERS, MATRIX_ORDERS = (2, 1, 0, 3, 0.5, -1, np.inf, -np.inf), ("fro", 1, -1, np.inf, -np.inf)
calls("linalg.vector_norm")(
    lambda d: call(x := d.array(), axis=d.axes(x), keepdims=d.flag(), ord=d.pick(*VECTOR_ORDERS))
)
calls("linalg.matrix_norm")(lambda d: call(d.array(d.shape(2)), keepdims=d.flag(), ord=d.pick(*MATRIX_ORDERS)))


@calls("linalg.norm")
def _(d):
    x = d.array(d.shape(2))
    of_vectors, of_matrices = (d.pick(*VECTOR_ORDERS), d.axis(x)), (d.pick(*MATRIX_ORDERS), d.some_axes(x, 2))
    return call(x, *d.pick((), of_vectors, of_vectors, of_matrices), keepdims=d.flag())


@calls("diff")
def _(d):
    x = d.array(None, WIDE)
    return call(x, d.int(0, 3), d.axis(x), prepend=d.pick(..., ..., 0, d.like(x)), append=d.pick(..., ..., 0.5))


calls("unwrap")(
    lambda d: call(x := d.array(None, FLOATS, low=-9, high=9), d.pick(None, 5), d.axis(x), period=d.maybe(4))
)
calls("vander")(lambda d: call(d.array(d.shape(1, 1)), d.pick(None, 0, 3), d.flag()))
calls("linalg.matrix_power")(lambda d: call(d.array((*d.shape(0, 1), 3, 3), low=-1, high=1), d.int(0, 5)))
calls("ediff1d")(lambda d: call(x := d.array(), d.pick(None, 1), d.pick(None, d.like(x, (2,)))))


def rising(d, length, dtype=np.float64):
    return Given(np.cumsum(d.array((length,), [dtype], low=1).array, dtype=dtype) - 3)


@calls("trapezoid trapz")
def _(d):
    y = d.array()
    axis = d.axis(y)
    return call(y, d.pick(None, d.like(y), d.or_constant(rising(d, y.shape[axis]))), d.pick(1, 0.1), axis)


@calls("gradient")
def _(d):
    y = d.array(d.shape(1, 3, 3))
    axes = d.some_axes(y)
    spacings = d.pick([], [0.5], [d.pick(2, d.or_constant(rising(d, y.shape[axis]))) for axis in axes])
    return call(y, *spacings, axis=axes, edge_order=d.pick(1, 2))


calls("linspace")(
    lambda d: call(
        x := d.array(d.shape(0, 1), FLOATS), d.pick(4, d.like(x)), d.int(0, 7), d.flag(), d.flag(), axis=-d.flag()
    )
)
calls("correlate convolve")(lambda d: call(*pair(d, d.shape(1, 1), d.shape(1, 1)), d.pick("valid", "same", "full")))


@calls("pad")
def _(d):
    x = d.array(None, ANY, ODD)
    widths = d.pick(d.int(0, 3), (d.int(0, 2), d.int(0, 9)), [(d.int(0, 4), d.int(0, 4)) for _ in x.shape])
    if d.flag():
        return call(x, widths, d.pick("edge", "reflect", "symmetric", "wrap"))
    return call(x, widths, constant_values=d.pick(..., 1, (1, 2), [(d.int(0, 5), 3) for _ in x.shape]))


@calls("lib.stride_tricks.sliding_window_view")
def _(d):
    x = d.array(None, ANY, ODD)
    axes = d.pick(None, d.some_axes(x))
    return call(x, [d.int(1, x.shape[axis]) for axis in axes or range(len(x.shape))], axes)


calls("size")(lambda d: call(x := d.array(), d.pick(None, d.axis(x))))
calls("transpose")(lambda d: call(x := d.array(), d.pick(None, d.some_axes(x, len(x.shape)))))
calls("broadcast_to")(lambda d: call(d.beside(x := d.array()), x.shape))
calls("broadcast_arrays")(lambda d: call(d.beside(x := d.array()), d.or_constant(d.beside(x))))
calls("reshape")(lambda d: call(x := d.array(), d.pick(-1, x.shape[::-1], (-1, x.shape[0])), order=d.pick("C", "F")))
calls("squeeze")(lambda d: call(d.array((1, *d.shape(0), 1)), d.pick(None, 0, -1, (0, -1))))
calls("expand_dims")(lambda d: call(x := d.array(), d.pick(d.axis(x), (0, -1), len(x.shape))))
calls("moveaxis")(lambda d: call(x := d.array(), axes := d.some_axes(x), d.some_axes(x, len(axes))))
calls("swapaxes")(lambda d: call(x := d.array(), d.axis(x), d.axis(x)))
calls("matrix_transpose linalg.matrix_transpose flipud fliplr")(lambda d: call(d.array(d.shape(2), ANY)))
calls("meshgrid")(
    lambda d: call(*(d.array((size,)) for size in d.shape()), sparse=d.flag(), indexing=d.pick("xy", "ij"))
)
calls("flip")(lambda d: call(x := d.array(None, ANY), d.axes(x)))
calls("rot90")(lambda d: call(x := d.array(d.shape(2)), d.int(-2, 4), d.some_axes(x, 2)))
calls("full_like")(lambda d: call(d.array(None, ANY), d.pick(0, 2.5), d.pick(None, np.int32), shape=d.maybe((2, 3))))
calls("zeros_like ones_like")(lambda d: call(d.array(None, ANY), d.pick(None, bool), shape=d.maybe(4)))


def parts(d):
    x = d.array(None, ANY)
    return [x, *(d.or_constant(d.like(x)) for _ in range(d.int(0, 2)))]


calls("concatenate")(lambda d: call(each := parts(d), d.pick(None, d.axis(each[0]))))
calls("stack")(lambda d: call(each := parts(d), d.axis(each[0])))
calls("hstack vstack dstack column_stack")(lambda d: call(parts(d)))
calls("append")(lambda d: call(x := d.array(None, WIDE), *d.pick([1], [0.5], [d.like(x)], [d.like(x), d.axis(x)])))
calls("split")(lambda d: call(d.array((6, 12)), d.pick(2, 3, [1, 4], [2, 99]), d.int(-2, 1)))
calls("array_split")(lambda d: call(x := d.array(), d.pick(2, 3, [1]), d.axis(x)))
calls("vsplit hsplit dsplit")(lambda d: call(d.array((4, 2, 6)), d.pick(2, [1])))
calls("unstack")(lambda d: call(x := d.array(), axis=d.axis(x)))
calls("tile")(lambda d: call(d.array(d.shape(0, 2)), d.pick(2, (2, 1), (1, 3, 2), 0)))


@calls("roll")
def _(d):
    x = d.array(None, ANY)
    axes, shift = d.some_axes(x), d.pick(d.int(-14, 14), d.array((), [np.int64], low=-14, high=14))
    return call(x, *d.pick([shift], [shift, d.axis(x)], [shift, axes], [[d.int(-3, 3) for _ in axes], axes]))


@calls("repeat")
def _(d):
    x = d.array()
    axis = d.axis(x)
    return call(x, *d.pick([2], [d.int(0, 3), axis], [[d.int(0, 3) for _ in range(x.shape[axis])], axis]))


calls("delete")(lambda d: call(x := d.array(), d.pick(0, [0, -1], slice(None, None, 2)), d.pick(None, d.axis(x))))


@calls("take")
def _(d):
    x, mode = d.array(None, ANY), d.pick("raise", "wrap", "clip")
    axis = d.axis(x)
    reach = x.shape[axis] if mode == "raise" else 20
    return call(x, d.or_constant(d.array(d.shape(0, 2), [np.int64], low=-reach, high=reach - 1)), axis, mode=mode)


@calls("take_along_axis")
def _(d):
    x = d.array(None, ANY)
    axis = d.axis(x)
    return call(x, d.or_constant(d.array(x.shape, [np.int64], low=0, high=x.shape[axis] - 1)), axis)


calls("sort argsort")(lambda d: call(x := d.array(d.shape(1, 2), ANY, ODD), d.pick(None, d.axis(x)), "stable"))


@calls("partition argpartition")
def _(d):
    x = Given(d.rng.permutation(24).reshape(d.pick((2, 12), (8, 3))).astype(d.pick(*NUMBERS)))
    axis = d.axis(x)
    return call(x, list(range(x.shape[axis])), axis)  # with every place given, the order is settled


@calls("searchsorted")
def _(d):
    table, values = d.array(d.shape(1, 1), odd=ODD), d.array(d.shape(0, 2), odd=ODD)
    side = d.pick("left", "right")
    if d.flag():
        return call(table, d.or_constant(values), side, Given(np.argsort(table.array)))
    return call(d.or_constant(Given(np.sort(table.array))), values, side)


@calls("digitize")
def _(d):
    bins = Given(rising(d, d.int(1, 5)).array[:: d.pick(1, -1)].copy())
    return call(d.array(odd=ODD), d.or_constant(bins), d.flag())


@calls("interp")
def _(d):
    xp = rising(d, d.int(1, 6), d.pick(*FLOATS))
    x = d.like(xp, d.shape(0, 2), odd=NAN if len(xp.array) > 1 else (), high=8)
    return call(x, d.or_constant(xp), d.or_constant(d.like(xp)), d.pick(None, -7), d.pick(None, 7))


calls("isin")(lambda d: call(d.array(odd=NAN), d.or_constant(d.array(d.shape(1, 2))), invert=d.flag()))
calls("bincount")(
    lambda d: call(x := d.array(d.shape(1, 1), INTEGERS, low=0), d.pick(None, d.array(x.shape, FLOATS)), d.int(4, 6))
)


def histogram(d):
    bins = d.pick(d.pick(1, 2, 4, 8), d.or_constant(rising(d, d.int(2, 5))))
    return d.array(), bins, d.pick(None, (-2, 2), (0.5, 0.5))


calls("histogram_bin_edges")(lambda d: call(*histogram(d)))
calls("histogram")(
    lambda d: call(
        *(given := histogram(d)), d.flag(), d.pick(None, d.array(given[0].shape, (*FLOATS, np.int64), low=1))
    )
)
calls("unravel_index")(
    lambda d: call(d.array(d.shape(0, 2), [np.int64], low=0, high=23), d.pick((4, 6), (2, 3, 4), 24))
)


def _mapped(function, value):
    if isinstance(value, Given):
        return function(value)
    if isinstance(value, dict):
        return {key: _mapped(function, each) for key, each in value.items()}
    return type(value)(_mapped(function, each) for each in value) if isinstance(value, list | tuple) else value


def numpy_function(name):
    """Returns the function, or None if this version of NumPy lacks it."""
    try:
        return operator.attrgetter(name)(np)
    except AttributeError:
        return None


def by_reference(fusion, *arrays):
    """Runs the maths in the reference evaluator, which is much quicker than making a kernel."""
    specs = [rs.Spec(each.shape, each.dtype) for each in arrays]
    request = TraceRequest(fusion.parameters.read(specs, {}), TARGET, rs.Schedule(), flexible=True)
    module, _ = trace_function(fusion.parameters, request)
    with mlir_context():
        module.operation.verify()
        results = evaluate(entry_function(module.operation), arrays)
    return results


def _is_right_type(got, want, arrays):
    """A fusion makes float32 of integers, where NumPy makes float64 or float16, and sums unsigned ones as int64."""
    given = {each.dtype for each in arrays}
    if want.kind == "f" and given != {want}:
        return got.kind == "f"
    return got == want or (want == np.uint64 and got == np.int64)


def check(name, seed, run=by_reference):
    """Compares one call with NumPy's. `run(fusion, *arrays)` gives the fusion's results."""
    function, drawn, arrays, types = numpy_function(name), CALLS[name](Draw(name, seed)), [], []
    _mapped(lambda given: arrays.append(given.array), drawn)

    def body(*values):
        following = iter(values)
        args, kwargs = _mapped(lambda given: next(following), drawn)
        returned = function(*args, **kwargs)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        results = [np.int64(int(each)) if name in ("shape", "ndim", "size") else each for each in results]
        types.append([np.dtype(getattr(each, "dtype", bool)) for each in results])
        return (*results, values[0])

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        *wanted, _ = body(*arrays)
    *results, _ = run(rs.fusion(body), *arrays)
    shown = f"{name}, seed {seed}: {drawn}"
    assert len(results) == len(wanted), shown
    for got, want, dtype in zip(results, map(np.asarray, wanted), types[-1]):
        assert got.shape == want.shape, shown
        assert _is_right_type(dtype, want.dtype, arrays), f"{dtype} in place of {want.dtype} for {shown}"
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, err_msg=shown)
            continue
        tolerance = 1e-11 if all(each.dtype == np.float64 for each in (*arrays, want)) else 2e-5
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * min(scale, 100), err_msg=shown)


def by_kernel(fusion, *arrays):
    """Runs on a GPU if there is one and REDSCHED_SIMULATE is not set, and otherwise on the simulator."""
    return fusion(*arrays)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    chosen = [word for word in sys.argv[3:] if word != "--kernels"] or filter(numpy_function, FUNCTIONS)
    done = failed = 0
    for name in chosen:
        for seed in range(first, first + count):
            done += 1
            try:
                check(name, seed, by_kernel if "--kernels" in sys.argv else by_reference)
            except Exception as error:
                failed += 1
                print(f"{name} {seed}: {type(error).__name__}: {' '.join(str(error).split())[:500]}", flush=True)
    print(f"{failed} of {done} calls failed")
    sys.exit(bool(failed))
