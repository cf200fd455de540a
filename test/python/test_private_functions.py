"""A private function that serves another is not an entry of its module."""

import redsched as rs
from redsched.dialect.context import mlir_context
from redsched.dialect.function import entries
from redsched.dialect.syntax import attribute, children
from redsched.driver.compiler import entry_function, keep_only

MODULE = """
func.func private @scalars(%a: f32) -> f32 { return %a : f32 }
func.func private @named(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }
func.func private @alone(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }
func.func @user(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "red.cut"(%x) {other.body = @named} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def names(functions):
    return [attribute(each, "sym_name") for each in functions]


def test_entries_leave_out_helpers():
    with mlir_context():
        module = rs.parse(MODULE)
        assert names(entries(module.operation)) == ["alone", "user"]


def test_an_entry_keeps_only_its_own_helpers():
    for entry, left in (("user", ["named", "user"]), ("alone", ["alone"])):
        with mlir_context():
            module = rs.parse(MODULE)
            keep_only(module.operation, entry_function(module.operation, entry))
            assert names(children(module.operation)) == left
