import importlib.util

import pytest


class _Skipped(pytest.Module):
    def collect(self):
        pytest.skip('needs PyTorch: pip install ".[torch-test]"')


def pytest_pycollect_makemodule(module_path, parent):
    return None if importlib.util.find_spec("torch") else _Skipped.from_parent(parent, path=module_path)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """CPU tensors go through the simulator."""
    import torch

    if request.param == "cpu":
        monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param
