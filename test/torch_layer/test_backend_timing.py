"""The backend's choices by timing: with a stand-in clock on the simulator, and with the real one on a GPU."""

import json
import logging
import subprocess
import sys
import time

import pytest
import torch
from quick_backend import programs, without_inductor
from torch._inductor import config
from torch._inductor.runtime.benchmarking import benchmarker
from torch.nn import functional

import redsched as rs
from redsched.torch.backend import competition, fixed_sizes, program, rival, timing, trials, verdicts

FASTER = {"redsched.take": "faster"}
UNCACHED = FASTER | {"fx_graph_cache": False}
SLOW = 1000.0  # far above the limit of any tensor here


@pytest.fixture(autouse=True)
def nothing_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("REDSCHED_CACHE_DIR", str(tmp_path))
    trials._known.clear()
    torch.compiler.reset()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


class Clock:
    """Makes each call, and gives the time that a test has set for its kind."""

    def __init__(self):
        self.times, self.kinds, self.calls = {"default": SLOW, "other": 2 * SLOW, "inductor": 2 * SLOW}, [], []

    def __call__(self, call, device):
        loaded = getattr(getattr(call, "func", None), "__self__", None)
        self.calls.append((call, call()))
        self.kinds.append(
            "inductor" if loaded is None else "other" if loaded.fixed and loaded.fixed._tuned else "default"
        )
        return self.times[self.kinds[-1]]


@pytest.fixture
def clock(monkeypatch, request):
    """Times every region. Inductor's code is stood in for too, unless the test asks for `real_inductor`."""
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    monkeypatch.setattr(verdicts, "_LEAST_TIMED", 0)
    monkeypatch.setattr(verdicts, "_CALL_MICROSECONDS", 0)
    monkeypatch.setattr(verdicts, "_SECONDS", 1e9)
    monkeypatch.setattr(timing, "is_allowed", lambda device: True)
    monkeypatch.setattr(timing, "has_room", lambda device, size: True)
    monkeypatch.setattr(timing, "device_name", str)
    monkeypatch.setattr(timing, "calibrate", lambda device: timing.Calibration(2.0, 3e6))
    monkeypatch.setattr(timing, "microseconds", clock := Clock())
    if "real_inductor" not in request.fixturenames:
        monkeypatch.setattr(rival, "compile_with_inductor", lambda *arguments: lambda: None)
    return clock


@pytest.fixture
def real_inductor():
    """Leaves Inductor's own code in the `clock`."""


def softmax(x):
    return x.softmax(-1)


def taken(function, *args, dynamic=False):
    """The regions that are taken, once the result has been checked."""
    torch.compiler.reset()
    graphs = []
    got = torch.compile(function, backend=without_inductor(graphs, FASTER), dynamic=dynamic)(*args)
    torch.testing.assert_close(got, function(*args))
    return programs(graphs[0])


@pytest.mark.parametrize(("theirs", "count"), [(2 * SLOW, 1), (SLOW / 2, 0)])
def test_the_faster_compiler_gets_the_region(clock, theirs, count):
    clock.times["inductor"] = theirs
    texts = taken(softmax, torch.randn(8, 256))
    assert len(texts) == count and not any("tuned" in text for text in texts)
    assert clock.kinds[0] == "default" and "other" in clock.kinds and clock.kinds[-1] == "inductor"


def test_inductors_code_chooses_its_launch_settings_by_the_same_clock(clock, monkeypatch):
    answers = []

    def code_that_tunes_itself():
        answers.append(benchmarker.benchmark(fn=lambda: None, device="cuda", rep=40))

    monkeypatch.setattr(rival, "compile_with_inductor", lambda *arguments: code_that_tunes_itself)
    taken(softmax, torch.randn(8, 256))
    assert answers == [clock.times["inductor"] / 1e3]
    assert "benchmark_gpu" not in vars(benchmarker)


def test_a_region_near_its_limit_is_compared_with_nothing(clock):
    clock.times["default"] = 2.0
    assert taken(softmax, torch.randn(8, 256)) and clock.kinds == ["default"]


@pytest.mark.parametrize(("seconds", "count"), [(1e9, 0), (0, 1)])
def test_inductors_least_time_is_relied_on_only_once_time_is_short(clock, monkeypatch, seconds, count):
    monkeypatch.setattr(verdicts, "_SECONDS_OF_DOUBT", seconds)
    monkeypatch.setattr(competition, "inductor_microseconds", lambda *arguments: 2 * SLOW)
    clock.times["inductor"] = SLOW / 2
    assert len(taken(softmax, torch.randn(8, 256))) == count


def test_a_reduced_axis_of_one_element_adds_nothing_to_inductors_least_time(clock, monkeypatch):
    estimate, times = competition.inductor_microseconds, []
    monkeypatch.setattr(competition, "inductor_microseconds", lambda *args: times.append(estimate(*args)) or times[-1])
    for dims in ((2,), (0, 2)):
        assert taken(lambda x, dims=dims: x - x.amax(dims, keepdim=True), torch.randn(1, 8, 256))
    assert times[:2] == times[2:]


def test_a_short_region_is_not_timed(clock, monkeypatch):
    monkeypatch.setattr(verdicts, "_LEAST_TIMED", 8)
    taken(softmax, torch.randn(8, 256))
    assert not clock.kinds


def test_a_faster_schedule_is_kept_for_just_the_layout_that_was_timed(clock):
    clock.times |= {"other": SLOW / 4, "inductor": SLOW / 2}
    (text,) = taken(softmax, x := torch.randn(8, 256))
    data = json.loads(text)
    tuned, plain = program.load(text), program.load(json.dumps(data | {"tuned": None}))
    assert tuned.fixed.kernel_for([x]).ptx != plain.fixed.kernel_for([x]).ptx
    other = torch.randn(256, 8).t()
    assert tuned.fixed.kernel_for([other]).ptx == plain.fixed.kernel_for([other]).ptx


def test_a_faster_schedule_with_other_results_is_dropped(clock, monkeypatch):
    launch = program.RegionProgram.launch
    clock.times["other"] = SLOW / 4
    monkeypatch.setattr(
        program.RegionProgram,
        "launch",
        lambda self, *args: [each * (1.01 if self.fixed._tuned else 1) for each in launch(self, *args)],
    )
    (text,) = taken(softmax, torch.randn(8, 256))
    assert "other" in clock.kinds and "tuned" not in text


def test_equal_regions_are_timed_once_and_the_outcome_is_cached(clock):
    function = lambda x, w: softmax(softmax(x @ w) @ w) @ w  # noqa: E731
    args = torch.randn(8, 64), torch.randn(64, 64) / 8
    texts = taken(function, *args)
    assert len(texts) == 2 and clock.kinds.count("default") == clock.kinds.count("inductor") == 1
    clock.kinds.clear()
    trials._known.clear()  # as in another process
    assert taken(function, *args) == texts and not clock.kinds


def test_once_a_graphs_time_is_spent_a_slow_region_is_left(clock, monkeypatch):
    monkeypatch.setattr(verdicts, "_SECONDS", 1e-9)
    monkeypatch.setattr(verdicts, "_SECONDS_FOR_A_NODE", 0)
    (text,) = taken(lambda x, y: (softmax(x), softmax(y)), torch.randn(8, 64), torch.randn(8, 256))
    assert "256" in text and clock.kinds.count("inductor") == 1 and clock.kinds[-1] == "default"


@pytest.mark.parametrize(("error", "timed"), [(1e9, 2), (1e-9, 1)])
def test_once_a_graphs_time_is_spent_only_a_region_that_may_win_is_timed(clock, monkeypatch, error, timed):
    monkeypatch.setattr(verdicts, "_SECONDS", 1e-9)
    monkeypatch.setattr(verdicts, "_SECONDS_FOR_A_NODE", 0)
    monkeypatch.setattr(verdicts, "_ESTIMATE_ERROR", error)
    texts = taken(lambda x, y: (softmax(x), softmax(y)), torch.randn(8, 64), torch.randn(8, 256))
    assert clock.kinds.count("inductor") == 1 and clock.kinds.count("default") == timed
    assert "256" in texts[-1] and (len(texts) == 1 or timed == 1)  # the other is slow when timed


@pytest.mark.parametrize(("width", "compared"), [(8, 1), (128, 2)])
def test_a_small_part_of_a_graph_gets_less_time(clock, monkeypatch, width, compared):
    monkeypatch.setattr(verdicts, "_TIME_FOR_SMALL", 0)
    monkeypatch.setattr(verdicts, "_SECONDS_FOR_A_NODE", 0)
    taken(lambda x, y: (softmax(x), softmax(y)), torch.randn(8, width), torch.randn(8, 256))
    assert clock.kinds.count("inductor") == compared


def test_another_process_finds_a_regions_kernel_without_tracing(clock, monkeypatch):
    clock.times["other"] = SLOW / 4
    (text,) = taken(softmax, x := torch.randn(8, 256))
    first = program.RegionProgram(text).fixed.kernel_for([x])
    monkeypatch.setattr(fixed_sizes, "trace_function", None)
    (result,) = (again := program.RegionProgram(text)).fixed.run([x], x.device)
    torch.testing.assert_close(result, softmax(x))
    assert "tuned" in text and again.fixed.kernel_for([x]).ptx == first.ptx


@pytest.mark.parametrize("change", ["layout", "schedule", "mode", "line info", "lost PTX"])
def test_a_region_is_traced_again_for_anything_else(clock, monkeypatch, tmp_path, change):
    clock.times["other"] = SLOW / 4
    (text,) = taken(softmax, x := torch.randn(8, 256))
    program.RegionProgram(text).fixed.kernel_for([x])
    traces, trace = [], fixed_sizes.trace_function
    monkeypatch.setattr(fixed_sizes, "trace_function", lambda *args: traces.append(args) or trace(*args))
    monkeypatch.setattr("redsched.frontend.modes._batch_invariant", change == "mode")
    monkeypatch.setenv("REDSCHED_LINE_INFO", str(int(change == "line info")))
    for entry in tmp_path.iterdir():
        if change == "lost PTX" and '"ptx"' in entry.read_text():
            entry.unlink()
    text = json.dumps(json.loads(text) | {"tuned": None}) if change == "schedule" else text
    kernel = program.RegionProgram(text).fixed.kernel_for([x.t().contiguous().t() if change == "layout" else x])
    assert len(traces) == 1 and ".entry" in kernel.ptx


def test_the_backend_loads_no_slow_library_that_cached_kernels_can_do_without():
    slow = {"ml_dtypes", "mlir.dialects.linalg"}
    code = f"import sys, redsched.torch.backend; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("lacks", ["room", "memory", "Inductor's code"])
def test_what_cannot_be_timed_is_judged_without(clock, monkeypatch, caplog, lacks):
    def fail(*arguments):
        raise torch.OutOfMemoryError if lacks == "memory" else RuntimeError("no compiler")

    caplog.set_level(logging.INFO, "redsched.torch.backend")
    monkeypatch.setattr(timing, "has_room", lambda device, size: lacks != "room")
    monkeypatch.setattr(*((timing, "make_inputs") if lacks == "memory" else (rival, "compile_with_inductor")), fail)
    taken(softmax, torch.randn(8, 256))
    assert ("when timed, against at least" if lacks == "Inductor's code" else "by the estimate") in caplog.text


def test_a_default_that_was_slow_only_once_is_kept(clock, monkeypatch):
    def disturbed(call, device):
        return clock(call, device) * (3 if len(clock.calls) == 1 else 1)

    monkeypatch.setattr(timing, "microseconds", disturbed)
    (text,) = taken(softmax, torch.randn(8, 256))
    assert "other" in clock.kinds and "tuned" not in text


def test_sizes_that_vary_are_timed_as_in_the_first_call_with_the_default_schedule(clock):
    assert taken(softmax, torch.randn(6, 40), dynamic=True) and clock.kinds == ["default", "inductor"]
    assert clock.calls[0][1][0].shape == (6, 40)


def test_inputs_are_made_with_the_real_strides_and_valid_indices(clock):
    function = lambda x, index: x.log_softmax(-1).gather(-1, index).sum()  # noqa: E731
    x, index = torch.randn(40, 16)[:, 1:8], torch.randint(7, (40, 1))
    state, before = torch.get_rng_state(), x.clone()
    assert taken(function, x, index)
    call, (*_, are_in_range) = clock.calls[0]
    made, indices = call.args[0]
    assert made.stride() == x.stride() and made.data_ptr() % 16 == x.data_ptr() % 16 != 0 and made.isfinite().all()
    assert made.data_ptr() != x.data_ptr() and are_in_range and 0 < indices.max() < 7
    assert torch.equal(state, torch.get_rng_state()) and torch.equal(x, before)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.sweep("dynamic", one_in=2)
def test_inductors_code_for_a_region_gives_its_results(clock, real_inductor, dynamic):
    def function(x, index):
        y = functional.layer_norm(x, x.shape[-1:]).log_softmax(-1)
        return y * 2, y.gather(-1, index - 100).sum()  # no made-up index is in range

    x, index = torch.randn(24, 6).t().requires_grad_(), torch.randint(100, 124, (6, 1))
    got, want = torch.compile(function, backend="redsched", options=UNCACHED, dynamic=dynamic), function
    got, want = ((*(y := f(x, index)), *torch.autograd.grad(y[0].square().sum() + y[1], x)) for f in (got, want))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert clock.kinds.count("inductor") == clock.kinds.count("default") >= 2
    ours, theirs = (clock.calls[clock.kinds.index(kind)][1] for kind in ("default", "inductor"))
    for mine, other in zip(ours, theirs):
        if mine.shape == x.shape:
            torch.testing.assert_close(mine, other, check_stride=True)


@pytest.mark.slow(one_in=4)
def test_inductors_code_for_a_pooling_gets_offsets_within_its_windows(clock, real_inductor):
    """On a GPU, its assertion would end the process's use of the device."""
    x = torch.randn(1, 2, 6, 6, requires_grad=True)
    torch.compile(lambda x: functional.max_pool2d(x, 2), backend=without_inductor([], FASTER))(x).sum().backward()
    assert clock.kinds.count("inductor") == 2


@pytest.mark.parametrize("mode", ["usual", "deterministic", "Inductor's deterministic", "batch-invariant", "capture"])
def test_when_timing_is_allowed(monkeypatch, mode):
    monkeypatch.setattr(torch.cuda, "device", lambda device: torch.no_grad())
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: mode == "capture")
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: mode == "deterministic")
    monkeypatch.setattr("redsched.frontend.modes._batch_invariant", mode == "batch-invariant")
    with config.patch(deterministic=mode == "Inductor's deterministic"):
        assert timing.is_allowed(torch.device("cuda")) == (mode == "usual")
    assert not timing.is_allowed(torch.device("cpu"))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_inputs_of_any_type_agree_with_themselves_and_with_no_others(device, dtype):
    spec = rs.Spec((4, 64), dtype)
    a, b = timing.make_inputs([spec, spec], 1000, torch.device(device))
    assert timing.agree(a, a.clone()) and not timing.agree(a, b)


@pytest.mark.gpu
def test_the_clock_leaves_out_the_hosts_time():
    device = torch.device("cuda", torch.cuda.current_device())
    empty_call, bandwidth = timing.calibrate(device)
    assert 0 < empty_call < 20 and 1e5 < bandwidth < 2e7


@pytest.mark.gpu
def test_a_slow_host_does_not_count_in_inductors_autotuning():
    x = torch.zeros(8, device="cuda")

    def launch_late():
        end = time.perf_counter() + 200e-6
        while time.perf_counter() < end:
            pass
        x.add_(1)

    with timing.steady_autotuning():
        assert benchmarker.benchmark(fn=launch_late, device="cuda") < 0.1  # milliseconds


@pytest.mark.gpu
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [lambda x: x.cumsum(1), lambda x: x.softmax(0)], ids=["scan", "columns"])
def test_regions_are_timed_on_a_gpu(function, dynamic, caplog, monkeypatch):
    monkeypatch.setattr(verdicts, "_NEAR_LIMIT", 0)
    monkeypatch.setattr(verdicts, "_TIE", 0)
    caplog.set_level(logging.INFO, "redsched.torch.backend")
    x, upstream = torch.randn(64, 49, 3072, device="cuda", requires_grad=True), torch.randn(64, 49, 3072, device="cuda")
    state, compiled = torch.cuda.get_rng_state(), torch.compile(function, backend="redsched", dynamic=dynamic)
    got, want = ((y := f(x), *torch.autograd.grad(y, x, upstream)) for f in (compiled, function))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert "when timed, against" in caplog.text and "could not time" not in caplog.text
    assert any("inductor" in figures for figures in trials._known.values())
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.gpu
def test_nothing_is_timed_in_deterministic_mode(caplog):
    caplog.set_level(logging.INFO, "redsched.torch.backend")
    torch.use_deterministic_algorithms(True)
    try:
        torch.compile(softmax, backend="redsched")(torch.randn(8192, 4096, device="cuda"))
    finally:
        torch.use_deterministic_algorithms(False)
    assert "by the estimate" in caplog.text and not trials._known
