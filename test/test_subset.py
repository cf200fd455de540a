"""The default run's choice of cases, tried on a small suite of its own."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import subset

SUITE = """
import pytest

@pytest.mark.parametrize("operation", range(12))
def test_table(operation): pass

@pytest.mark.parametrize("operation", ["sum", "max"])
@pytest.mark.parametrize("width", range(8))
@pytest.mark.sweep("width")
def test_sweep(operation, width): pass

@pytest.mark.parametrize("number", range(3))
@pytest.mark.slow
def test_slow(number): pass

@pytest.mark.parametrize("number", range(100))
@pytest.mark.slow(one_in=2)
def test_half(number): pass

@pytest.mark.parametrize("number", [pytest.param(0, marks=pytest.mark.slow(one_in=10**9))])
@pytest.mark.slow(one_in=1)
def test_rare(number): pass
"""


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "test").mkdir()
    for name in ("pyproject.toml", "test/conftest.py", "test/subset.py"):
        shutil.copy(subset.ROOT / name, tmp_path / name)
    (tmp_path / "test/test_small.py").write_text(SUITE)
    return tmp_path


def run_tests(suite, *arguments):
    """The cases that passed, and the seed that was printed."""
    command = [sys.executable, "-m", "pytest", "-q", "-rp", *arguments]
    output = subprocess.check_output(command, cwd=suite, text=True, env=os.environ | {"PYTEST_ADDOPTS": ""})
    return set(re.findall(r"PASSED \S+::(\S+)", output)), re.search(r"--seed (\d+)", output)[1]


def test_tables_run_whole_and_the_printed_seed_repeats_a_run_in_any_worker(suite):
    passed, seed = run_tests(suite)
    assert [sum(word in name for name in passed) for word in ("table", "sum", "max")] == [12, 2, 2]
    assert 20 < sum("half" in name for name in passed) < 80
    assert "test_rare[0]" not in passed
    (suite / "test/more.py").write_text("changed = True")
    assert str(subset.seed_of_tree(suite)) != seed
    assert run_tests(suite, "--seed", seed, "-n", "2") == (passed, seed)
    assert len(run_tests(suite, "--all")[0]) == 12 + 16 + 3 + 100 + 1


def test_every_case_of_this_run_has_its_turn(request):
    waiting = set(request.session.items)
    for seed in range(1000):
        waiting &= set(subset.left_out(request.session.items, seed))
        if not waiting:
            break
    assert not waiting


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_seed_moves_with_the_commit(suite):
    git, seeds = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"], []
    subprocess.run([*git, "init", "-q"], cwd=suite, check=True)
    for message in ("first", "second"):
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", message], cwd=suite, check=True)
        seeds += subset.seed_of_tree(suite), subset.seed_of_tree(suite)
    assert seeds[0] == seeds[1] != seeds[2] == seeds[3]
