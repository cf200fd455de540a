import os
import tempfile

import pytest
import subset


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case of every sweep, and every slow test")
    parser.addoption("--seed", type=int, help="chooses the default run's cases and the generated ones")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.option.seed = int(os.environ["REDSCHED_TEST_SEED"])
        return
    if config.option.seed is None:
        config.option.seed = subset.seed_of_tree()
    # Every run compiles for itself, and leaves nothing in the user's cache. Workers inherit the environment.
    folder = tempfile.TemporaryDirectory(prefix="redsched-test-")
    config.add_cleanup(folder.cleanup)
    os.environ |= {"REDSCHED_CACHE_DIR": folder.name, "REDSCHED_TEST_SEED": str(config.option.seed)}


def pytest_collection_modifyitems(config, items):
    from redsched.runtime import driver

    for item in items:
        if item.get_closest_marker("gpu") and not driver.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
    named = {argument.partition("::")[2] for argument in config.args}  # what is asked for by its name runs whole
    for item in [] if config.getoption("--all") else subset.left_out(items, config.option.seed):
        if not named & {item.name, item.originalname}:
            item.add_marker(pytest.mark.skip(reason="its turn comes with another --seed, or with --all"))


@pytest.fixture
def first_seed(request):
    """Where this run's generated cases start."""
    return request.config.option.seed


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    """Compiles a fusion for NumPy arrays and runs it: once on the simulator, and once on the GPU."""

    def run(fusion, *args, schedule=None, target="sm_90a", out=None, **kwargs):
        kernel = fusion.compile(*args, target=target, schedule=schedule, **kwargs)
        return (kernel.simulate if request.param == "simulator" else kernel)(*args, out=out, **kwargs)

    return run


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def launch(request):
    """Runs a kernel: once on the simulator, and once on the GPU."""
    return lambda kernel, *arguments: (kernel.simulate if request.param == "simulator" else kernel)(*arguments)


@pytest.fixture
def report(request):
    """Prints a line in the run's summary."""
    return lambda line: request.node.user_properties.append(("report", line))


def pytest_terminal_summary(terminalreporter):
    for outcome in terminalreporter.stats.get("passed", ()):
        for line in (value for name, value in outcome.user_properties if name == "report"):
            terminalreporter.write_line(line)
    terminalreporter.write_line(f"to run the same cases again: --seed {terminalreporter.config.option.seed}")
