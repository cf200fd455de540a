"""torch.compile(backend="redsched")."""

import functools
import json
import logging
import os
import re
import subprocess
import sys

import pytest
import torch
from quick_backend import TAKE_ALL, programs, without_inductor
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional
from torch_helpers import assert_close, assert_matches, leaf

import redsched as rs
from redsched.torch.backend import compile_graph, regions


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "redsched.torch.backend")
    return lambda word: [line for line in caplog.messages if line.startswith(word)]


def own_norm(x, weight):
    z = x.float() if x.dtype != torch.float64 else x
    return (z * torch.rsqrt(z.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def own_loss(x, target):
    logp = (x / 0.7).log_softmax(-1)
    return -(logp.gather(-1, target[..., None])[..., 0] + 0.1 * (logp.exp() * logp).sum(-1)).mean()


def shifted_loss(x, target):
    wide = x.float() if x.dtype != torch.float64 else x
    return functional.cross_entropy(wide[:, :-1].reshape(-1, x.shape[-1]), target[:, 1:].flatten())


def two_layers(x, weight):
    for _ in range(2):
        x = x + own_norm(x, weight) @ torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    return x


def masked_softmax(x, weight):
    later = torch.arange(x.shape[-1], device=x.device) > torch.arange(x.shape[-2], device=x.device)[:, None]
    return (x * weight).masked_fill(later, -torch.inf).softmax(-1)


def channels_last_statistics(x, weight):
    images = x.view(*x.shape[:2], 4, -1).permute(0, 3, 1, 2)
    return functional.batch_norm(images, None, None, weight[: images.shape[1]], training=True).relu()


FUNCTIONS = {
    "own_norm": own_norm,
    "own_loss": own_loss,
    "shifted_loss": shifted_loss,
    "two_layers": two_layers,
    "masked_softmax": masked_softmax,
    "channels_last": channels_last_statistics,
    "layer_norm": lambda x, w: functional.layer_norm(x + x.flip(0), w.shape, w, w),
    "smoothed_loss": lambda x, t: functional.cross_entropy(x.flatten(0, 1), t.flatten(), label_smoothing=0.1),
    "extremes": lambda x, w: (*(x * w).max(-1), x.amin((0, 1)), x.argmin(), x.var(1), (x > 2).any(0), x.prod(0)),
    "bias_gradient": lambda x, w: functional.gelu(x + w) / x.shape[1],
}


def arguments(name, device, *rows, dtype=torch.float32, width=96):
    x = leaf(*rows, width, device=device, dtype=dtype)
    return x, torch.randint(width, rows, device=device) if "loss" in name else leaf(width, device=device, dtype=dtype)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.sweep("name", one_in=5)
def test_every_reduction_of_both_passes_is_taken(device, name, dynamic):
    function, graphs = FUNCTIONS[name], []
    compiled = torch.compile(function, backend=without_inductor(graphs), fullgraph=True)
    for rows in [(3, 5), (6, 7)][: 1 + dynamic]:
        args = arguments(name, device, *rows)
        for arg in (arg for arg in args if dynamic and arg.dim() > 1):
            torch._dynamo.mark_dynamic(arg, [0, 1])
        assert_matches(compiled, function, *args)
    assert len(graphs) == 2 and any(map(programs, graphs))
    assert not [node for graph in graphs for node in graph.nodes if regions.is_reduction(node)]


def test_a_norms_backward_pass_reads_its_inputs_once(device, log):
    graphs, args = [], arguments("norm", device, 4, 80, dtype=torch.bfloat16, width=512)
    assert_matches(torch.compile(own_norm, backend=without_inductor(graphs)), own_norm, *args, slack=2)
    (text,) = programs(graphs[1])
    assert [step[0] for step in json.loads(text)["steps"]].count("sum") == 2
    assert (
        len(json.loads(log("taken")[1].rpartition(": ")[2])) == 2
    )  # a kernel for the rows, and one for the sum of the partials


def test_an_index_out_of_range_is_reported(monkeypatch):
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    with pytest.raises(IndexError, match="out of bounds"):
        torch.compile(own_loss, backend=without_inductor([]))(torch.zeros(2, 8), torch.tensor([0, 8]))


def test_what_is_left_is_logged_with_its_reason(device, log):
    function = lambda x: (x.to(torch.complex64).sum(-1), x.sum(-1).sort().values)  # noqa: E731
    x = torch.randn(4, 9, device=device) * 9
    torch.testing.assert_close(torch.compile(function, backend=without_inductor([]))(x), function(x))
    assert "of complex64[4, 9], because torch.complex64" in log("left")[0]
    assert re.search("aten.sort.*because there is no rule", log("left")[-1])
    assert log("taken")[0].startswith("taken: sum_2 of float32[4, 9]")


def test_a_users_loss_gets_a_clustered_kernel_for_any_batch(device, log):
    counter = CompileCounterWithBackend(functools.partial(compile_graph, options=TAKE_ALL))
    compiled = torch.compile(own_loss, backend=counter, fullgraph=True)
    for rows in [(2, 3), (3, 2)]:
        args = arguments("loss", device, *rows, width=50257)
        for arg in args:
            torch._dynamo.mark_dynamic(arg, [0, 1])
        assert_matches(compiled, own_loss, *args)
    assert counter.frame_count == 1 and len(log("taken")) == 2
    assert log("taken")[0].count("amax") == 1
    assert all(max(json.loads(line.rpartition(": ")[2])) > 1 for line in log("taken"))


def test_an_input_that_the_graph_overwrites_is_read_first(device):
    def function(x, running):
        y = x - x.mean(0) + running
        running.lerp_(x.mean(0), 0.1)
        return y

    x, running = torch.randn(5, 8, device=device), torch.ones(2, 8, device=device)
    got = torch.compile(function, backend="redsched", options=TAKE_ALL)(x, mine := running[0].clone())
    torch.testing.assert_close((got, mine), (function(x, running[1]), running[1]))


@pytest.mark.slow
def test_the_backend_is_found_by_its_entry_point_and_its_graphs_can_be_cached(device, tmp_path):
    code = f"import torch; f = torch.compile(lambda x: x.softmax(0), backend='redsched', options={TAKE_ALL})\n"
    code += f"print(f(torch.ones(4, device='{device}')))"
    for verbose in "001":
        environment = os.environ | {"REDSCHED_LOG": verbose, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        assert "0.2500" in done.stdout, done.stderr
    assert "taken: amax" in done.stderr


@pytest.mark.slow
def test_gpt2_has_matching_logits(device, log):
    transformers = pytest.importorskip("transformers")
    small = {"n_layer": 1, "n_embd": 64, "n_head": 2, "vocab_size": 1001, "bos_token_id": 0, "eos_token_id": 0}
    model = (
        transformers.GPT2LMHeadModel(transformers.GPT2Config(**(small if device == "cpu" else {}))).to(device).eval()
    )
    tokens = torch.randint(1001, (2, 16), device=device)
    with torch.no_grad():
        logits = torch.compile(model, backend="redsched", options=TAKE_ALL)(tokens, use_cache=False).logits
        assert_close(logits, model.double()(tokens).logits, slack=4)
    assert len(log("taken")) > 2 * model.config.n_layer


@pytest.mark.gpu
def test_inductors_modes_apply():
    model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64)).cuda()
    compiled = torch.compile(model, backend="redsched", options=TAKE_ALL | {"triton.cudagraphs": True})
    for _ in range(4):
        x = torch.randn(8, 64, device="cuda")
        with torch.no_grad():
            torch.testing.assert_close(compiled(x), model(x))


def test_a_fusion_inside_a_compiled_function_is_a_graph_break(device):
    centre, x = rs.fusion(lambda x: x - x.mean(-1, keepdims=True)), torch.randn(3, 8, device=device)
    kernel = centre.compile(x)
    compiled = torch.compile(lambda x: kernel(centre(x * 2) + 1), backend="eager")
    for _ in range(2):
        torch.testing.assert_close(compiled(x), 2 * (x - x.mean(-1, keepdim=True)))
