"""redsched-bench --graphs and --models."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from redsched.tools import bench

import redsched as rs
from redsched.bench import beyond_cases, graph_cases, graphs, measure, models, random_cases


def test_every_case_runs_and_its_results_match_its_reference_in_shape(monkeypatch):
    monkeypatch.setattr(graphs, "DEVICE", "meta")
    for case in (*graph_cases.CASES, *beyond_cases.CASES):
        results, reference = graphs.step_for(case, "eager")(), graphs.reference_for(case)
        assert [each.shape for each in results] == [each.shape for each in reference], case
        assert not {each.dtype for each in reference} & {torch.bfloat16, torch.float32}, case
        assert len(results) > 1 or not case.trains, case


@pytest.mark.parametrize(
    "case",
    [case for case in (*graph_cases.CASES, *beyond_cases.CASES) if graphs.fusion_for(case) and not case.trains],
    ids=str,
)
@pytest.mark.sweep("case", one_in=3)
def test_a_case_written_as_a_fusion_has_the_same_results_in_shape_and_type(case):
    function, inputs = case.build("meta")
    kernel = graphs.fusion_for(case).compile(*(rs.Spec(each.shape, each.dtype) for each in inputs))
    results = graphs.make_step(function, inputs, trains=False)()
    assert [(slot.shape, f"torch.{slot.dtype}") for slot in kernel.plan.results] == [
        (each.shape, str(each.dtype)) for each in results
    ]


def test_filters_choose_cases(capsys):
    assert bench.main(["--graphs", "--list", "block_r", "jsd"]) == 0
    assert capsys.readouterr().out.splitlines() == ["jsd", "jsd with backward", "block_resnet with backward"]


def test_the_summary_gives_means_and_failures():
    def row(name, theirs, ours):
        return {"case": name, "kind": "small", "eager": {}, "inductor": theirs, "redsched": {"device_us": ours}}

    rows = [row("a", {"device_us": 80}, 10), row("b", {"device_us": 10}, 20), row("c", {"problem": "no code"}, 5)]
    assert graphs.summary(rows) == [
        "2 small cases, device: 2.000 of Inductor's speed, and 0.50 at least (b)",
        "c fails with inductor: no code",
    ]


@pytest.mark.gpu
def test_a_case_is_measured_three_ways(tmp_path):
    assert bench.main(["--graphs", "llama_rms_norm with", "--jobs", "2", "--json", str(tmp_path / "out.json")]) == 0
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert row["redsched"]["regions"] == 2
    assert all(row[way]["error"] < 0.01 < row[way]["device_us"] and row[way]["peak_mib"] > 128 for way in graphs.WAYS)


@pytest.mark.gpu
def test_a_time_counts_the_kernels_before_an_inverted_mask():
    x, mask = torch.ones(2**26, device="cuda"), torch.ones(8, dtype=torch.bool, device="cuda")
    alone = measure.device_seconds(x.exp)
    assert measure.device_seconds(lambda: (x.exp(), ~mask, x.exp(), ~mask, x.exp())) > 2.5 * alone


def test_random_cases_run_and_have_a_reference_in_float64(monkeypatch):
    monkeypatch.setattr(graphs, "DEVICE", "meta")
    cases = list(map(random_cases.draw, range(60)))
    for case in cases:
        results, reference = graphs.step_for(case, "eager")(), graphs.reference_for(case)
        assert [(each.shape, torch.float64) for each in results] == [(each.shape, each.dtype) for each in reference]
        x = case.build("meta")[1][0]
        assert random_cases.LEAST_BYTES <= x.nbytes <= random_cases.MOST_BYTES and x.shape == case.shape
        assert x.is_contiguous() == (case.layout == "dense"), case
    assert len({case.layout for case in cases}) == 4 and cases == list(map(random_cases.draw, range(60)))


def test_a_seed_names_the_same_case_in_every_release(capsys):
    assert bench.main(["--random", "1000:1120", "--list", "1086:", "1055:"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "1055: plain>group_norm>plain 16x96x112x112 channels_last bfloat16, trained",
        "1086: plain>cumsum[1]>relu 256x2048x80 dense float32, trained",
    ]


@pytest.mark.parametrize("words", ["--random 5:5", "--random x"])
def test_bad_seeds_are_refused(words, capsys):
    assert bench.main([*words.split(), "--list"]) != 0
    assert "--random takes" in capsys.readouterr().err


@pytest.mark.gpu
def test_random_cases_are_measured(tmp_path):
    assert bench.main(["--random", "0:2", "--jobs", "2", "--json", str(tmp_path / "out.json")]) == 0
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert len(rows) == 2 and all(row["redsched"]["device_us"] > row["limit_us"] / 2 for row in rows)


def test_models_are_listed_and_take_no_other_case(capsys):
    assert bench.main(["--models", "--list", "gpt", "vit"]) == 0
    assert capsys.readouterr().out.splitlines() == ["vit_base", "gpt2"]
    assert bench.main(["--models", "--case", "softmax 4x4 float32"]) != 0
    assert "--models runs its own cases" in capsys.readouterr().err


def test_models_are_started_again_with_the_same_caches_and_printed_before_their_processes_end(monkeypatch, capsys):
    folders, printed = [], []

    class Worker(ThreadPoolExecutor):
        def __init__(self, count, context, setup, arguments):
            super().__init__(count)
            folders.append(arguments[0])

        def shutdown(self):
            printed.append(capsys.readouterr().out)
            super().shutdown()

    for name, stand_in in {
        "ProcessPoolExecutor": Worker,
        "_first_steps": lambda name, way: {"compile_seconds": 60, "loss": 1},
        "_on_device": lambda name, way: {"peak_mib": 1, "device_ms": 1},
        "_wall_milliseconds": lambda name, way: 2,
        "_first_step": lambda name, way: 7 + models.WAYS.index(way),
    }.items():
        monkeypatch.setattr(models, name, stand_in)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "no GPU")
    (row,) = models.run(["gpt2"])["rows"]
    assert [row[way]["warm_seconds"] for way in models.WAYS] == [7, 8]
    assert folders[0] != folders[1] and folders[:2] == folders[2:]
    assert len(printed) == 4 and "| gpt2 | 7.0 / 8.0 |" in "".join(printed)
