"""A change to a schedule or to the PTX is never an accident."""

import every_path
import pytest
import snapshots

ADVICE = "if this change is meant, run python test/snapshots.py, and explain the difference in the commit"


@pytest.mark.parametrize("name", every_path.PATHS)
@pytest.mark.sweep("name", one_in=3)
def test_each_kind_of_kernel(name):
    assert snapshots.of_kind(name) == snapshots.stored()[name], ADVICE


def test_each_benchmark_row():
    pytest.importorskip("torch", reason="the benchmark needs PyTorch")
    from redsched.bench.workloads import TABLE

    stored = snapshots.stored()
    assert [snapshots.of_benchmark_row(case) for case in TABLE] == [stored[str(case)] for case in TABLE], ADVICE
