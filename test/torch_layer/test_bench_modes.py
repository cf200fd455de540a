"""The modes of redsched-bench, on the CPU and the simulator, with made-up times."""

import json
from dataclasses import replace

import pytest
import torch
from redsched.tools import bench
from torch.overrides import TorchFunctionMode

import redsched as rs
from redsched.bench import direct, gradients, graphs, host, measure, random_cases, selection


class OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **{key: "cpu" if key == "device" else value for key, value in (kwargs or {}).items()})


@pytest.fixture
def measured(monkeypatch, tmp_path, capsys):
    """Gives a function from the tool's arguments to its rows. It checks that each row was printed under a heading."""
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    monkeypatch.setattr(bench.driver, "is_available", lambda: True)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    for name, value in {"is_available": True, "get_device_name": "no GPU", "synchronize": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    for name, value in {
        "device_seconds": 1e-3,
        "wall_seconds": 2e-3,
        "peak_bytes": 2**20,
        "copy_bandwidth": 1e9,
    }.items():
        monkeypatch.setattr(measure, name, lambda *args, value=value: value)

    def run(*words):
        with OnTheCpu():
            assert bench.main([*words, "--json", str(tmp_path / "figures.json")]) == 0
        rows = json.loads((tmp_path / "figures.json").read_text())["rows"]
        table = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
        assert len(table) == 2 + len(rows) and len({line.count("|") for line in table}) == 1
        return rows

    return run


def test_bandwidths(measured):
    (row,) = measured("--case", "softmax 4x125 float32", "--peers", "eager")
    assert row["redsched"]["bandwidth"] == row["eager"]["bandwidth"] == 4000 / 1e-3 / 1e9


def test_training(measured, monkeypatch):
    monkeypatch.setattr(gradients, "_liger", lambda: None)
    rows = measured("--training", "--case", "cross_entropy_grad 4x32 bfloat16")
    assert len(rows) == 5 and all(0 < row["error"] < 0.01 and row["peak_mib"] == 1 for row in rows)


def test_gradients(measured, monkeypatch):
    monkeypatch.setattr(gradients, "_logits", lambda *sizes: (torch.randn(4, 125), torch.arange(4)))
    rows = measured("--gradients", "scaled cross")
    assert [row["way"] for row in rows] == ["a mean", "divisor=", "a later division"]
    assert all(row["of_copy"] == 4000 / 1e-3 / 1e9 for row in rows)


def test_selection(measured, monkeypatch):
    monkeypatch.setattr(selection, "CASES", [replace(case, shape=(2, 64)) for case in selection.CASES[1:3]])
    filtered, drawn = measured("--selection")
    assert filtered["error"] < 1e-5 and drawn["error"] == 0 and drawn["case"].startswith("sample() 2x64")


SMALL = {
    "segment sum 2^26": ((300,), 7),
    "segment softmax": ((90, 8), 7),
    "norms, RoPE": (2, 3),
    "gradient of gathered": (2, 200),
    "top 50": ((2, 200), 5, torch.float32),
    "norm and": (64, 32),
    "forces": (40,),
    "Sinkhorn": (70,),
}


@pytest.mark.sweep("name")
@pytest.mark.parametrize("name", SMALL)
def test_direct_fusions(name, measured, monkeypatch):
    (ways,) = (case.func for key, case in direct.CASES.items() if key.startswith(name))
    monkeypatch.setattr(direct, "CASES", {name: lambda: ways(*SMALL[name])})
    errors = [row["error"] for row in measured("--direct") if row["error"] is not None]
    assert errors and max(errors) < 0.05


def test_random_cases_are_saved_as_they_come_and_worst_first(measured, monkeypatch, tmp_path, capsys):
    draw, times, saved = random_cases.draw, iter([10, 5, 10, 20, 10, 10]), []
    monkeypatch.setattr(random_cases, "draw", lambda seed: replace(case := draw(seed), shape=(4,) * len(case.shape)))
    monkeypatch.setattr(graphs, "DEVICE", "cpu")
    monkeypatch.setattr(measure, "device_seconds", lambda step: next(times))
    monkeypatch.setattr(bench, "write_file", lambda path, data: saved.append(json.loads(data)["rows"]))
    assert bench.main(["--random", "3:6", "--jobs", "1", "--json", str(tmp_path / "out.json")]) == 0
    assert [[row["seed"] for row in rows] for rows in saved] == [[3], [4, 3], [4, 5, 3], [4, 5, 3]]
    assert "3 cases: 1.000 of Inductor's speed, 0.50 at least\n1 below 0.95" in capsys.readouterr().out


def test_a_wrong_result_of_a_random_case_is_a_failure(measured, monkeypatch, capsys):
    case = random_cases.RandomCase(0, "plain", "sum", (1,), "plain", (4, 8), "dense", torch.float32, False)
    monkeypatch.setattr(random_cases, "draw", lambda seed: case)
    monkeypatch.setattr(graphs, "DEVICE", "cpu")
    monkeypatch.setattr(torch, "compile", lambda f, backend, **_: f if backend == "inductor" else lambda x: f(x) * 1.01)
    assert bench.main(["--random", "0", "--jobs", "1"]) == 1
    assert "fails with redsched: its error is 1.0e-02" in capsys.readouterr().out


def test_host(measured, monkeypatch):
    for name in ("_CALLS", "_ROUNDS", "_NEW_CALLS", "_NEW_ROUNDS", "_FIRST_NEW_ROWS"):
        monkeypatch.setattr(host, name, 2)
    monkeypatch.setattr(host, "forget_compilations", bench.contextlib.nullcontext)
    monkeypatch.setattr(host, "_TIME_A_LOAD", "print(0.5)")
    monkeypatch.setattr(rs, "to_device", torch.Tensor.numpy)
    (row,) = measured("--host", "--case", "softmax 4x32 float32")
    assert row["load_ms"] == 500 and min(row["later_us"], row["new_rows_us"], row["numba_us"]) > 0
