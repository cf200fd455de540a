import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """CPU tensors go through the simulator."""
    import torch

    if request.param == "cpu":
        monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param
