"""redsched-opt: runs passes on MLIR, as mlir-opt does."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from redsched.passes import PIPELINE
from redsched.tools.common import Parser, add_compile_flags, read_source, run_tool

from redsched import compiler
from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import Diagnostic, LocatedError
from redsched.dialect.expectations import unmet_expectations
from redsched.dialect.parser import decode, is_bytecode, parse
from redsched.errors import CompileError
from redsched.pass_manager import PassManager

_SEPARATOR = "// -----"


def _parser() -> Parser:
    parser = Parser(
        prog="redsched-opt",
        description="Runs passes on MLIR. Upstream's passes have flags too, such as --cse or --canonicalize.",
        allow_abbrev=False,
    )
    parser.add_argument("file", nargs="?", default="-", help="text or bytecode (default: standard input)")
    parser.add_argument("-o", dest="output", default="-", metavar="FILE", help="where to write")
    parser.add_argument("--pass-pipeline", metavar="TEXT", help="a pipeline, in place of pass flags")
    add_compile_flags(parser, "the module's red.target, else sm_90a")
    parser.add_argument(
        "--emit", choices=("mlir", "llvm", "ptx"), default="mlir", help="llvm and ptx run the rest of the pipeline"
    )
    for flag, text in {
        "--split-input-file": f"treat the parts between '{_SEPARATOR}' lines apart",
        "--verify-diagnostics": "check errors against expected-error comments",
        "--mlir-print-ir-after-all": "print the IR after each pass, to standard error",
        "--mlir-timing": "print the time of each pass, to standard error",
        "--mlir-print-debuginfo": "print locations",
        "--mlir-print-local-scope": "print attributes in place, without aliases",
        "--mlir-print-op-generic": "print every op in generic form",
    }.items():
        parser.add_argument(flag, action="store_true", help=text)
    passes = parser.add_argument_group("passes, in their default order")
    for each in PIPELINE:
        passes.add_argument(f"--{each.name}", action="store_true", help=each.summary)
    return parser


def _options(argv: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    words = [f"-{word}" if re.match(r"-[a-z][a-z]", word) else word for word in argv]  # mlir-opt takes one dash too
    options, unknown = parser.parse_known_args(words)
    if stray := [word for word in unknown if not word.startswith("--")]:
        parser.error(f"unexpected argument '{stray[0]}'")
    ours = {f"--{each.name}" for each in PIPELINE}
    flags = [word[2:].partition("=") for word in words if word in ours or word in unknown]
    if flags and options.pass_pipeline is not None:
        parser.error("give either --pass-pipeline or pass flags, not both")
    options.pipeline = options.pass_pipeline or ",".join(f"{n}{{{v}}}" if v else n for n, _, v in flags)
    return options


def _parts(text: str) -> list[str]:
    """The parts of a split file, each padded so that its lines keep their numbers."""
    parts, line = [], 0
    for part in re.split(rf"^{_SEPARATOR}[ \t]*$", text, flags=re.MULTILINE):
        parts.append("\n" * line + part)
        line += part.count("\n")
    return parts


def _process(source: str | bytes, name: str, options: argparse.Namespace, pipeline: PassManager) -> str:
    with mlir_context():
        module = parse(source, name)
        compiler.configure(module.operation, options.target, options.schedule)
        pipeline.run(module)
        if options.emit == "mlir":
            text: str = module.operation.get_asm(
                enable_debug_info=options.mlir_print_debuginfo,
                print_generic_op_form=options.mlir_print_op_generic,
                use_local_scope=options.mlir_print_local_scope,
            )
            return text
        finish = compiler.to_ptx if options.emit == "ptx" else compiler.to_llvm
        texts = finish(module.operation, PassManager(print_after_all=pipeline.print_after_all, timing=pipeline.timing))
        if not texts:
            raise CompileError(f"{name} has no function to emit as {options.emit}")
        return "\n".join(texts)


def _run(options: argparse.Namespace) -> int:
    pipeline = PassManager(print_after_all=options.mlir_print_ir_after_all, timing=options.mlir_timing)
    pipeline.add(options.pipeline)
    data, name = read_source(options.file)
    sources: Sequence[str | bytes] = [data]
    if not is_bytecode(data):
        sources = _parts(decode(data, name)) if options.split_input_file else [decode(data, name)]
    outputs, failed = [], False
    for source in sources:
        problems: list[Diagnostic] = []
        try:
            outputs.append(_process(source, name, options, pipeline))
        except LocatedError as error:
            problems = error.diagnostics
        if options.verify_diagnostics and isinstance(source, str):
            problems = unmet_expectations(source, name, problems)
        for problem in problems:
            print(problem, file=sys.stderr)
        failed |= bool(problems)
    text = f"\n{_SEPARATOR}\n".join(outputs)
    if options.output == "-":
        sys.stdout.write(text)
    elif not failed:  # a refusal leaves an existing file as it was
        Path(options.output).write_text(text, encoding="utf-8")
    return int(failed)


def main(argv: Sequence[str] | None = None) -> int:
    options = _options(sys.argv[1:] if argv is None else argv)
    return run_tool("redsched-opt", lambda: _run(options))


if __name__ == "__main__":
    sys.exit(main())
