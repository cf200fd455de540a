"""red-lower-to-nvvm"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.emit import nvvm

from redsched.dialect.diagnostics import refuse
from redsched.dialect.lowered.values import wrap
from redsched.dialect.syntax import children, descendants

_UPSTREAM = "gpu.module(convert-scf-to-cf,convert-gpu-to-nvvm,convert-nvvm-to-llvm,reconcile-unrealized-casts)"


@module_pass("red-lower-to-nvvm", then=_UPSTREAM)
def lower_to_nvvm(module: ir.Operation) -> None:
    """Checks that no `red` op is left in a kernel, then runs upstream's conversions to `llvm` and `nvvm`.

    An mbarrier wait that is marked `red.cluster_scope` first becomes inline PTX, which can name that scope.
    `gpu-module-to-binary{format=isa}` makes PTX of the result.
    """
    for kernels in children(module, "gpu.module"):
        for op in descendants(kernels, "cf.assert"):  # or its file and line would become part of the cached PTX
            op.location = ir.Location.unknown()
        for op in descendants(kernels, ("red.", "nvvm.mbarrier.try_wait.parity")):
            if op.name.startswith("red."):
                raise refuse(op, f"'{op.name}' is left; run red-lower-collectives and red-lower-copies first")
            if nvvm.CLUSTER_SCOPE in op.attributes:
                with ir.InsertionPoint(op), op.location:
                    nvvm.wait_in_cluster(*map(wrap, op.operands))
                op.erase()
