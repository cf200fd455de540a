"""Generated cases that move with the run's seed: a few, and many more with --all."""

import subprocess
import sys

import chain_generator
import generator
import group_generator
import mutator
import product_generator
import pytest


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulator", "gpu"])
@pytest.mark.parametrize("batch", range(40))
@pytest.mark.sweep("batch", one_in=40)
def test_random_fusions(first_seed, batch, gpu, report):
    if gpu:
        pytest.importorskip("cupy")
    outcomes = [generator.attempt((first_seed + 10 * batch + number, gpu)) for number in range(10)]
    assert not [each for each in outcomes if isinstance(each[1], str)]
    report(generator.summary([kinds for _, kinds in outcomes]))


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulator", "gpu"])
@pytest.mark.parametrize("number", range(64))
@pytest.mark.sweep("number", one_in=16)
def test_random_groups(first_seed, number, gpu):
    if gpu:
        pytest.importorskip("cupy")
    group_generator.run_case(first_seed + number, gpu)


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulator", "gpu"])
@pytest.mark.parametrize("number", range(48))
@pytest.mark.sweep("number", one_in=16)
def test_random_products(first_seed, number, gpu):
    if gpu:
        pytest.importorskip("cupy")
    product_generator.run_case(first_seed + number, gpu)


@pytest.mark.parametrize("gpu", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulator", "gpu"])
@pytest.mark.parametrize("number", range(96))
@pytest.mark.sweep("number", one_in=16)
def test_random_chains(first_seed, number, gpu):
    chain_generator.run_case(first_seed + number, gpu)


@pytest.mark.parametrize("batch", range(40))
@pytest.mark.sweep("batch", one_in=40)
def test_mutated_input(first_seed, batch, report):
    first = first_seed + 50 * batch
    done = subprocess.run([sys.executable, mutator.__file__, str(first), "50"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-1000:]
    report(done.stdout.strip())
