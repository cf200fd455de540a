"""The custom form of `red` ops: what `--pretty` prints, and what every reader accepts."""

import re
from pathlib import Path

import pytest

import redsched as rs
from redsched.dialect import definition
from redsched.dialect.context import mlir_context
from redsched.dialect.custom_form import Translation
from redsched.dialect.pretty import to_pretty
from redsched.dialect.syntax import descendants
from redsched.driver import compiler

ROOT = Path(__file__).parents[2]
INPUTS = sorted([*ROOT.glob("test/*/*.mlir"), *ROOT.glob("examples/*.mlir")])
SAVED = sorted(ROOT.glob("test/compatibility/ir/*"))


def outcome(text):
    """The PTX, or the cause of the refusal."""
    try:
        return compiler.to_ptx(rs.parse(text).operation)
    except rs.CompileError as error:
        return re.sub(r"<input>[:\d]*", "", str(error))


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.sweep("path", one_in=5)
def test_every_lit_input_round_trips_to_the_same_ptx(path):
    for text in path.read_text().split("// -----\n"):
        try:
            generic = str(rs.parse(text))
        except rs.CompileError:
            assert "expected-error" in text
            continue
        pretty = to_pretty(generic)
        assert '"red.' not in pretty
        assert str(rs.parse(pretty)) == generic
        assert outcome(pretty) == outcome(text)


@pytest.mark.parametrize("folder", SAVED, ids=lambda path: path.name)
def test_every_stage_round_trips_with_its_locations(folder):
    for path in folder.glob("*.mlir"):
        module = rs.parse(path.read_text(), 'a "red.cut" %0.mlir')
        for is_local in (False, True):
            generic = module.operation.get_asm(enable_debug_info=True, use_local_scope=is_local)
            pretty = to_pretty(generic)
            assert not re.search(r'(^ *|= )"red\.', pretty, re.MULTILINE)
            assert rs.parse(pretty).operation.get_asm(enable_debug_info=True, use_local_scope=is_local) == generic


def test_values_are_named_for_their_arguments_and_ops():
    def body(max, größe):
        return max - max.max(-1, keepdims=True) * größe.max()

    kernel = rs.fusion(body).compile(rs.Spec((4, 8), rs.float32), rs.Spec((8,), rs.float32), target="sm_90a")
    pretty = to_pretty(kernel.ir("red-split-domains"))
    assert re.search(r"%max_\d = red.fold %load\w*, %columns kind = max : f32 -> f32", pretty)
    assert "%outer, %inner = red.split %rows" in pretty and not re.search(r"%(arg)?\d", pretty)
    assert rs.compile(pretty).ptx == kernel.ptx


UNTIDY = """// red.reduce in a comment, and "a quote
!m = tensor<4x8xf32>
#here = loc("model.py":7:3)
func.func @f(%x: !m {red.name = "größe = red.cut %x"}) -> tensor<4xf32> { %c = red.cut %x reason = "ö -> //" : !m -> !m %n = arith.negf %c : !m
  %sum = red.reduce  // the operand follows
      %n
      axes = [ // only the last
        1]
      kind = "sum" {other.mark = 1}
      : (!m) -> (tensor<4xf32>) loc(#here)
  %both = "red.cut"(%sum) : (tensor<4xf32>) -> tensor<4xf32>
  return %both : tensor<4xf32>
}"""  # noqa: E501


def place_of(text, word):
    before = text[: text.index(word)].encode()
    return before.count(b"\n") + 1, len(before.rpartition(b"\n")[2]) + 1


def test_comments_strings_aliases_and_locations_survive():
    with mlir_context():
        module = rs.parse(UNTIDY, "f.mlir")
        places = [
            (op.location.filename, op.location.start_line, op.location.start_col)
            for op in descendants(module.operation, "")
        ]
    words = ["red.cut %x reason", "arith.negf", None, '"red.cut"', "return", "func.func"]
    assert places[:6] == [("f.mlir", *place_of(UNTIDY, word)) if word else ("model.py", 7, 3) for word in words]
    assert r'reason = "\C3\B6 -> //"' in str(module) and 'e = red.cut %x"' in str(module)
    assert "kind = sum axes = [1] {other.mark = 1 : i64} : " in to_pretty(str(module))


@pytest.mark.parametrize(
    ("old", "new", "word", "message"),
    [
        ("negf %c", "negf %missing", "%missing", "use of undeclared SSA value"),
        ("      %n\n", "      %missing\n", "%missing", "use of undeclared SSA value"),
        ("red.reduce  ", "red.reduse  ", "red.reduse", "did you mean 'red.reduce'"),
        ("axes =", "axis =", "axis", "has no attribute 'axis'; did you mean 'axes'"),
        ("1]", "1, oops]", "oops", "expected integer"),
        ("(!m) ->", "(!m, !m) ->", ": (!m, !m)", r"expected 1 operand type\(s\) after ':', but there are 2"),
        (": (!m) ->", ": (tensor<4x8xf33>) ->", "f33", "expected"),
        ('reason = "ö -> //"', "reason = 5", "red.cut %x reason", "must be a string"),
        ("kind = ", "kind ", '"sum"', "expected '=' and a value after 'kind'"),
    ],
)
def test_an_error_points_into_the_text_as_given(old, new, word, message):
    text = UNTIDY.replace(old, new)
    with pytest.raises(rs.CompileError, match=message) as caught:
        rs.parse(text, "f.mlir")
    line, column = place_of(text, word)
    found = caught.value.diagnostics[0]
    # MLIR places "expected ..." right after the last token that it could read.
    assert (found.file, found.line) == ("f.mlir", line) and column - 1 <= found.column <= column


def test_a_new_op_has_a_custom_form_by_its_definition(monkeypatch):
    op = definition.OpDefinition(
        "top",
        "",
        {"input": "tensor", "counts": "variadic index"},
        {"values": "tensor", "found": "i32"},
        {"order": ("rising", "falling")},
        {"sorted": "flag", "k": "count"},
    )
    monkeypatch.setitem(definition.OPS, "red.top", op)
    generic = '%0:2 = "red.top"(%x, %n) {k = 2 : i64, order = "rising", sorted} : (!t, index) -> (!u, i32)'
    pretty = to_pretty(generic)
    assert pretty == "%0:2 = red.top %x, %n order = rising sorted k = 2 : !t -> !u"
    assert Translation(pretty, "").text.endswith('{order="rising", sorted, k=2} : (!t, index) -> (!u, i32)')
