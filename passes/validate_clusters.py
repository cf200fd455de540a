"""red-validate-clusters"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.loops import legality
from redsched.loops.domain import scheduled_domains
from redsched.target import Target


@module_pass("red-validate-clusters", needs=["red-outline-kernels"])
def validate_clusters(module: ir.Operation) -> None:
    """Refuses an illegal clustered reduction, or any other phase that cannot be launched. Changes nothing.

    A phase has at most one clustered axis, which is reduced and bound to `clusterCtaIdx.x`; its accumulators are 32
    bits or wider; the target has clusters of that size; the grid is a multiple of the cluster; shared memory suffices.
    """
    for domain in scheduled_domains(module):
        legality.check(domain, Target.load(module))
