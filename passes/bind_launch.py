"""red-bind-launch"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.ops.loops import AXIS, CLUSTER_INDICES, LOOP
from redsched.dialect.syntax import create
from redsched.loops.domain import Domain, replace_loops, scheduled_domains
from redsched.loops.launch import derive_launch


@module_pass("red-bind-launch", needs=["red-plan-memory"])
def bind_launch(module: ir.Operation) -> None:
    """Derives each phase's `red.launch` from its loops.

    A phase that declares a cluster binds `clusterCtaIdx.x` and gets explicit cluster dimensions, even when every
    extent is 1 and nothing reads the index. A preferred cluster is carried along, but declares nothing.
    """
    for domain in scheduled_domains(module):
        if domain.joins or domain.launch is not None:
            continue
        if domain.declares_cluster and not domain.bound_to(CLUSTER_INDICES[0]):
            ending, domain = domain.ending, Domain(domain.function, _bind_unit_cluster(domain))
            if ending:
                domain.ending, ending.joined = ending, domain
        with ir.InsertionPoint(domain.function.terminator), domain.op.location:
            create("red.launch", [domain.op.result], [], derive_launch(domain))


def _bind_unit_cluster(domain: Domain) -> ir.Operation:
    """Splits the outermost column loop into one part, and binds that part."""
    bind = domain.columns[0].op
    with ir.InsertionPoint(bind), bind.location:
        unit, rest = create("red.split", [bind.operands[0]], [AXIS, AXIS], {"parts": 1}).results
        rank = create("red.bind", [unit], [LOOP], {"to": CLUSTER_INDICES[0]}).result
    bind.operands[0] = rest
    loops = list(domain.op.operands)
    loops.insert(loops.index(bind.result), rank)
    return replace_loops(domain.op, loops)
