"""Every pooling op of `linalg`, with strides and dilations, and the search for the position of a window's maximum."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from test_linalg_forms import function, generic, tensor, type_of

import redsched as rs

KINDS = ("sum", "max", "min", "max_unsigned", "min_unsigned")
POOLINGS = [(layout, kind) for layout in ("nwc", "nhwc") for kind in KINDS]
POOLINGS += [("ndhwc", kind) for kind in KINDS[:3]] + [
    (layout, kind) for layout in ("ncw", "nchw") for kind in KINDS[:2]
]
SIZES = {"n": 2, "c": 3, "d": 4, "h": 9, "w": 8}
WINDOWS = {"d": (2, 1, 1), "h": (3, 2, 2), "w": (2, 3, 1)}  # the size, the stride and the dilation


@pytest.mark.parametrize(("layout", "kind"), POOLINGS)
def test_pooling(launch, layout, kind):
    is_unsigned, rng = "unsigned" in kind, np.random.default_rng(0)
    x = rng.integers(-99, 99, [SIZES[axis] for axis in layout]).astype(np.int8 if is_unsigned else np.float32)
    windows, spatial = x.view(np.uint8) if is_unsigned else x, [axis for axis in layout if axis in WINDOWS]
    for axis in spatial:
        (size, stride, dilation), at = WINDOWS[axis], layout.index(axis)
        windows = sliding_window_view(windows, (size - 1) * dilation + 1, at)[..., ::dilation]
        windows = windows[(*[slice(None)] * at, slice(None, None, stride))]
    ufunc = {"sum": np.add, "max": np.maximum, "min": np.minimum}[kind[:3]]
    totals = ufunc.reduce(windows, tuple(range(x.ndim, windows.ndim)))
    start = rng.integers(0, 99, totals.shape).astype(np.int32 if is_unsigned else np.float32)
    sizes, strides, dilations = (list(each) for each in zip(*map(WINDOWS.get, spatial)))
    window, vector = tensor(sizes, "f32"), f"vector<{len(sizes)}xi64>"
    rows, results = (type_of(each).replace("<2x", "<?x") for each in (x, start))
    steps = f"strides = dense<{strides}> : {vector}, dilations = dense<{dilations}> : {vector}"
    text = f"""%window = tensor.empty() : {window}
      %y = linalg.pooling_{layout}_{kind} {{{steps}}}
        ins(%x, %window : {rows}, {window}) outs(%start : {results}) -> {results}"""
    kernel = rs.compile(function({"x": rows, "start": results}, text, y=results), "sm_90a")
    np.testing.assert_array_equal(launch(kernel, x, start), ufunc(totals, start), strict=True)
    assert len(kernel.plan.steps) == 1


@pytest.mark.parametrize("choice", ["%same, %new, %acc_", "%differs, %acc_, %new"])
def test_a_body_that_keeps_the_first_thing_that_it_finds(launch, choice):
    x, start = (
        np.int32([[[3, -1], [8, 6]], [[1, 3], [5, 7]], [[2, 4], [6, 8]], [[-1, 1], [1, 4]]]),
        np.int32([-1, -1, 9, -1]),
    )
    body = f"""%nothing = arith.constant -1 : i32
      %odd = arith.trunci %x_ : i32 to i1
      %new = arith.select %odd, %acc_, %x_ : i32
      %same = arith.cmpi eq, %acc_, %nothing : i32
      %differs = arith.cmpi ne, %nothing, %acc_ : i32
      %r = arith.select {choice} : i32
      linalg.yield %r : i32"""
    nest = generic("iJK", [("x", type_of(x), "i, J, K")], [("acc", type_of(start), "i")], body)
    kernel = rs.compile(function({"x": type_of(x), "acc": type_of(start)}, f"%y = {nest}", y=type_of(start)), "sm_90a")
    assert launch(kernel, x, start).tolist() == [8, -1, 9, 4]  # the first even element
