"""Every pass by name and by flag, every flag of the tools, and passes written in Python."""

import contextlib
import io
from pathlib import Path

import numpy as np
import redsched as rs
from redsched.dialect.function import fusions
from redsched.passes import PASSES, PIPELINE, Pass
from redsched.passes.base import module_pass
from redsched.tools import bench, opt, run

NAMES = """convert-linalg-to-red red-simplify red-stage-reductions red-segment red-select-schedule red-split-domains
red-elide-grid-split red-bind-launch red-validate-clusters red-lower-to-gpu red-lower-collectives red-lower-copies
red-lower-to-nvvm""".split()
assert [each.name for each in PIPELINE if each.name in NAMES] == NAMES and set(NAMES) <= set(PASSES)


def output(tool, *words):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        assert tool.main(list(words)) == 0
    return printed.getvalue()


x = np.arange(24, dtype=np.float32).reshape(3, 8)
kernel = rs.fusion(lambda x: x - x.mean(0) - x.max(1, keepdims=True)).compile(x, target="sm_90a")
expected = x - x.mean(0) - x.max(1, keepdims=True)
Path("f.mlir").write_text(kernel.ir())

assert output(opt, "f.mlir", *(f"--{name}" for name in NAMES), "--emit=ptx") == kernel.ptx
assert "define" in output(opt, "f.mlir", "--emit=llvm", "--target=sm_80", "--schedule=threads=2")
output(opt, "f.mlir", f"--pass-pipeline=builtin.module({','.join(NAMES[:8])})", "-o", "bound.mlir")
assert rs.compile(Path("bound.mlir").read_text()).ptx == kernel.ptx
flags = "--split-input-file --verify-diagnostics --mlir-print-ir-after-all --mlir-timing --mlir-print-debuginfo"
assert '"func.func"' in output(opt, "f.mlir", "-cse", *flags.split(), "--mlir-print-local-scope", "--mlir-print-op-generic")

# Short pipelines, which leave out segmentation, selection and validation.
for pipeline in ("red-select-schedule", "red-split-domains", "red-split-domains,red-bind-launch,red-lower-to-gpu"):
    module = rs.PassManager.parse(pipeline).run(rs.parse(kernel.ir(), "f.mlir"))
    np.testing.assert_allclose(rs.compile(module).simulate(x), expected)

np.save("x.npy", x)
output(run, "f.mlir", "--input", "x.npy", "--output", "y.npy", "--simulate", "--no-check", "--target=sm_90a")
np.testing.assert_allclose(np.load("y.npy"), expected)
entry = kernel.plan.name
assert "matches" in output(run, "f.mlir", "--shape", "3x8", "--seed", "1", "--entry", entry, "--schedule=vector=1")
usage = output(bench, "--help")
for flag in "--list --case --sweep --training --host --peers --schedule --tune --json --plot --load".split():
    assert flag in usage

seen = []


@module_pass("count-fusions", "cse")
def count_fusions(module):
    """Counts the fusions."""
    seen.append(len(fusions(module)))


assert isinstance(count_fusions, Pass) and count_fusions.summary == "Counts the fusions."
manager = rs.PassManager(print_after_all=False, timing=False).add(count_fusions).add(Pass("again", "", count_fusions.run))
manager.add(lambda op, handle: seen.append(op.name), name="upstream-style").add(lambda module: seen.append(module.body is not None))
assert str(manager) == "builtin.module(count-fusions,again,upstream-style,<lambda>)"
manager.run(rs.parse(kernel.ir()))
assert seen == [1, 1, "builtin.module", True]
assert str(rs.PassManager.default(through="red-simplify")).endswith("red-simplify)")
