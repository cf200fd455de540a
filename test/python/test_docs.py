"""The Python in the manual and the example run as written."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_python(page, monkeypatch):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        scope = {}
        exec(code, scope)
        assert "rs" in scope


def test_the_cross_entropy_example(capsys):
    runpy.run_module("redsched.examples.cross_entropy", run_name="__main__")
    assert "the loss and the gradient match NumPy in float64" in capsys.readouterr().out
