from typing import Annotated

import redsched as rs
from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import descendants
from redsched.passes.base import module_pass


@module_pass("limit-kernels", needs=["red-split-domains"])
def limit_kernels(module, *, most: Annotated[int, "The most kernels to allow."] = 1):
    """Refuses a module that takes too many kernels."""
    for phase in list(descendants(module, "red.phase"))[most:]:
        raise refuse(phase, f"this would be kernel number {most + 1}")


module = rs.parse(rs.ops.softmax.compile(rs.Spec((8, 64), rs.float32), target="sm_90a").ir())
rs.PassManager(plugins=[limit_kernels]).add("red-simplify,limit-kernels{most=2}").run(module)
