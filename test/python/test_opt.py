"""redsched-opt's flags, and the options and needs of passes."""

import inspect
import re
from pathlib import Path
from typing import Annotated, Literal

import pytest
from redsched.passes.base import module_pass
from redsched.tools import opt

import redsched as rs
from redsched.dialect.lowered.line_info import request_line_info
from redsched.driver import compiler

SUM = """func.func @sum(%x: tensor<?x64xf32>) -> tensor<?xf32> {
  %unused = arith.negf %x : tensor<?x64xf32>
  %sum = red.reduce %x kind = sum axes = [1] : tensor<?x64xf32> -> tensor<?xf32>
  return %sum : tensor<?xf32>
}
"""
PLUGIN = '''from typing import Annotated
from redsched.dialect.syntax import descendants, to_attribute
from redsched.passes.base import module_pass

@module_pass("mark-phases", needs=["red-split-domains"])
def mark_phases(module, *, label: Annotated[str, "What to write."] = "seen", fail: bool = False):
    """Marks every phase."""
    for phase in descendants(module, "red.phase"):
        phase.attributes["my.label"] = to_attribute(label)
        if fail:
            phase.location.emit_error(f"cannot mark {label}")
'''
LOAD = "--load-pass-plugin=plugin.py"


@pytest.fixture
def tool(tmp_path, monkeypatch, capsys):
    """Runs the tool beside sum.mlir and plugin.py, checks its status, and returns its output and its errors."""
    monkeypatch.chdir(tmp_path)
    Path("sum.mlir").write_text(SUM)
    Path("plugin.py").write_text(PLUGIN)

    def tool(*words, status=0):
        try:
            found = opt.main(words)
        except SystemExit as exit:
            found = exit.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return tool


def test_the_tool_describes_itself(tool):
    assert tool("--version").out == f"redsched-opt {rs.__version__}\n"
    dialects = tool("--show-dialects").out.removeprefix("Available Dialects: ").strip().split(",")
    assert {"red", "arith", "linalg", "nvvm"} <= set(dialects) and "loaded" not in dialects
    for flag in ("--help", "--list-passes"):
        text = tool(LOAD, flag).out
        assert re.search(r"--red-select-schedule .*\n(.*\n)* +rows-per-block=<int> ", text)
        assert re.search(r"--mark-phases +Marks every phase.\n +label=<str> +What to write. \(default: seen\)", text)


@pytest.mark.parametrize(
    ("flags", "dumps"),
    [
        ("--mlir-print-ir-before=cse,red-simplify", "Before red-simplify, Before CSE"),
        ("-mlir-print-ir-after=canonicalize", "After Canonicalizer"),
        (
            "--mlir-print-ir-before-all",
            "Before red-canonicalize, Before red-choose-arithmetic, Before red-simplify, Before CSE, "
            "Before Canonicalizer, Before red-segment",
        ),
        ("--mlir-print-ir-after-all --mlir-print-ir-after-change", "After red-canonicalize, After red-segment"),
        ("--mlir-print-ir-after-change", "After red-canonicalize, After red-segment"),
        ("--mlir-print-ir-after=cse --mlir-print-ir-after-change", ""),
        ("--mlir-print-ir-before=cse --mlir-print-ir-after=cse", "Before CSE, After CSE"),
    ],
)
def test_the_ir_is_printed_around_the_chosen_passes(tool, flags, dumps):
    printed = tool("sum.mlir", "--pass-pipeline=red-simplify,func.func(cse,canonicalize),red-segment", *flags.split())
    assert ", ".join(re.findall(r"IR Dump (\w+ \S+)", printed.err)) == dumps
    assert printed.err.count("red.reduce") == printed.err.count("IR Dump")


def test_dumps_follow_the_printing_flags(tool):
    printed = tool("sum.mlir", "--cse", "--mlir-print-ir-after-all", "--pretty", "--mlir-print-debuginfo")
    for text in printed:
        assert "%sum = red.reduce" in text and '"sum.mlir":3:10' in text


def test_the_ir_is_printed_around_a_pass_that_runs_on_kernels(tool):
    assert "llvm.func" in tool("sum.mlir", "--emit=llvm", "--mlir-print-ir-after=convert-gpu-to-nvvm").err


def test_bytecode_is_written_and_read(tool):
    tool("sum.mlir", "--red-split-domains", "--emit-bytecode", "-o", "sum.mlirbc")
    assert Path("sum.mlirbc").read_bytes().startswith(b"ML\xefR")
    assert tool("sum.mlirbc").out == tool("sum.mlir", "--red-split-domains").out


def test_options_are_given_in_flags_and_in_pipelines(tool):
    expected = tool("sum.mlir", "--schedule=cluster=2,threads=4x2,tma=true", "--red-split-domains").out
    assert tool("sum.mlir", "--red-select-schedule=cluster=2 threads=4,2 tma", "--red-split-domains").out == expected
    pipeline = "--pass-pipeline=builtin.module(red-select-schedule{threads={4,2} tma=1 cluster=2},red-split-domains)"
    printed = tool("sum.mlir", pipeline, "--dump-pass-pipeline")
    assert printed.out == expected
    dumped = printed.err.splitlines()[1]
    assert dumped.startswith("builtin.module(red-segment,red-outline-kernels,red-select-schedule{")
    assert tool("sum.mlir", f"--pass-pipeline={dumped}").out == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--red-select-schedule=thread=4"], "has no option 'thread'; did you mean 'threads'"),
        (["--red-select-schedule=vector=2,tma=true"], "takes vector=<int>, not .* separated by spaces"),
        (["--red-select-schedule=memory=disk"], r"takes memory=<registers\|shared"),
        (["--red-select-schedule=vector=2 vector=4"], "is given twice"),
        (["--red-select-schedule=vector=0"], "sum.mlir:1:1: error: the schedule's vector must be"),
        (["--red-split-domains", "--red-select-schedule=vector=2"], "already has its loops"),
        (["--mlir-print-ir-after=red-simplfy"], "did you mean 'red-simplify'"),
        (["--mlir-print-ir-before=csee"], "'csee' does not refer to a registered pass"),
        (["--emit-bytecode", "--emit=ptx"], "cannot go with"),
        (["--run-reproducer"], "sum.mlir is not a reproducer"),
        (["--load-pass-plugin=none.py"], "none.py: error: .* No such file"),
        (["--load-pass-plugin=sum.mlir"], "sum.mlir:1: error: .* SyntaxError"),
    ],
)
def test_a_bad_flag_is_refused(tool, words, message):
    assert re.search(message, tool("sum.mlir", *words, status=1).err)


def test_a_plugin_adds_flags_and_names(tool):
    assert 'my.label = "seen"' in tool("sum.mlir", "--mark-phases", LOAD).out
    assert 'my.label = "a, b"' in tool("sum.mlir", LOAD, '--pass-pipeline=cse,mark-phases{label="a, b"}').out
    assert "registered pass" in tool("sum.mlir", "--mark-phases", status=1).err
    Path("plugin.py").write_text(PLUGIN.replace("mark-phases", "red-segment"))
    assert "that name is taken" in tool("sum.mlir", LOAD, status=1).err


@pytest.mark.parametrize("is_local", [False, True])
def test_a_reproducer_fails_as_the_pipeline_did(tool, is_local):
    flags = ["--mlir-pass-pipeline-crash-reproducer=r.mlir", *["--mlir-pass-pipeline-local-reproducer"] * is_local]
    tool("sum.mlir", LOAD, "--cse", "--mark-phases", *flags)
    assert not Path("r.mlir").exists()
    failure = tool("sum.mlir", LOAD, "--cse", "--mark-phases=fail label='é é'", *flags, status=1).err.splitlines()
    assert failure == ["sum.mlir:3:10: error: cannot mark é é", "note: reproducer generated at `r.mlir`"]
    text = Path("r.mlir").read_text()
    assert ("red.phase" in text, "cse," in text) == (is_local, not is_local)
    assert tool("r.mlir", LOAD, "--run-reproducer", status=1).err.splitlines() == failure[:1]
    assert 'kind = "sum"' in tool("r.mlir").out


def source_lines(ptx):
    files = dict(re.findall(r'\.file\s+(\d+) "(.*)"', ptx))
    return {(Path(files[file]).name, int(line)) for file, line in re.findall(r"\.loc\s+(\d+) ([1-9]\d*)", ptx)}


def test_line_info_names_the_lines_of_an_mlir_file(tool):
    assert ".loc" not in tool("sum.mlir", "--emit=ptx").out
    assert ("sum.mlir", 3) in source_lines(tool("sum.mlir", "--emit=ptx", "--line-info").out)


def test_line_info_names_the_lines_of_a_fusion():
    def body(x):
        grown = rs.exp(x)
        return rs.sum(grown, axis=-1)

    module = rs.fusion(body).compile(rs.Spec((4, 64), rs.float32), target="sm_90a")._program.module().operation
    request_line_info(module)
    (ptx,), first = compiler.to_ptx(module), inspect.getsourcelines(body)[1]
    assert {("test_opt.py", first + 1), ("test_opt.py", first + 2)} <= source_lines(ptx)
    assert {file for file, _ in source_lines(ptx)} == {"test_opt.py"}


def names(manager):
    return manager.completed().removeprefix("builtin.module(").removesuffix(")").split(",")


def test_the_pass_manager_adds_only_what_is_missing():
    assert rs.PassManager.default().completed() == str(rs.PassManager.default())
    assert names(rs.PassManager.parse("red-split-domains"))[-2:] == ["red-select-schedule", "red-split-domains"]
    for between, count in (("red-select-schedule", 1), ("cse", 2), ("red-simplify", 2)):
        assert names(rs.PassManager.parse(f"red-segment,{between},red-select-schedule")).count("red-segment") == count


def test_needs_that_cannot_be_met_are_refused():
    first, second = (module_pass(name, needs=[need])(lambda module: None) for name, need in ("ab", "ba"))
    with pytest.raises(rs.CompileError, match="'a' needs a pass 'b'"):
        rs.PassManager().add(first).run(rs.parse(SUM))
    with pytest.raises(rs.CompileError, match="need each other"):
        rs.PassManager().add(first).add(second).run(rs.parse(SUM))


def test_each_kind_of_option_is_read_and_printed():
    seen = []

    @module_pass("take")
    def take(module, *, rate=0.5, mode: Annotated[Literal["a", "b"], ""] = "a", words: list[str] | None = None):
        seen.append((rate, mode, words))

    manager = rs.PassManager(plugins=[take]).add("take,take{rate=2 mode=b words=x,y}")
    rs.PassManager(plugins=[take]).add(str(manager)).run(rs.parse(SUM))
    assert seen == [(0.5, "a", None), (2.0, "b", ["x", "y"])]
