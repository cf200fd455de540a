"""The heads for post-training, against the same maths on all the logits."""

import io
import math
import runpy
import warnings
from pathlib import Path

import pytest
import torch
from test_linear_losses import OPTIONS, layer, with_gradients
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch_helpers import leaf

import redsched as rs
import redsched.torch as rt
from redsched.torch import chunks

F64 = torch.float64
pytestmark = pytest.mark.filterwarnings("error:.*holds all the logits")


@rs.fusion
def scores(logits, tokens, advantage, gain=1.0):
    logp = rs.ops.log_softmax(logits * gain)
    chosen = rs.take_along_axis(logp, tokens[..., None])[..., 0]
    return -advantage * chosen, -(rs.exp(logp) * logp).sum(-1), logits.argmax(-1)


def plain_scores(logits, tokens, advantage, gain=1.0):
    logp = (logits * gain).log_softmax(-1)
    return -advantage * logp.gather(-1, tokens[..., None])[..., 0], -(logp.exp() * logp).sum(-1), logits.argmax(-1)


def inputs(device, rows=(2, 5)):
    x, weight, bias, target = layer(device, rows=rows)
    return x, weight, bias, target.clamp(min=0), leaf(*rows, device=device, dtype=F64)


def assert_same(got, want, leaves, used=(0, 1)):
    torch.testing.assert_close(got, want)
    assert [each.requires_grad for each in got] == [each.requires_grad for each in want]
    totals = (sum(results[number].sin().sum() for number in used) for results in (got, want))
    torch.testing.assert_close(
        *(torch.autograd.grad(each, leaves, retain_graph=True, materialize_grads=True) for each in totals)
    )


@pytest.fixture
def multiplied(monkeypatch):
    """The rows of each chunk of logits that is made."""
    rows, run = [], chunks.Layer.run

    def counted(self, loss, wanted):
        return run(self, lambda logits, part: rows.append(len(logits)) or loss(logits, part), wanted)

    monkeypatch.setattr(chunks.Layer, "run", counted)
    return rows


@pytest.mark.sweep("rows", one_in=2)
@pytest.mark.parametrize("rows", [(10,), (2, 5)])
def test_linear_apply_gives_each_result_and_any_of_their_gradients(device, rows, multiplied):
    x, weight, bias, tokens, advantage = inputs(device, rows)
    gain = leaf(37, device=device, dtype=F64)
    got = rt.linear_apply(scores, x, weight, tokens, advantage, linear_bias=bias, chunk_rows=4, gain=gain)
    assert multiplied == [4, 4, 2]
    want = plain_scores(functional.linear(x, weight, bias), tokens, advantage, gain)
    for used in ((0, 1), (1,)):
        assert_same(got, want, [x, weight, bias, advantage, gain], used)


def test_linear_apply_keeps_the_meaning_of_each_axis(device):
    x, weight, _, tokens, advantage = inputs(device)
    logits = x @ weight.T
    picked = logits.gather(-1, tokens[..., None])[..., 0]
    for for_one_rank in (
        lambda z, t: rs.take_along_axis(z, t[:, None])[:, 0],
        lambda z, t: rs.take_along_axis(z, t[:, :, None])[:, :, 0],
    ):
        torch.testing.assert_close(rt.linear_apply(for_one_rank, x, weight, tokens, chunk_rows=4), picked)
    for ours, want in {
        lambda z, a: z.max(-1) * a / a.sum(-1, keepdims=True): logits.amax(-1) * advantage / advantage.sum(-1, True),
        lambda z, a: (z - z.mean(1, keepdims=True)).max(-1): (logits - logits.mean(1, True)).amax(-1),
    }.items():
        with pytest.warns(UserWarning, match="linear_apply holds all the logits"):
            assert_same([rt.linear_apply(ours, x, weight, advantage, chunk_rows=4)], [want], [x, weight], [0])
    with pytest.raises(rs.TraceError, match=r"test_heads\.py:\d+: linear_apply needs one value a row.*\[2, 5, 37\]"):
        rt.linear_apply(lambda z: (z.max(-1), z), x, weight)


def test_linear_loss_gives_metrics_from_the_same_logits(device, multiplied):
    x, weight, bias, tokens, advantage = inputs(device)
    got = rt.linear_loss(scores, x, weight, tokens, advantage, linear_bias=bias, chunk_rows=4)
    losses, entropy, best = plain_scores(functional.linear(x, weight, bias), tokens, advantage)
    want = losses.sum(), entropy.detach(), best
    assert_same(got, want, [x, weight, bias, advantage], [0])
    assert multiplied == [4, 4, 2]

    def mixing(z, t, a):
        return scores(z, t, a / a.sum() * a.sum())

    with pytest.warns(UserWarning, match="holds all the logits"):
        got = rt.linear_loss(mixing, x, weight, tokens, advantage, linear_bias=bias, chunk_rows=4)
    assert_same(got, want, [x, weight, bias, advantage], [0])


def test_a_new_seed_needs_no_new_trace(device, monkeypatch):
    noisy = rs.fusion(lambda z, t, seed: (z + rs.random_uniform(z.shape, seed, t)).max(-1), dynamic="seed")
    x, weight, _, tokens, _ = inputs(device, (10,))
    want = [noisy(x @ weight.T, tokens, seed) for seed in (1, 2)]
    for seed in (1, 2):
        torch.testing.assert_close(rt.linear_apply(noisy, x, weight, tokens, seed=seed, chunk_rows=5), want[seed - 1])
        monkeypatch.setattr(rs.Fusion, "trace_only", lambda *args: pytest.fail("traced again"))


def test_logprobs_and_entropy_with_masked_tokens(device, multiplied):
    x, weight, bias, tokens, _ = inputs(device)
    mask, tokens = bias.masked_fill(torch.arange(37, device=device) > 30, -math.inf), tokens % 30
    got = rt.linear_logprobs_and_entropy(x, weight, tokens, 0.7, linear_bias=mask, chunk_rows=6)
    assert multiplied == [6, 4]
    assert_same(got, rt.token_logprobs_and_entropy(functional.linear(x, weight, mask), tokens, 0.7), [x, weight, bias])
    with pytest.raises(rs.ArgumentError, match=r"test_heads\.py:\d+: tokens must hold one"):
        rt.linear_logprobs_and_entropy(x, weight, tokens.T)
    if device == "cpu":
        with pytest.raises(IndexError, match="out of bounds for a vocabulary of 37"):
            rt.linear_logprobs_and_entropy(x, weight, tokens - 100)


class Waits(TorchDispatchMode):
    """Counts the copies to the host, and whatever else would wait for a device."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        is_copy = function is torch.ops.aten._to_copy.default and kwargs.get("device") == torch.device("cpu")
        self.count += (is_copy or function.__name__.startswith(("nonzero.", "_local_scalar"))) and args[0].is_cuda
        return function(*args, **(kwargs or {}))


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize(("name", "kept"), [*((name, 3) for name in OPTIONS), ("divisor", 0), ("mean", 10)])
def test_ignored_rows_are_not_multiplied(device, name, kept, multiplied):
    x, weight, bias, target = layer(device)
    options = {key: bias.detach().abs() if key == "class_weight" else each for key, each in OPTIONS[name].items()}
    target = target.abs().clamp(max=36).masked_fill(torch.randperm(10, device=device).view(2, 5) >= kept, -100)
    want = with_gradients(rt.linear_cross_entropy(x, weight, target, bias, **options), [x, weight, bias], 2.0)
    multiplied.clear()
    with Waits() as waits:
        loss = rt.linear_cross_entropy(x, weight, target, bias, skip_ignored=True, **options)
        got = with_gradients(loss, [x, weight, bias], 2.0)
    torch.testing.assert_close(got, want)
    assert set(multiplied) == {max(1, kept)} and waits.count == (device == "cuda")


def every_head(x, weight, bias, tokens, advantage):
    loss, entropy, best = rt.linear_loss(scores, x, weight, tokens, advantage, chunk_rows=4, gain=0.5)
    return (
        loss + rt.linear_cross_entropy(x, weight, tokens.where(tokens > 9, -100), skip_ignored=True),
        sum(rt.linear_logprobs_and_entropy(x, weight, tokens, 0.7, linear_bias=bias)),
        rt.linear_apply(lambda z, a: z.max(-1) * a, x, weight, advantage),
        entropy,
        best,
    )


@pytest.mark.slow(one_in=4)
def test_none_is_a_graph_break_and_rows_may_vary(device):
    compiled = torch.compile(every_head, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(recompile_limit=2), torch._functorch.config.patch(donated_buffer=False):
        for length in (5, 3, 7):
            x, weight, bias, _, advantage = arguments = inputs(device, (2, length))
            assert_same(compiled(*arguments), every_head(*arguments), [x, weight, bias, advantage], (0, 1, 2))


def test_a_graph_follows_captures_and_holds_rows_that_mix(device):
    gain = [2.0]
    scaled, mixing = rs.fusion(lambda z: z.max(-1) * gain[0]), rs.fusion(lambda z: (z - z.max(0)).sum(-1))
    x, weight, *_ = inputs(device, (10,))

    def both(x):
        return rt.linear_loss(scaled, x, weight) + rt.linear_loss(mixing, x, weight, chunk_rows=4)

    compiled, logits = torch.compile(both, backend="aot_eager", fullgraph=True), x @ weight.T
    for gain[0] in (2.0, 3.0):
        with warnings.catch_warnings(action="ignore"):
            torch.testing.assert_close(compiled(x), logits.amax(-1).sum() * gain[0] + (logits - logits.amax(0)).sum())


def test_the_heads_are_exported_with_their_gradients(device):
    module = type("Heads", (torch.nn.Module,), {"forward": lambda self, *args: every_head(*args)})()
    x, weight, bias, _, advantage = arguments = inputs(device)
    torch.export.save(torch.export.export(module, tuple(each.detach() for each in arguments)), saved := io.BytesIO())
    exported = torch.export.load(io.BytesIO(saved.getvalue())).module()
    assert_same(exported(*arguments), every_head(*arguments), [x, weight, bias, advantage], (0, 1, 2))


@pytest.mark.slow
def test_inductor_compiles_and_caches_them(device):
    x, weight, bias, _, advantage = arguments = inputs(device)
    with fresh_cache():
        for _ in range(2):
            torch.compiler.reset()
            counters.clear()
            got = torch.compile(every_head, fullgraph=True)(*arguments)
            torch.testing.assert_close(got, want := every_head(*arguments))
            totals = (sum(each.sum() for each in results[:3]) for results in (got, want))
            torch.testing.assert_close(*(torch.autograd.grad(each, [x, weight, bias, advantage]) for each in totals))
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1


@pytest.mark.slow
def test_the_grpo_example_learns(capsys, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    monkeypatch.setattr("sys.argv", ["grpo.py", "--tiny", "--steps", "8"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/grpo.py"), run_name="__main__")
    rewards = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert rewards[0] < 0.6 and rewards[-1] > 0.75
