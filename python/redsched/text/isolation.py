"""Work on which LLVM might abort, done in a process of its own: reading bytecode, and passes on unknown kernels.

Run as a module, this is that process. It takes a module on standard input, and a pipeline as its argument.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys

from mlir import ir, passmanager

from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import Diagnostic, LocatedError, refuse

_SECONDS = 120
_MEMORY_BYTES = 16 * 2**30


def bytecode_to_text(data: bytes, name: str) -> str:
    """Returns bytecode as text with its locations, so that the limits on text can be checked."""
    text, problem = _apart(data, "")
    if problem is not None:
        raise LocatedError([Diagnostic(name, 0, 0, f"this bytecode cannot be read: {problem}")])
    return text


def check_survives(module: ir.Operation, pipeline: str) -> None:
    """Raises if the upstream passes would end the process. Whatever they diagnose is left for their real run."""
    _, problem = _apart(module.get_asm(enable_debug_info=True, print_generic_op_form=True).encode(), pipeline)
    if problem is not None:
        raise refuse(module, f"upstream MLIR cannot run {pipeline} on this IR: {problem}")


def _apart(data: bytes, pipeline: str) -> tuple[str, str | None]:
    """What the process printed, and why it failed if it did."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", __name__, pipeline]
    try:
        done = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return "", f"it did not end within {_SECONDS} seconds"
    if not done.returncode:
        return done.stdout.decode(errors="replace"), None
    report = done.stderr.decode(errors="replace")
    cause = re.search(r"(Assertion .*|LLVM ERROR.*|error: .*|.*UNREACHABLE.*)", report)
    return "", cause[1][:300] if cause else "MLIR crashed, as it does on very deep nesting"


def _main(pipeline: str) -> int:
    import resource  # a damaged length in bytecode may ask for any amount

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if resource.getrlimit(resource.RLIMIT_AS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    with mlir_context():
        try:
            module = ir.Module.parse(sys.stdin.buffer.read())
            if pipeline:
                passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
            else:
                sys.stdout.buffer.write(module.operation.get_asm(binary=True, enable_debug_info=True))
        except ir.MLIRError as error:
            print("error:", next((each.message for each in error.error_diagnostics), error.message), file=sys.stderr)
            return int(not pipeline)
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1]))
