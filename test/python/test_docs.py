"""The manual's code runs as written and prints what it shows, and its references are those of the code."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from redsched.tools import opt, run

import redsched as rs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TOOLS = {"redsched-opt": opt.main, "redsched-run": run.main}
REFERENCES = runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"]


def pages_with(text):
    return pytest.mark.parametrize("page", [page for page in PAGES if text in page.read_text()], ids=lambda p: p.name)


@pages_with("```python")
@pytest.mark.sweep("page", one_in=2)
def test_the_manuals_python(page, monkeypatch):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        for package in (each for each in ("torch", "torch_mlir") if each in code):
            pytest.importorskip(package)
        exec(code, scope := {})
        assert "rs" in scope or "torch" in scope


@pages_with("```sh\nredsched-opt")
def test_the_manuals_commands(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for commands, shown in re.findall(r"```sh\n(redsched-.*?)```(?:\n```\w+\n(.*?)```)?", page.read_text(), re.DOTALL):
        for tool, *words in map(shlex.split, commands.splitlines()):
            assert TOOLS[tool](words) == ("error:" in shown)
        printed = iter("".join(capsys.readouterr()).splitlines())
        for line in shown.splitlines():
            pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
            assert any(re.fullmatch(pattern, each.strip()) for each in printed), line


@pages_with("](")
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / path).exists(), path
        titles = re.sub(r"[`.]", "", (page.parent / path).read_text().lower()) if heading else ""
        assert not heading or f"# {heading.replace('-', ' ')}\n" in titles, heading


@pytest.mark.parametrize("name", REFERENCES)
def test_the_references_are_current(name):
    if name == "api.md":
        pytest.importorskip("torch")
    assert (ROOT / "docs" / name).read_text() == REFERENCES[name](), "run python docs/generate.py"


def test_the_cross_entropy_example(capsys):
    runpy.run_module("redsched.examples.cross_entropy", run_name="__main__")
    assert "the loss and the gradient match NumPy in float64" in capsys.readouterr().out


def test_a_step_of_the_k_means_example():
    from redsched.examples.kmeans import step

    points = np.random.default_rng(0).standard_normal((100, 16)).astype(rs.bfloat16.numpy)
    centres = np.concatenate([points[:5], points[:1] + 50])  # the last gets no point
    distances = ((points.astype(float)[:, None] - centres.astype(float)) ** 2).sum(2)
    moved, nearest, spread = step.compile(points, centres, target="sm_90a").simulate(points, centres)
    assert nearest.tolist() == distances.argmin(1).tolist() and spread == pytest.approx(distances.min(1).mean())
    means = [points[nearest == each].astype(float).mean(0) for each in range(5)]
    np.testing.assert_allclose(moved.astype(float), [*means, centres[5].astype(float)], rtol=2**-8)


@pytest.mark.slow
def test_the_graph_attention_example(capsys, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr("sys.argv", ["graph_attention.py"])
    runpy.run_module("redsched.examples.graph_attention", run_name="__main__")  # which compares the two itself
    losses = [float(each) for each in re.findall(r"loss (\S+) with the fusion", capsys.readouterr().out)]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.slow
def test_the_training_example(capsys, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    monkeypatch.setattr("sys.argv", ["train_llama.py", "--tiny", "--backends", "eager,redsched"])
    runpy.run_path(str(ROOT / "examples/train_llama.py"), run_name="__main__")
    assert float(re.search(r"within (\S+) of eager", capsys.readouterr().out)[1]) < 2**-8
