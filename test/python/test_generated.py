"""A seeded few of the generated cases, and many more with --all."""

import subprocess
import sys

import generator
import mutator
import pytest

slow = pytest.mark.slow
BATCHES = [0, *(pytest.param(first, marks=slow) for first in range(20, 400, 20))]


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulator", "gpu"])
@pytest.mark.parametrize("first", BATCHES)
def test_random_fusions(first, gpu, report):
    if gpu:
        pytest.importorskip("cupy")
    outcomes = [generator.attempt((seed, gpu)) for seed in range(first, first + 20)]
    assert not [each for each in outcomes if isinstance(each[1], str)]
    report(generator.summary([kinds for _, kinds in outcomes]))


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=slow) for first in range(50, 2000, 50))])
def test_mutated_input(first, report):
    done = subprocess.run([sys.executable, mutator.__file__, str(first), "50"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-1000:]
    report(done.stdout.strip())
