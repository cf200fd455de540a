import backend_generator
import pytest


@pytest.mark.parametrize("seed", [5, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (*range(5), 8))])
def test_generated_programs(device, seed):
    counts, report = backend_generator.check(seed, device)
    assert report is None, report
    assert counts["regions taken"] and counts["calls that match"] >= 9
