"""redsched-opt: runs passes on MLIR, as mlir-opt does."""

from __future__ import annotations

import argparse
import io
import re
import sys
from collections.abc import Sequence

from mlir import ir
from redsched.passes import PASSES, PIPELINE, Pass
from redsched.tools.catalogue import describe_passes, dialect_names, load_plugins
from redsched.tools.common import Parser, add_compile_flags, read_source, run_tool

from redsched import __version__
from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import Diagnostic, LocatedError
from redsched.dialect.lowered.line_info import request_line_info
from redsched.dialect.pretty import to_pretty
from redsched.driver import compiler
from redsched.errors import ArgumentError, CompileError
from redsched.files import write_file
from redsched.pipeline.instrumentation import Printing, split_reproducer
from redsched.pipeline.manager import TO_PTX, PassManager
from redsched.pipeline.pipeline_text import elements
from redsched.text.expectations import unmet_expectations
from redsched.text.parser import decode, is_bytecode, parse

_SEPARATOR = "// -----"
_EMITTERS = {"llvm": compiler.to_llvm, "ptx": compiler.to_ptx, "plan": compiler.to_plans}
_SWITCHES = {
    "--pretty": "print red ops in their custom form, and give values names",
    "--emit-bytecode": "write bytecode in place of text",
    "--line-info": "put source lines into the PTX, for Nsight Compute and compute-sanitizer",
    "--split-input-file": f"treat the parts between '{_SEPARATOR}' lines apart",
    "--verify-diagnostics": "check errors against expected-error comments",
    "--dump-pass-pipeline": "print the pipeline that will run, to standard error",
    "--mlir-print-ir-before-all": "print the IR before each pass, to standard error",
    "--mlir-print-ir-after-all": "print the IR after each pass, to standard error",
    "--mlir-print-ir-after-change": "print the IR after a pass only if the pass changed it",
    "--mlir-timing": "print the time of each pass, to standard error",
    "--mlir-print-debuginfo": "print locations",
    "--mlir-print-local-scope": "print attributes in place, without aliases",
    "--mlir-print-op-generic": "print every op in generic form",
    "--mlir-pass-pipeline-local-reproducer": "make the reproducer of the failing pass alone",
    "--run-reproducer": "run the pipeline that is stored in a reproducer file",
    "--list-passes": "list the passes with their options, and exit",
    "--show-dialects": "list the dialects, and exit",
}


def _parser() -> Parser:
    parser = Parser(prog="redsched-opt", description="Runs passes on MLIR.", allow_abbrev=False, add_help=False)
    parser.add_argument("file", nargs="?", default="-", help="text or bytecode (default: standard input)")
    parser.add_argument("-h", "--help", action="store_true", help="show this help, and exit")
    parser.add_argument("--version", action="version", version=f"redsched-opt {__version__}")
    parser.add_argument("-o", dest="output", default="-", metavar="FILE", help="where to write")
    parser.add_argument("--pass-pipeline", metavar="TEXT", help="a pipeline, in place of pass flags")
    add_compile_flags(parser, "the module's red.target, else sm_90a")
    parser.add_argument(
        "--emit", choices=("mlir", *_EMITTERS), default="mlir", help="all but mlir run the rest of the pipeline"
    )
    parser.add_argument(
        "--load-pass-plugin", action="append", default=[], metavar="FILE.py", help="add the passes of a Python file"
    )
    for moment in ("before", "after"):
        parser.add_argument(
            f"--mlir-print-ir-{moment}",
            action="extend",
            type=lambda text: text.split(","),
            default=[],
            metavar="PASS,...",
            help=f"print the IR {moment} these passes, to standard error",
        )
    parser.add_argument(
        "--mlir-pass-pipeline-crash-reproducer",
        dest="reproducer",
        metavar="FILE",
        help="if a pass fails, write the input and the pipeline to this file",
    )
    for flag, text in _SWITCHES.items():
        parser.add_argument(flag, action="store_true", help=text)
    return parser


def _options(parser: Parser, argv: Sequence[str]) -> argparse.Namespace:
    """Parses the command line. Each flag that the tool does not know names a pass, and may give it options."""
    words = [f"-{word}" if re.match(r"-[a-z][a-z]", word) else word for word in argv]  # mlir-opt takes one dash too
    flags = [word for word in words if re.match(r"--\w", word) and word.partition("=")[0] not in parser.flags]
    options = parser.parse_args([word for word in words if word not in flags])
    if bool(flags) + (options.pass_pipeline is not None) + options.run_reproducer > 1:
        parser.error("give either --pass-pipeline or pass flags or --run-reproducer, not several of them")
    if options.emit_bytecode and (options.emit != "mlir" or options.pretty):
        parser.error("--emit-bytecode cannot go with --pretty, --emit=llvm, --emit=ptx or --emit=plan")
    if options.pretty and options.mlir_print_op_generic:
        parser.error("give either --pretty or --mlir-print-op-generic, not both")
    if options.mlir_pass_pipeline_local_reproducer and not options.reproducer:
        parser.error("a local reproducer needs --mlir-pass-pipeline-crash-reproducer=FILE")
    passes = [flag[2:].partition("=") for flag in flags]
    options.pipeline = options.pass_pipeline or ",".join(f"{n}{{{v}}}" if v else n for n, _, v in passes)
    return options


def _pass_manager(options: argparse.Namespace, plugins: list[Pass], pipeline: str) -> PassManager:
    printing = Printing(
        before=tuple(options.mlir_print_ir_before),
        after=tuple(options.mlir_print_ir_after),
        before_all=options.mlir_print_ir_before_all,
        after_all=options.mlir_print_ir_after_all,
        after_change=options.mlir_print_ir_after_change,
        debug_info=options.mlir_print_debuginfo,
        generic=options.mlir_print_op_generic,
        pretty=options.pretty,
    )
    return PassManager(
        timing=options.mlir_timing,
        printing=printing,
        reproducer=options.reproducer,
        local_reproducer=options.mlir_pass_pipeline_local_reproducer,
        plugins=plugins,
    ).add(pipeline)


def _parts(text: str) -> list[str]:
    """Returns the parts of a split file, each padded so that its lines keep their numbers."""
    parts, line = [], 0
    for part in re.split(rf"^{_SEPARATOR}[ \t]*$", text, flags=re.MULTILINE):
        parts.append("\n" * line + part)
        line += part.count("\n")
    return parts


def _printed(module: ir.Operation, options: argparse.Namespace) -> bytes:
    if options.emit_bytecode:
        module.write_bytecode(file := io.BytesIO())
        return file.getvalue()
    text: str = module.get_asm(
        enable_debug_info=options.mlir_print_debuginfo,
        print_generic_op_form=options.mlir_print_op_generic,
        use_local_scope=options.mlir_print_local_scope,
    )
    return (to_pretty(text) if options.pretty else text).encode()


def _process(source: str | bytes, name: str, options: argparse.Namespace, plugins: list[Pass]) -> bytes:
    """Runs the pipeline on one module, and returns what is to be written."""
    source, stored = split_reproducer(source) if isinstance(source, str) else (source, None)
    if options.run_reproducer and stored is None:
        raise ArgumentError(f"{name} is not a reproducer: it has no mlir_reproducer resource")
    manager = _pass_manager(options, plugins, (stored or "") if options.run_reproducer else options.pipeline)
    if options.dump_pass_pipeline:
        rest = {"mlir": [], "ptx": [*PASSES, TO_PTX]}.get(options.emit, list(PASSES))
        whole = PassManager(plugins=plugins).add(str(manager)).add(",".join(rest)).completed()
        print(f"Pass Manager with {len(elements(whole))} passes:\n{whole}\n", file=sys.stderr)
    with mlir_context():
        module = parse(source, name)
        compiler.configure(module.operation, options.target, options.schedule)
        if options.line_info:
            request_line_info(module.operation)
        if options.emit == "mlir":
            return _printed(manager.run(module).operation, options)
        texts = _EMITTERS[options.emit](module.operation, manager)
    if not texts:
        raise CompileError(f"{name} has no function to emit as {options.emit}")
    return "\n".join(texts).encode()


def _transform(options: argparse.Namespace, plugins: list[Pass]) -> int:
    # A misspelt pass is reported before any input is read.
    PassManager(plugins=plugins).add(options.pipeline)
    python_passes = {*PASSES, *(each.name for each in plugins)}
    for each in {*options.mlir_print_ir_before, *options.mlir_print_ir_after} - python_passes:
        PassManager(plugins=plugins).add(each if each.startswith("red-") else f"any({each})")
    data, name = read_source(options.file)
    sources: Sequence[str | bytes] = [data]
    if not is_bytecode(data):
        sources = _parts(decode(data, name)) if options.split_input_file else [decode(data, name)]
    outputs, failed = [], False
    for source in sources:
        problems: list[Diagnostic] = []
        notes: list[str] = []
        try:
            outputs.append(_process(source, name, options, plugins))
        except LocatedError as error:
            problems, notes = error.diagnostics, getattr(error, "__notes__", [])
        if options.verify_diagnostics and isinstance(source, str):
            problems = unmet_expectations(source, name, problems)
        for line in (*problems, *(f"note: {note}" for note in notes)):
            print(line, file=sys.stderr)
        failed |= bool(problems)
    output = f"\n{_SEPARATOR}\n".encode().join(outputs)
    if options.output != "-":
        if not failed:  # a refusal leaves an existing file as it was
            write_file(options.output, output)
    elif options.emit_bytecode:
        sys.stdout.buffer.write(output)
    else:
        sys.stdout.write(output.decode())
    return int(failed)


def _run(parser: Parser, options: argparse.Namespace) -> int:
    plugins = load_plugins(options.load_pass_plugin)
    if options.help or options.list_passes:
        print((parser.format_help() + "\n" if options.help else "") + describe_passes([*PIPELINE, *plugins]))
    elif options.show_dialects:
        print("Available Dialects: " + ",".join(dialect_names()))
    else:
        return _transform(options, plugins)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the tool on these arguments, by default the command line's, and returns its exit status."""
    parser = _parser()
    return run_tool("redsched-opt", lambda: _run(parser, _options(parser, sys.argv[1:] if argv is None else argv)))


if __name__ == "__main__":
    sys.exit(main())
