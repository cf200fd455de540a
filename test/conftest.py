import collections
import os
import tempfile
import zlib

import pytest

FEW_CASES = 3  # a test with more runs a seeded quarter of them, but at least so many, unless --all is given
# The two promises, the bugs that were found once, ptxas, and what is checked file by file always run whole.
ALWAYS_WHOLE = ("compatibility", "assembles", "faults", "captures", "test_lit", "test_docs", "snapshots", "spellings")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests, and more generated cases")


def pytest_configure(config):
    # Every run compiles for itself, and leaves nothing in the user's cache.
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="redsched-test-")
        config.add_cleanup(folder.cleanup)
        os.environ["REDSCHED_CACHE_DIR"] = folder.name


def _left_out_of_subset(items):
    cases = collections.defaultdict(list)
    for item in items:
        name = item.nodeid.partition("[")[0]
        if not (any(word in name for word in ALWAYS_WHOLE) or {"gpu", "slow"} & {m.name for m in item.iter_markers()}):
            cases[name].append(item)
    for group in cases.values():
        yield from sorted(group, key=lambda item: zlib.crc32(item.name.encode()))[max(FEW_CASES, len(group) // 4) :]


def pytest_collection_modifyitems(config, items):
    from redsched.runtime import driver

    for item in list(_left_out_of_subset(items)):
        item.add_marker(pytest.mark.slow)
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
