"""What a pipeline can report as it runs: the IR around its passes, and a file that reproduces a failure."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlir import ir, passmanager

from redsched.dialect.pretty import to_pretty

HELPER_PASS = "red-pass-manager"  # the name of the steps that the pass manager adds for its own purposes

_HEADER = re.compile(r"// -----// IR Dump (Before|After) .*? \(([^()]*)\)")
_REPRODUCER = re.compile(
    r'^\{-#\s*external_resources:\s*\{\s*mlir_reproducer:\s*\{\s*pipeline:\s*("(?:[^"\\\n]|\\.)*")[^}]*\}\s*\}\s*#-\}',
    re.MULTILINE,
)


@dataclass(frozen=True)
class Printing:
    """When to print the IR to standard error, and how. The fields follow `mlir-opt`'s `--mlir-print-ir-*` flags."""

    before: tuple[str, ...] = ()  # the names of passes
    after: tuple[str, ...] = ()
    before_all: bool = False
    after_all: bool = False
    after_change: bool = False  # leaves out the passes that changed nothing; by itself it applies to all passes
    debug_info: bool = False
    generic: bool = False
    pretty: bool = False

    def __bool__(self) -> bool:
        return bool(self.before or self.after or self.before_all or self.after_all or self.after_change)

    def wants(self, moment: str, name: str) -> bool:
        """Whether to print "Before" or "After" the pass of that name."""
        if moment == "Before":
            return self.before_all or name in self.before
        return self.after_all or name in self.after or (self.after_change and not self.after)


@contextmanager
def dumps(manager: passmanager.PassManager, printing: Printing) -> Iterator[Callable[[], None]]:
    """Turns on the printing of `manager`, and gives a function that prints the wanted dumps of the last pass.

    MLIR's Python API prints around all passes or none. So it prints into a folder, and that function picks from there.
    """
    with tempfile.TemporaryDirectory(prefix="redsched-dumps-") as folder:
        manager.enable_ir_printing(
            print_before_all=printing.before_all or bool(printing.before),
            print_after_change=printing.after_change,
            enable_debug_info=printing.debug_info,
            print_generic_op_form=printing.generic,
            tree_printing_dir_path=folder,
        )
        try:
            yield partial(_print_dumps, Path(folder), printing)
        finally:
            _print_dumps(Path(folder), printing)


def _print_dumps(folder: Path, printing: Printing) -> None:
    paths = folder.rglob("*.mlir")
    for path in sorted(paths, key=lambda path: (path.parent, [int(n) for n in re.findall(r"(\d+)_", path.name)])):
        text = path.read_text(encoding="utf-8", errors="replace")
        path.unlink()
        header = _HEADER.match(text)
        if header and header[2] != HELPER_PASS and printing.wants(header[1], header[2]):
            print((to_pretty(text) if printing.pretty else text).rstrip(), end="\n\n", file=sys.stderr)


def reproducer_text(module: ir.Operation, pipeline: str) -> str:
    """Returns the module with its locations, followed by the pipeline in the form that `mlir-opt` writes."""
    fields = f"pipeline: {ir.StringAttr.get(pipeline)},\n      disable_threading: true,\n      verify_each: true"
    resources = f"  external_resources: {{\n    mlir_reproducer: {{\n      {fields}\n    }}\n  }}"
    return f"{module.get_asm(enable_debug_info=True)}\n{{-#\n{resources}\n#-}}\n"


def split_reproducer(text: str) -> tuple[str, str | None]:
    """Returns the IR of a reproducer file and its pipeline. For any other text, the pipeline is None."""
    found = _REPRODUCER.search(text)
    if found is None:
        return text, None
    unescaped = re.sub(
        rb"\\([0-9a-fA-F]{2})|\\(.)",
        lambda escape: escape[2] or bytes.fromhex(escape[1].decode()),
        found[1][1:-1].encode(),
    )
    return text.replace(found[0], "\n" * found[0].count("\n")), unescaped.decode(errors="replace")
