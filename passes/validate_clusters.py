"""red-validate-clusters"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.loops import legality
from redsched.loops.domain import read_domains
from redsched.target import Target


@module_pass("red-validate-clusters")
def validate_clusters(module: ir.Operation) -> None:
    """Refuses an illegal clustered reduction, or any other phase that cannot be launched. Changes nothing.

    A phase has at most one clustered axis, which is reduced and bound to `clusterCtaIdx.x`; its accumulators are 32
    bits or wider; the target has clusters of that size; the grid is a multiple of the cluster; shared memory suffices.
    """
    for op in fusions(module):
        for domain in read_domains(Function(op)) if is_scheduled(op) else ():
            legality.check(domain, Target.load(module))
