"""Segments and the plan of shared memory stand in the IR, and later passes follow what stands there."""

import re

import pytest
from helpers import assert_close, f64, normal, softmax

import redsched as rs

X = normal((4, 8192))
TWO_RESULTS = rs.fusion(lambda x: (x.max(-1), x.sum(-1) - x.sum()))


def with_segments(segments):
    text = TWO_RESULTS.compile(X, target="sm_90a").ir("red-segment")
    return re.sub(r"red.segments = \[.*?\]", f"red.segments = {segments}", text)


def segments_of(text):
    return re.findall(r"array<i64: (.*?)>", re.search(r"red.segments = \[(.*?)\]", text)[1])


def test_edited_segments_are_the_kernels():
    parts = segments_of(TWO_RESULTS.compile(X, target="sm_90a").ir("red-segment"))
    singles = [index for part in parts for index in part.split(", ")]
    assert len(singles) > len(parts)
    kernel = rs.compile(with_segments("[" + ", ".join(f"array<i64: {each}>" for each in singles) + "]"))
    assert len(kernel.launches) == len(singles)
    assert_close(kernel.simulate(X)[1], f64(X).sum(-1) - f64(X).sum(), slack=8)


def test_segments_in_an_order_that_cannot_run_are_refused():
    parts = segments_of(TWO_RESULTS.compile(X, target="sm_90a").ir("red-segment"))
    with pytest.raises(rs.CompileError, match="which no earlier kernel stores"):
        rs.compile(with_segments("[" + ", ".join(f"array<i64: {each}>" for each in parts[::-1]) + "]"))
    with pytest.raises(rs.CompileError, match="is written as"):
        rs.compile(with_segments('"all"'))


def planned(offset):
    kernel = rs.ops.softmax.compile(X, target="sm_90a", schedule="cluster=2,memory=shared")
    text = kernel.ir("red-plan-memory", pretty=True)
    return re.sub(r'(for = "stages of x" offset = )0', rf"\g<1>{offset}", text)


def test_an_edited_offset_moves_the_memory():
    kernel = rs.compile(planned(32768))
    assert kernel.launches[0].shared_bytes == 32768 + 16384
    assert_close(kernel.simulate(X), softmax(X))


@pytest.mark.parametrize(("offset", "cause"), [(128, "inside 'stages of x'"), (32800, "must be a multiple of 128")])
def test_a_plan_that_overlaps_or_misaligns_is_refused(offset, cause):
    with pytest.raises(rs.CompileError, match=cause):
        rs.compile(planned(offset))


def test_a_plan_for_other_loops_is_made_again():
    kernel = rs.compile(planned(32768).replace("parts = 2", "parts = 4"))
    assert kernel.launches[0].shared_bytes < 16384
    assert_close(kernel.simulate(X), softmax(X))


def test_lowering_declares_that_it_needs_validation():
    assert "red-validate-clusters,red-lower-to-gpu" in rs.PassManager.parse("red-lower-to-gpu").completed()


def test_line_info_names_the_users_file(monkeypatch):
    monkeypatch.setenv("REDSCHED_LINE_INFO", "1")
    assert __file__ in rs.fusion(lambda x: x.sum(-1)).compile(X, target="sm_90a").ptx
