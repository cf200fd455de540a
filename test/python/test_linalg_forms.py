"""The forms that front ends emit: choices with indices, computed indices, constants, shapes, and the rest of `math`."""

import math

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, bf16, f64, normal

import redsched as rs
from redsched.dtypes import as_dtype


def tensor(shape, element):
    return "tensor<" + "".join(f"{'?' if size is None else size}x" for size in shape) + f"{element}>"


def type_of(array):
    return tensor(array.shape, as_dtype(array.dtype).mlir)


def function(arguments, body, **results):
    signature = ", ".join(f"%{name}: {kind}" for name, kind in arguments.items())
    names, kinds = ", ".join(f"%{name}" for name in results), ", ".join(results.values())
    return f"func.func @f({signature}) -> ({kinds}) {{\n{body}\nreturn {names} : {kinds}\n}}"


def generic(loops, inputs, outputs, body):
    """Each operand is (name, type, indices). In the body, its element is %name_. A loop in capitals is reduced."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each[2]})>" for each in inputs + outputs)
    kinds = ", ".join('"reduction"' if loop.isupper() else '"parallel"' for loop in loops)
    lists = [
        f"{word}({', '.join('%' + each[0] for each in group)} : {', '.join(each[1] for each in group)})"
        for word, group in (("ins", inputs), ("outs", outputs))
        if group
    ]
    elements = ", ".join(f"%{name}_: {kind[7:-1].split('x')[-1]}" for name, kind, _ in inputs + outputs)
    head = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} {' '.join(lists)}"
    return f"{head} {{\n^bb0({elements}):\n{body}\n}} -> ({', '.join(each[1] for each in outputs)})"


@pytest.fixture
def check(launch):
    """Compiles the text, compares its results with `wanted`, and returns the kernel."""

    def check(text, arguments, *wanted):
        kernel = rs.compile(text, "sm_90a")
        for results in (launch(kernel, *arguments), kernel.reference(*arguments)):
            for got, want in zip(results if isinstance(results, tuple) else [results], wanted, strict=True):
                assert got.shape == np.shape(want)
                assert_close(got, want) if as_dtype(got.dtype).is_float else np.testing.assert_array_equal(got, want)
        return kernel

    return check


# Each makes %v and %i of the element %x_ at %at, and of the best so far, %best_ at %where_.
CHOICES = {
    "maximum and a test": (
        "%v = arith.maximumf %x_, %best_ : f32\n%c = arith.cmpf ogt, %x_, %best_ : f32\n"
        "%i = arith.select %c, %at, %where_ : i64",
        np.argmax,
    ),
    "the least index of a tie": (
        "%c = arith.cmpf ole, %best_, %x_ : f32\n%v = arith.select %c, %best_, %x_ : f32\n"
        "%tie = arith.cmpf oeq, %best_, %x_ : f32\n%low = arith.minsi %where_, %at : i64\n"
        "%kept = arith.select %c, %where_, %at : i64\n%i = arith.select %tie, %low, %kept : i64",
        np.argmin,
    ),
    "a test for NaN": (
        "%more = arith.cmpf ogt, %x_, %best_ : f32\n%nan = arith.cmpf une, %x_, %x_ : f32\n"
        "%c = arith.ori %more, %nan : i1\n%v = arith.select %c, %x_, %best_ : f32\n"
        "%i = arith.select %c, %at, %where_ : i64",
        np.argmax,
    ),
    "NaN passed over": (
        "%c = arith.cmpf olt, %x_, %best_ : f32\n%v = arith.select %c, %x_, %best_ : f32\n"
        "%i = arith.select %c, %at, %where_ : i64",
        np.nanargmin,
    ),
    "the last of a tie": (
        "%c = arith.cmpf oge, %x_, %best_ : f32\n%v = arith.select %c, %x_, %best_ : f32\n"
        "%i = arith.select %c, %at, %where_ : i64",
        lambda x, axis: x.shape[axis] - 1 - np.nanargmax(x[:, ::-1], axis),
    ),
}


def choosing(name, index, start, first_index):
    matrix, values, places = tensor((4, 70), "f32"), tensor((4,), "f32"), tensor((4,), "i64")
    body = f"%j = linalg.index 1 : index\n%own = arith.index_cast %j : index to i64\n%at = {index} : i64\n"
    body += f"{CHOICES[name][0]}\nlinalg.yield %v, %i : f32, i64"
    inputs = [("x", matrix, "i, J"), ("labels", tensor((70,), "i64"), "J")]
    reduction = generic("iJ", inputs, [("best", values, "i"), ("where", places, "i")], body)
    bits = hex(np.float32(start).view(np.uint32))
    text = f"""%zero = arith.constant 0 : i64
      %best = arith.constant dense<{bits}> : {values}
      %where = arith.constant dense<{first_index}> : {places}
      %value, %index = {reduction}"""
    return function({name: kind for name, kind, _ in inputs}, text, value=values, index=places)


@pytest.mark.parametrize("name", CHOICES)
def test_an_extreme_with_its_index(check, name):
    x, labels = np.round(normal((4, 70))), np.arange(70) * 3 + 1
    x[1, 9] = np.nan
    sign, places = -1 if "min" in CHOICES[name][1].__name__ else 1, CHOICES[name][1](x, 1)
    best = x[range(4), places]
    kernel = check(choosing(name, "arith.addi %own, %zero", -sign * np.inf, 0), [x, labels], best, places)
    assert len(kernel.plan.steps) == 1 and ('"arg' in kernel.ir("red-simplify")) == ("last" not in name)
    x[1, 9], x[2] = 0, -9 * sign
    places = CHOICES[name][1](x, 1)
    best, indices = x[range(4), places], labels[places]
    best[2], indices[2] = -5 * sign, -1  # no element beats the first value
    check(choosing(name, "arith.addi %labels_, %zero", -5 * sign, -1), [x, labels], best, indices)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.bool_])
@pytest.mark.parametrize(("name", "extreme"), [("maxui", np.max), ("minui", np.min)])
def test_unsigned_extremes(check, dtype, name, extreme):
    rows = np.array([[3, -2, 5, 1], [0, 0, 0, 0], [-4, -6, -1, -2], [2, 3, 4, -9]]).astype(dtype)
    x, start = rows[:, :3].copy(), rows[:, 3].copy()
    text = f"%y = linalg.reduce {{ arith.{name} }} ins(%x : {type_of(x)}) outs(%s : {type_of(start)}) dimensions = [1]"
    wanted = extreme(rows.view(f"u{rows.itemsize}"), 1).view(dtype)
    check(function({"x": type_of(x), "s": type_of(start)}, text, y=type_of(start)), [x, start], wanted)


def test_as_a_signed_number_true_is_the_least(check):
    x, start = np.array([[False, True], [False, False]]), np.zeros(2, bool)
    text = f"%y = linalg.reduce {{ arith.minsi }} ins(%x : {type_of(x)}) outs(%s : tensor<2xi1>) dimensions = [1]"
    check(function({"x": type_of(x), "s": "tensor<2xi1>"}, text, y="tensor<2xi1>"), [x, start], [True, False])


def test_independent_totals_in_one_op(check):
    x, vector = normal((5, 300)), tensor((5,), "f32")
    body = """%sum = arith.addf %x_, %a_ : f32
      %square = arith.mulf %x_, %x_ : f32
      %squares = arith.addf %b_, %square : f32
      linalg.yield %sum, %squares : f32, f32"""
    text = f"%a = arith.constant dense<0.0> : {vector}\n%b = arith.constant dense<2.0> : {vector}\n%s, %q = "
    text += generic("iJ", [("x", type_of(x), "i, J")], [("a", vector, "i"), ("b", vector, "i")], body)
    check(function({"x": type_of(x)}, text, s=vector, q=vector), [x], f64(x).sum(1), (f64(x) ** 2).sum(1) + 2)


@pytest.mark.parametrize(
    ("indices", "shape", "is_gather"),
    [
        ("c, a, b", (6, 8, 4), False),
        ("2, b + 1, a", (8, 5, 2), False),
        ("a, b * 2 + c, 7", (4, 3, 2), False),
        ("a, b + c, 0", (4, 4, 3), True),
        ("a, a + 1, 7 - c", (4, 2, 8), True),
        ("a floordiv 2, a mod 3 + b, c * 3", (8, 2, 3), True),
    ],
)
def test_indexing_maps(check, indices, shape, is_gather):
    x, result = normal((4, 6, 8)), tensor(shape, "f32")
    text = f"%e = tensor.empty() : {result}\n%y = "
    text += generic("abc", [("x", type_of(x), indices)], [("e", result, "a, b, c")], "linalg.yield %x_ : f32")
    places = eval(indices.replace("floordiv", "//").replace("mod", "%"), dict(zip("abc", np.indices(shape))))
    kernel = check(function({"x": type_of(x)}, text, y=result), [x], x[places])
    assert ("red.gather" in kernel.ir("red-simplify")) == is_gather


def test_labels_pick_from_a_softmax_in_its_kernel_and_a_failed_assertion_gives_nan(check):
    matrix, labels, vector = tensor((None, 40), "f32"), tensor((None,), "i64"), tensor((None,), "f32")
    body = f"""%row = linalg.index 0 : index
      %column = arith.index_cast %t_ : i64 to index
      %is_class = arith.cmpi sge, %column, %c0 : index
      cf.assert %is_class, "a label is negative"
      %picked = tensor.extract %p[%row, %column] : {matrix}
      linalg.yield %picked : f32"""
    text = f"""%c0 = arith.constant 0 : index
      %n = tensor.dim %t, %c0 : {labels}
      %p = linalg.softmax dimension(1) ins(%x : {matrix}) outs(%x : {matrix}) -> {matrix}
      %e = tensor.empty(%n) : {vector}
      %y = {generic("i", [("t", labels, "i")], [("e", vector, "i")], body)}"""
    x, t = normal((4, 40)), np.array([3, -1, 39, 40])
    p = np.exp(f64(x)) / np.exp(f64(x)).sum(1, keepdims=True)
    kernel = check(function({"x": matrix, "t": labels}, text, y=vector), [x, t], [p[0, 3], np.nan, p[2, 39], np.nan])
    assert len(kernel.plan.steps) == 1
    with pytest.raises(rs.ArgumentError, match=r"compiled for arg1 of int64\[s0\], s0 = 4, but got int64\[3\]"):
        kernel.simulate(x, t[:3])


def resource(name, array):
    return f'\n{{-# dialect_resources: {{ builtin: {{ {name}: "0x10000000{array.tobytes().hex()}" }} }} #-}}'


def test_tables_of_indices_that_spell_a_reshape_leave_no_gather(check):
    x, tables = normal((3, 2, 4)), np.indices((3, 8))
    kind, result = tensor((3, 8), "i64"), tensor((3, 8), "f32")
    body = "".join(f"%{name}i = arith.index_cast %{name}_ : i64 to index\n" for name in "abc")
    body += f"%v = tensor.extract %x[%ai, %bi, %ci] : {type_of(x)}\nlinalg.yield %v : f32"
    values = tables[0].tolist(), (tables[1] // 4).tolist()
    text = f"""%a = arith.constant dense<{values[0]}> : {kind}
      %b = arith.constant dense<{values[1]}> : {kind}
      %c = arith.constant dense_resource<rests> : {kind}
      %e = tensor.empty() : {result}
      %y = {generic("ij", [(name, kind, "i, j") for name in "abc"], [("e", result, "i, j")], body)}"""
    kernel = check(function({"x": type_of(x)}, text, y=result) + resource("rests", tables[1] % 4), [x], x.reshape(3, 8))
    assert "red.gather" not in kernel.ir("red-simplify") and "red.table" not in kernel.ir("red-simplify")


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("form", ["resource", "hexadecimal", "numbers"])
@pytest.mark.parametrize(
    ("dtype", "width", "schedule"), [(np.float32, 4099, "cluster=2"), (ml_dtypes.bfloat16, 24, None)]
)
def test_weights_that_are_constants_travel_in_the_ptx(launch, form, dtype, width, schedule):
    x, w = normal((3, width)).astype(dtype), normal(width, seed=1).astype(dtype)
    written = {"resource": "dense_resource<weights>", "hexadecimal": f'dense<"0x{w.tobytes().hex()}">'}
    numbers = "dense<[" + ", ".join(f"{each:.9e}" for each in f64(w)) + "]>"
    text = f"""%w = arith.constant {written.get(form, numbers)} : {type_of(w)}
      %rows = linalg.broadcast ins(%w : {type_of(w)}) outs(%x : {type_of(x)}) dimensions = [0]
      %p = linalg.softmax dimension(1) ins(%x : {type_of(x)}) outs(%x : {type_of(x)}) -> {type_of(x)}
      %y = arith.maximumf %p, %rows : {type_of(x)}"""
    p = (np.exp(f64(x)) / np.exp(f64(x)).sum(1, keepdims=True)).astype(dtype)
    text = function({"x": type_of(x)}, text, y=type_of(x)) + resource("weights", w) * (form == "resource")
    kernel = rs.compile(text, "sm_90a", schedule)
    assert_close(launch(kernel, x), f64(np.maximum(p, w)))
    assert rs.compile(kernel.ir("red-lower-to-gpu")).ptx == kernel.ptx and len(kernel.plan.arguments) == 1


def test_an_elided_constant_is_refused():
    text = function({}, "%y = arith.constant dense_resource<__elided__> : tensor<2xf32>", y="tensor<2xf32>")
    with pytest.raises(
        rs.CompileError, match=r"<input>:2:.* the 2 elements of tensor<2xf32>; print the module without"
    ):
        rs.compile(text, "sm_90a")


def test_a_table_of_booleans(check):
    x, mask = normal(11), normal(11, seed=1) > 0
    for constant in (f"dense<{str(mask.tolist()).lower()}>", "dense_resource<mask>"):
        text = f"%m = arith.constant {constant} : tensor<11xi1>\n%n = arith.negf %x : {type_of(x)}\n"
        text += f"%y = arith.select %m, %x, %n : tensor<11xi1>, {type_of(x)}"
        check(function({"x": type_of(x)}, text, y=type_of(x)) + resource("mask", mask), [x], np.where(mask, x, -x))


def assigned(x, where, value):
    x = x.copy()
    x[where] = value
    return x


X, SMALL = tensor((4, 10), "f32"), tensor((2, 3), "f32")
MOVES = {
    f"tensor.extract_slice %x[1, 2] [2, 3] [2, 3] : {X} to {SMALL}": lambda x, s: x[1::2, 2::3],
    f"tensor.extract_slice %x[3, 4] [1, 5] [1, 1] : {X} to tensor<5xf32>": lambda x, s: x[3, 4:9],
    f"tensor.extract_slice %x[0, %k] [2, 3] [1, 1] : {X} to {SMALL}": lambda x, s: x[:2, 5:8],
    f"tensor.insert_slice %s into %x[2, 4] [2, 3] [1, 1] : {SMALL} into {X}": lambda x, s: assigned(
        x, np.s_[2:, 4:7], s
    ),
    f"tensor.insert_slice %s into %x[0, %k] [2, 3] [3, 2] : {SMALL} into {X}": lambda x, s: assigned(
        x, np.s_[::3, 5::2], s
    ),
    f"tensor.concat dim(1) %s, %s, %s : ({SMALL}, {SMALL}, {SMALL}) -> tensor<2x9xf32>": lambda x, s: np.tile(s, 3),
    "tensor.pad %s low[1, 2] high[1, 5] {\n^bb0(%i: index, %j: index):\ntensor.yield %first : f32\n}"
    f" : {SMALL} to {X}": lambda x, s: np.pad(s, [(1, 1), (2, 5)], constant_values=x[0, 5]),
    "tensor.generate {\n^bb0(%i: index, %j: index):\n"
    f"%v = tensor.extract %x[%j, %i] : {X}\ntensor.yield %v : f32\n}} : {SMALL}": lambda x, s: x.T[:2, :3],
    "tensor.from_elements %first, %first : tensor<2x1xf32>": lambda x, s: np.full((2, 1), x[0, 5]),
}


@pytest.mark.parametrize("op", MOVES, ids=range(len(MOVES)))
def test_ops_that_move_elements(check, op):
    x, s = normal((4, 10)), normal((2, 3), seed=1)
    text = f"%c0 = arith.constant 0 : index\n%first = tensor.extract %x[%c0, %k] : {X}\n%y = {op}"
    wanted = MOVES[op](x, s)
    check(function({"x": X, "s": SMALL, "k": "index"}, text, y=type_of(wanted)), [x, s, 5], wanted)


def test_a_failed_assertion_beside_an_integer_result_is_an_error(check):
    vector = tensor((5,), "i32")
    body = """%is_positive = arith.cmpi sgt, %x_, %c0 : i32
      cf.assert %is_positive, "not positive"
      %twice = arith.addi %x_, %x_ : i32
      linalg.yield %twice : i32"""
    text = f"%c0 = arith.constant 0 : i32\n%y = {generic('i', [('x', vector, 'i')], [('x', vector, 'i')], body)}"
    text = text.replace("%x_: i32, %x_: i32", "%x_: i32, %old: i32")
    x = np.arange(1, 6, dtype=np.int32)
    kernel = check(function({"x": vector}, text, y=vector), [x], 2 * x)
    for evaluate in (kernel.simulate, kernel.reference):  # on a GPU it would end the process's use of the card
        with pytest.raises(rs.Error, match="out of range"):
            evaluate(x - 1)


def test_a_cast_to_e5m2_keeps_infinity(launch):
    wide, narrow = tensor((3,), "f32"), tensor((3,), "f8E5M2")
    body = "%cast = arith.truncf %x_ : f32 to f8E5M2\nlinalg.yield %cast : f8E5M2"
    text = f"%e = tensor.empty() : {narrow}\n%y = {generic('i', [('x', wide, 'i')], [('e', narrow, 'i')], body)}"
    kernel = rs.compile(function({"x": wide}, text, y=narrow), "sm_90a")
    assert f64(launch(kernel, np.float32([np.inf, -np.inf, 3]))).tolist() == [np.inf, -np.inf, 3]


def test_run_time_shapes_with_their_assertions(check):
    flat, rows = tensor((None,), "f32"), tensor((None, None), "f32")
    text = f"""%c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %n = tensor.dim %x, %c0 : {flat}
      %is_short = arith.cmpi ule, %n, %limit : index
      cf.assert %is_short, "too long"
      %is_unknown = arith.cmpi slt, %n, %c0 : index
      %total = arith.select %is_unknown, %c4, %n : index
      %count = affine.apply affine_map<()[n] -> (n floordiv 4)>()[%total]
      %shape = tensor.from_elements %count, %c4 : tensor<2xindex>
      %y = tensor.reshape %x(%shape) : ({flat}, tensor<2xindex>) -> {rows}"""
    text = function({"x": flat}, "%limit = arith.constant 20 : index\n" + text, y=rows)
    x = normal(24)
    kernel = check(text, [x[:12]], x[:12].reshape(3, 4))
    for refused in (x, x[:10]):
        with pytest.raises(rs.ArgumentError, match="was compiled for"):
            kernel.simulate(refused)


def test_axes_that_are_reduced_one_after_another_take_one_kernel(check):
    x = normal((3, 40, 50))
    text = f"""%a = arith.constant dense<0.0> : tensor<3x40xf32>
      %b = arith.constant dense<0.0> : tensor<3x1xf32>
      %inner = linalg.reduce {{ arith.addf }} ins(%x : {type_of(x)}) outs(%a : tensor<3x40xf32>) dimensions = [2]
      %kept = tensor.expand_shape %inner [[0], [1, 2]] output_shape [3, 40, 1]
          : tensor<3x40xf32> into tensor<3x40x1xf32>
      %y = linalg.reduce {{ arith.addf }} ins(%kept : tensor<3x40x1xf32>) outs(%b : tensor<3x1xf32>) dimensions = [1]"""
    kernel = check(function({"x": type_of(x)}, text, y="tensor<3x1xf32>"), [x], f64(x).sum((1, 2))[:, None])
    assert len(kernel.plan.steps) == 1


def test_torch_mlirs_own_scan(check):
    x = bf16(np.round(normal((3, 20))))
    text = f"""%y, %last = tm_tensor.scan dimension(1) inclusive(true) ins(%x : {type_of(x)}) outs(%x, %x : {type_of(x)}, tensor<3xbf16>) {{
      ^bb0(%a: bf16, %b: bf16):
        %c = arith.addf %a, %b : bf16
        tm_tensor.yield %c : bf16
      }} -> {type_of(x)}, tensor<3xbf16>"""  # noqa: E501
    check(function({"x": type_of(x)}, text, y=type_of(x), last="tensor<3xbf16>"), [x], f64(x).cumsum(1), f64(x).sum(1))


FLOATS = np.array([-np.inf, -2.5, -1, -0.5, -0.0, 1e-40, 0.3, 0.5, 1, 1.5, 7, np.inf, np.nan], np.float32)
INTS = np.array([-7, -2, -1, 1, 1, 2, 3, 4, 5, 6, 9, -3, 12], np.int32)
UNSIGNED = INTS.view(np.uint32).astype(np.int64)
NUMPY_NAMES = {"tan": "tan", "asin": "arcsin", "acos": "arccos", "atan": "arctan", "sinh": "sinh", "cosh": "cosh"}
NUMPY_NAMES |= {"asinh": "arcsinh", "acosh": "arccosh", "atanh": "arctanh", "log10": "log10", "cbrt": "cbrt"}
NUMPY_NAMES |= {name: name for name in ("trunc", "isnan", "isinf", "isfinite")}
OPS = {
    **{f"math.{name} %f : F": lambda f, each=each: getattr(np, each)(f) for name, each in NUMPY_NAMES.items()},
    "math.erfc %f : F": np.vectorize(math.erfc),
    "math.round %f : F": lambda f: np.copysign(np.floor(abs(f) + 0.5), f),
    "math.atan2 %f, %half : F": lambda f: np.arctan2(f, 0.5),
    "math.powf %f, %half : F": lambda f: np.array([np.nan if -np.inf < each < 0 else abs(each) ** 0.5 for each in f]),
    "math.isnormal %f : F": lambda f: np.isfinite(f) & (abs(f) > 1e-38),
    "math.clampf %f to [%half, %half] : F": lambda f: np.clip(f, 0.5, 0.5),
    "math.fpowi %f, %three : F, I": lambda f: f**3,
    "math.fpowi %f, %i : F, I": lambda f: f**INTS,
    "math.ipowi %i, %i : I": lambda f: np.where(INTS < 0, INTS * (INTS == -1), INTS ** abs(INTS)),
    "math.ctpop %i : I": lambda f: np.int32([each.bit_count() for each in UNSIGNED.tolist()]),
    "math.ctlz %i : I": lambda f: np.int32([32 - each.bit_length() for each in UNSIGNED.tolist()]),
    "math.cttz %i : I": lambda f: np.int32([(each & -each).bit_length() - 1 for each in UNSIGNED.tolist()]),
    "arith.floordivsi %i, %three : I": lambda f: INTS // 3,
    "arith.floordivsi %three, %i : I": lambda f: 3 // INTS,
    "arith.ceildivsi %i, %three : I": lambda f: -(-INTS // 3),
    "arith.ceildivui %i, %three : I": lambda f: (-(-UNSIGNED // 3)).astype(np.int32),
    "arith.maxui %i, %three : I": lambda f: np.maximum(UNSIGNED, 3).astype(np.int32),
    "arith.fptoui %large : F to I": lambda f: np.full(13, 3 * 2**30).astype(np.int32),
    "arith.bitcast %f : F to I": lambda f: FLOATS.view(np.int32),
}


@pytest.mark.parametrize("op", OPS)
def test_the_rest_of_math_and_arith(launch, op):
    with np.errstate(all="ignore"):
        wanted = OPS[op](f64(FLOATS))
        wanted = wanted.astype(np.float32) if wanted.dtype == np.float64 else wanted
    text = "%half = arith.constant dense<0.5> : F\n%large = arith.constant dense<3221225472.0> : F\n"
    text += f"%three = arith.constant dense<3> : I\n%y = {op}"
    text = text.replace("F", type_of(FLOATS)).replace("I", type_of(INTS))
    text = "%unused = tensor.empty() : tensor<1xf32>\n" + text
    kernel = rs.compile(function({"f": type_of(FLOATS), "i": type_of(INTS)}, text, y=type_of(wanted)), "sm_90a")
    got = launch(kernel, FLOATS, INTS)
    np.testing.assert_allclose(got, wanted, rtol=1e-6 * (wanted.dtype == np.float32), atol=1e-44)


def folded(element, body):
    """Returns a function that reduces the rows of %x into %acc, with the mask %m."""
    rows, masks, totals = tensor((3, 20), element), tensor((3, 20), "i1"), tensor((3,), element)
    nest = generic(
        "iK", [("x", rows, "i, K"), ("m", masks, "i, K")], [("acc", totals, "i")], f"{body}\nlinalg.yield %r : T"
    )
    return function({"x": rows, "m": masks, "acc": totals}, f"%y = {nest}".replace(": T", f": {element}"), y=totals)


FOLDS = {
    "acc - x": ("f32", "%r = arith.subf %acc_, %x_ : T", lambda x, m, acc: acc - x.sum(1)),
    "acc - x of integers": ("i32", "%r = arith.subi %acc_, %x_ : T", lambda x, m, acc: acc - x.sum(1)),
    "fma": ("f32", "%r = math.fma %x_, %x_, %acc_ : T", lambda x, m, acc: acc + (x * x).sum(1)),
    "two terms": (
        "f32",
        "%a = arith.addf %x_, %acc_ : T\n%r = math.fma %x_, %x_, %a : T",
        lambda x, m, acc: acc + (x * x + x).sum(1),
    ),
    "a masked add": (
        "f32",
        "%nan = arith.constant 0x7FC00000 : T\n%t = arith.select %m_, %x_, %nan : T\n"
        "%a = arith.addf %acc_, %t : T\n%r = arith.select %m_, %a, %acc_ : T",
        lambda x, m, acc: acc + x.sum(1, where=m),
    ),
    "a masked product": (
        "f32",
        "%a = arith.mulf %acc_, %x_ : T\n%r = arith.select %m_, %acc_, %a : T",
        lambda x, m, acc: acc * x.prod(1, where=~m),
    ),
    "an add in a branch": (
        "f32",
        "%a = arith.addf %acc_, %x_ : T\n%r = scf.if %m_ -> f32 {\n%s = arith.mulf %x_, %x_ : T\n"
        "%b = arith.subf %a, %s : T\nscf.yield %b : T\n} else {\nscf.yield %acc_ : T\n}",
        lambda x, m, acc: acc + (x - x * x).sum(1, where=m),
    ),
}


@pytest.mark.parametrize("name", FOLDS)
def test_bodies_that_combine_the_accumulator_with_a_term(check, name):
    element, body, meaning = FOLDS[name]
    x, acc = (
        np.rint(normal(shape, scale=4)) / 2 + 0.25 if element == "f32" else normal(shape, np.int32, scale=9)
        for shape in ((3, 20), 3)
    )
    mask = normal((3, 20), seed=1) > 0
    check(folded(element, body), [x, mask, acc], meaning(f64(x), mask, f64(acc)))


@pytest.mark.parametrize(
    "body",
    [
        "%r = arith.subf %x_, %acc_ : T",
        "%r = math.fma %acc_, %x_, %x_ : T",
        "%a = arith.addf %acc_, %x_ : T\n%r = arith.addf %a, %acc_ : T",
        "%a = arith.addf %acc_, %x_ : T\n%r = arith.mulf %a, %x_ : T",
        "%a = arith.addf %acc_, %x_ : T\n%r = arith.select %m_, %a, %x_ : T",
        "%a = arith.addf %acc_, %x_ : T\n%c = arith.cmpf olt, %acc_, %x_ : T\n%r = arith.select %c, %a, %acc_ : T",
    ],
)
def test_bodies_that_depend_on_the_order_are_refused(body):
    with pytest.raises(rs.CompileError, match="a reduction must combine its accumulator"):
        rs.compile(folded("f32", body), "sm_90a")


@pytest.mark.parametrize("dtype", [np.uint16, np.uint64])
def test_unsigned_arguments_as_stablehlo_passes_them(check, dtype):
    x = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (3, 20), dtype)
    bits = f"i{8 * x.itemsize}"
    rows, totals, unsigned = tensor(x.shape, bits), tensor((3,), bits), tensor((3,), f"u{bits}")
    body = f"%r = arith.maxui %acc_, %s_ : {bits}\nlinalg.yield %r : {bits}"
    text = f"""%s = builtin.unrealized_conversion_cast %x : {type_of(x)} to {rows}
      %acc = arith.constant dense<0> : {totals}
      %t = {generic("iK", [("s", rows, "i, K")], [("acc", totals, "i")], body)}
      %y = builtin.unrealized_conversion_cast %t : {totals} to {unsigned}"""
    check(function({"x": type_of(x)}, text, y=unsigned), [x], x.max(1))
