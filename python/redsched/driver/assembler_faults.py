"""Keeping PTX clear of forms that NVIDIA's assembler compiles wrongly: ptxas 13.0, and the driver's own.

LLVM makes both out of index arithmetic, whatever it is given, so the remedy has to come after LLVM.

- A `mul.hi` and a 64-bit subtraction from its result become one instruction, which loses the carry when 0 is
  subtracted. So `row // 315 - column` is off by 2^32 in column 0.
- A sum of pairs of 16-bit integers loses a constant operand, if only one half of the result is used.
"""

from __future__ import annotations

import re

_HIGH_PRODUCT = re.compile(r"^\tmul\.hi\.([su]32)\s+(%r\d+),.*\n", re.MULTILINE)
_WIDENED = re.compile(r"cvt\.[su]64\.[su]32\s+(%rd\d+), (%r\d+);")
_SUM_OR_COPY = re.compile(r"(?:add\.s64|sub\.s64|mov\.b64)\s+%rd\d+,(.*);")
_LARGEST = {"u32": 2**32 - 2, "s32": 2**30}  # high halves
_PACKED_SUM = re.compile(r"\b(add|sub)\.[su]16x2\s+(\S+), (\S+), (\S+);")
_BY_HALVES = (
    r"{ .reg .b16 a<2>, b<2>; mov.b32 {a0, a1}, \3; mov.b32 {b0, b1}, \4; "
    r"\1.s16 a0, a0, b0; \1.s16 a1, a1, b1; mov.b32 \2, {a0, a1}; }"
)


def without_faulty_forms(ptx: str) -> str:
    """Returns PTX that computes the same."""
    return _PACKED_SUM.sub(_BY_HALVES, "".join(map(_with_products_apart, re.split(r"(?=\.entry )", ptx))))


def _with_products_apart(ptx: str) -> str:
    """Puts a minimum that changes nothing between each high product of a kernel and the 64-bit sums that take it."""
    summed = set(re.findall(r"%rd\d+", " ".join(_SUM_OR_COPY.findall(ptx))))
    exposed = {narrow for wide, narrow in _WIDENED.findall(ptx) if wide in summed}

    def guarded(product: re.Match[str]) -> str:
        line, kind, register = product.group(0, 1, 2)
        return f"{line}\tmin.{kind} \t{register}, {register}, {_LARGEST[kind]};\n" if register in exposed else line

    return _HIGH_PRODUCT.sub(guarded, ptx)
