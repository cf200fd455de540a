"""The forms that ptxas compiles wrongly are never given to it. The gradients of two generated windows have them."""

import re

import pytest
from test_windows import check, generated

import redsched as rs

HIGH_PRODUCT, PACKED_SUM = 143, 140  # their seeds


def ptx_of(seed):
    body, x, taps = generated(seed)
    return rs.vjp(rs.fusion(body)).compile(body(x, taps), x, taps, target="sm_90a").ptx


def test_a_high_product_is_kept_apart_from_a_wide_subtraction():
    found = []
    for kernel in ptx_of(HIGH_PRODUCT).split(".entry "):
        minuends = re.findall(r"sub\.s64\s+%rd\d+, (%rd\d+),", kernel)
        sources = [narrow for wide, narrow in re.findall(r"cvt\.u64\.u32\s+(\S+), (\S+);", kernel) if wide in minuends]
        found += [after for each in sources for after in re.findall(rf"mul\.hi\.u32\s+{each},.*\s+(\S+)", kernel)]
    assert set(found) == {"min.u32"}


def test_pairs_of_short_integers_are_added_by_halves():
    ptx = ptx_of(PACKED_SUM)
    assert "add.s16 a1, a1, b1" in ptx and "add.s16x2" not in ptx


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [HIGH_PRODUCT, PACKED_SUM])
def test_they_are_right_on_a_gpu(seed):
    check(lambda fusion, *arrays: fusion.compile(*arrays, target="sm_90a")(*arrays), seed)
