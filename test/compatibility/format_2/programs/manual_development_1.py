import redsched as rs
from redsched.dialect.function import fusions
from redsched.dialect.syntax import children, producer
from redsched.passes.base import module_pass


@module_pass("red-drop-double-negation")
def drop_double_negation(module):
    """Replaces -(-x) by x."""
    for function in fusions(module):
        for outer in children(function, "arith.negf"):
            if inner := producer(outer.operands[0], "arith.negf"):
                outer.result.replace_all_uses_with(inner.operands[0])


twice = rs.fusion(lambda x: -rs.fusion(lambda x: -x)(x)).compile(rs.Spec((8,), rs.float32), target="sm_90a")
module = rs.PassManager().add(drop_double_negation).add("red-simplify").run(rs.parse(twice.ir()))
assert "negf" not in str(module)
