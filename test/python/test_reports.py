"""What explain() and the benchmark say."""

import json
import re

import pytest
from redsched.tools import bench

import redsched as rs
from redsched.bench import summary
from redsched.driver import resources


def softmax(rows):
    return rs.ops.softmax.compile(rs.Spec((rows, 131072), rs.bfloat16), target="sm_90a")


def test_the_floor_and_the_occupancy_need_no_assembler(monkeypatch):
    monkeypatch.setattr(resources, "measure", lambda *args: {})
    monkeypatch.setattr(resources.driver, "is_available", lambda: False)
    assert f"floor on time: {4096 * 131072 * 4 / 3350e3:.1f} us, to move" in softmax(4096).explain()
    text = softmax(None).explain()
    assert "641.0 us, with s0 = 4096" in text and "registers and spills: unknown" in text
    assert "at most 6 blocks an SM, 24 of 64 warps, limited by shared memory" in text


def skip_unless_installed(assembler):
    """Only an assembler that says nothing at all is missing. A log that cannot be read must fail the test."""
    if assembler != "driver" and not getattr(resources, f"_{assembler}")(softmax(4096).ptx, "sm_90a"):
        pytest.skip(f"{assembler} is not installed")


def test_the_log_of_ptxas_is_read(monkeypatch):
    log = """ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'red_f_1' for 'sm_90a'
ptxas info    : Function properties for red_f_1
    16 bytes stack frame, 12 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 128 registers, used 1 barriers, 16 bytes cumulative stack size
ptxas info    : Compiling entry function 'red_f_0' for 'sm_90a'
ptxas info    : Function properties for red_f_0
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 30 registers, used 0 barriers
"""
    monkeypatch.setattr(resources, "_ptxas", lambda *args: log)
    usages = resources.measure("", "sm_90a", ["red_f_0", "red_f_1"])
    assert usages == {"red_f_0": (30, 0, "ptxas"), "red_f_1": (128, 12, "ptxas")}


@pytest.mark.parametrize("source", ["ptxas", "nvjitlink", pytest.param("driver", marks=pytest.mark.gpu)])
def test_registers_and_spills(source, monkeypatch):
    skip_unless_installed(source)
    for other in {"ptxas", "nvjitlink", "driver"} - {source}:
        monkeypatch.setattr(resources, f"_{other}", lambda *args: "")
    found = re.search(r"(\d+) registers a thread, (\d+) bytes of spills \((.*)\)", softmax(4096).explain())
    assert found and source in found[3].lower()
    assert 16 < int(found[1]) <= 96 and found[2] == "0"


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("width", [768, 4097, 23040, 50257, 65536])
def test_norm_backward_does_not_spill(width):
    skip_unless_installed("driver" if resources.driver.is_available() else "ptxas")
    matrix, column, row = (rs.Spec(shape, rs.bfloat16) for shape in ((None, width), (width,), (None,)))
    kernel = rs.ops.layer_norm_backward.compile(matrix, matrix, column, *[rs.Spec(row.shape, rs.float32)] * 2)
    usages = resources.measure(kernel.ptx, kernel.target.chip, [step.kernel for step in kernel.plan.steps])
    assert [usage.spilled_bytes for usage in usages.values()] == [0, 0]


def test_the_sum_of_four_sets_of_partials_does_not_spill():
    skip_unless_installed("driver" if resources.driver.is_available() else "ptxas")

    @rs.fusion
    def moments(x, y):
        centred = x.astype(rs.float32) - x.mean(-1, keepdims=True)
        return centred, *(each.sum(0).astype(x.dtype) for each in (centred, centred * x, centred * y, centred * x * y))

    kernel = moments.compile(*[rs.Spec((12608, 768), rs.bfloat16)] * 2, target="sm_90a")
    last = kernel.plan.steps[-1].kernel
    assert resources.measure(kernel.ptx, kernel.target.chip, [last])[last].spilled_bytes == 0


def rows(speeds):
    return [
        {"case": f"sum {width}", "workload": "sum", "dtype": "float32", "width": width, "bytes": 1e8}
        | {name: {"bandwidth": each, "error": 1e-3} for name, each in (("redsched", speed), ("eager", 1000))}
        for width, speed in enumerate(speeds, 1)
    ]


def test_the_summary_finds_the_worst_row_and_the_cliffs():
    text = "\n".join(summary.lines(rows([2000] * 4 + [500] + [2000] * 5), ["eager"]))
    assert "the least is 0.500 (sum 5)" in text and f"is {2**0.8:.3f}" in text and "neighbours: 5 (0.25)" in text


def test_saved_figures_are_plotted_without_a_gpu(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    (saved := tmp_path / "figures.json").write_text(json.dumps({"device": "A", "copy": 3000, "rows": rows([1, 2])}))
    assert bench.main(["--load", str(saved), "--plot", str(tmp_path / "plot.svg")]) == 0
    assert "copy" in (tmp_path / "plot.svg").read_text()
    saved.write_text("[]")
    assert bench.main(["--load", str(saved), "--plot", str(tmp_path / "plot.svg")]) == 1
    assert "does not hold bandwidths" in capsys.readouterr().err


def test_the_floor_counts_only_the_slice_that_is_read():
    def floor(body):
        text = rs.fusion(body).compile(rs.Spec((65536, 1024), rs.float32), target="sm_90a").explain()
        return float(text.rpartition("floor on time: ")[2].partition(" ")[0])

    assert floor(lambda x: x[:, :256].sum(-1)) == pytest.approx(floor(lambda x: x.sum(-1)) / 4, rel=0.02)


def test_a_buffer_is_read_once_however_many_slices_there_are():
    bodies = (lambda x: (x[:, 1:] - x[:, :-1]).sum(-1), lambda x: rs.concatenate([x[:, 32:], x[:, :32]], 1))
    for body in bodies:
        assert "reads 1048576 bytes" in rs.fusion(body).compile(rs.Spec((4096, 64), rs.float32)).explain()
    halves = rs.fusion(lambda x: (x[:, :8] * x[:, 32:40]).sum(-1))
    assert "reads 262144 bytes" in halves.compile(rs.Spec((4096, 64), rs.float32)).explain()
