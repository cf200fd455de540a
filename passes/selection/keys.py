"""Keys: signed integers that are ordered as the values are, with NaN above all and the two zeros equal."""

from __future__ import annotations

import numpy as np
from redsched.passes.canonical.expressions import Expression

from redsched.dialect.reductions import MAX, MIN
from redsched.dtypes import finfo, int32, int64


class Keys:
    """The keys of x. If it was widened, they leave out the bits that are always 0, so `bits` may be below 32."""

    def __init__(self, x: Expression, is_reversed: bool = False) -> None:
        self._x, self._dtype, self._is_reversed = x, x.dtype, is_reversed
        self._integer, self._size = int32 if x.dtype.itemsize == 4 else int64, 8 * x.dtype.itemsize
        narrow = x.operands("arith.extf") or x.operands("arith.extsi")
        self._spare, self.bits = 0, self._size
        if narrow and x.dtype.is_float:
            self._spare = int(finfo(x.dtype).nmant - finfo(narrow[0].dtype).nmant)
            self._spare = min(self._spare, self._size // 2)  # so that NaN keeps a bit of its own
            self.bits -= self._spare
        elif narrow:
            self.bits = 8 * narrow[0].dtype.itemsize
        self._raw, self.values = self._encoded(x)

    def _encoded(self, x: Expression) -> tuple[Expression, Expression]:
        """Returns the bits of such values, and their keys."""
        raw = keys = x
        if x.dtype.is_float:
            nan = int(np.array(np.nan, x.dtype.numpy).view(self._integer.numpy))
            raw = (x + 0.0).cast("red.bitcast", self._integer).where(x.equals(x), nan) >> self._spare
            keys = self._with_negatives_flipped(raw)
        return raw, ~keys if self._is_reversed else keys

    def greatest(self, axis: int) -> Expression | None:
        """For floats, returns the greatest key along an axis; or if there is a NaN, the greatest that there could be.

        It comes from the values' own extreme, which a softmax needs anyway.
        """
        if not self._dtype.is_float:
            return None
        extreme = self._x.reduce(MIN if self._is_reversed else MAX, [axis])
        return self._encoded(extreme)[1].where(extreme.equals(extreme), 2 ** (self.bits - 1) - 1)

    @property
    def has_room(self) -> bool:
        """Whether the least and the greatest integer of the keys' type are unused, and so can mark other things."""
        return self._dtype.is_float or self.bits < self._size

    def _with_negatives_flipped(self, raw: Expression) -> Expression:
        """A float's bits give its sign and its magnitude, so those of negative ones rise as the values fall."""
        return raw.apply("arith.xori", (raw >> (self._size - 1)) & raw.like(2 ** (self.bits - 1) - 1))

    def _raw_of(self, key: Expression) -> Expression:
        key = ~key if self._is_reversed else key
        return self._with_negatives_flipped(key) if self._dtype.is_float else key

    def differences(self, key: Expression) -> Expression:
        """Returns the bits in which each key differs from this one, or a negative number if the sign is among them."""
        return self._raw.apply("arith.xori", self._raw_of(key))

    def may_lie_between(self, first: Expression, last: Expression) -> Expression:
        """Returns a test that holds at least for the keys from `first` to `last`, and costs less than a key does."""
        if not self._dtype.is_float:
            return (self.values >= first) & (self.values <= last)
        ends = self.value_of(first), self.value_of(last)
        middle = ends[0] * 0.5 + ends[1] * 0.5
        reach, other, distance = ((each - middle).apply("math.absf") for each in (*ends, self._x))
        return distance.is_not_above(reach.apply("arith.maximumf", other))

    def value_of(self, key: Expression) -> Expression:
        raw = self._raw_of(key)
        return (raw << self._spare).cast("red.bitcast", self._dtype) if self._dtype.is_float else raw
