import os
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests, and more generated cases")


def pytest_configure(config):
    # Every run compiles for itself, and leaves nothing in the user's cache.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="redsched-test-")
        config.add_cleanup(folder.cleanup)
        os.environ["REDSCHED_CACHE_DIR"] = folder.name


def pytest_collection_modifyitems(config, items):
    from redsched.runtime import driver

    for item in items:
        if item.get_closest_marker("gpu") and not driver.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        elif item.get_closest_marker("slow") and not config.getoption("--all"):
            item.add_marker(pytest.mark.skip(reason="slow; run with --all"))


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    """Compiles a fusion for NumPy arrays and runs it: once on the simulator, and once on the GPU."""

    def run(fusion, *args, schedule=None, target="sm_90a", out=None, **kwargs):
        kernel = fusion.compile(*args, target=target, schedule=schedule, **kwargs)
        return (kernel.simulate if request.param == "simulator" else kernel)(*args, out=out, **kwargs)

    return run


@pytest.fixture
def report(request):
    """Prints a line in the run's summary."""
    return lambda line: request.node.user_properties.append(("report", line))


def pytest_terminal_summary(terminalreporter):
    for outcome in terminalreporter.stats.get("passed", ()):
        for line in (value for name, value in outcome.user_properties if name == "report"):
            terminalreporter.write_line(line)
