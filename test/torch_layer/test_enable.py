"""`enable` puts redsched behind the default backend of `torch.compile`, and `disable` takes it away."""

import logging

import pytest
import torch
from torch._inductor import compile_fx, config

import redsched as rs
import redsched.torch as rt
from redsched.torch import backend


@pytest.fixture(autouse=True)
def disabled():
    yield
    rt.disable()


@pytest.fixture
def graphs(monkeypatch):
    """For each graph, "inductor" or else the options that redsched's backend was given. No code is generated."""
    seen = []
    torch.compiler.reset()
    monkeypatch.setattr(compile_fx, "compile_fx", lambda module, *_, **how: seen.append("inductor") or module)
    monkeypatch.setattr(backend, "compile_graph", lambda module, _, options: seen.append(options) or module)
    return seen


def centre(x):
    return x - x.mean(-1, keepdim=True)


X, USUAL = torch.ones(2, 4), {"redsched.take": None}


def test_each_switch_compiles_again(graphs):
    torch.compile(centre)(X)
    rt.enable()
    torch.compile(centre)(X), torch.compile(centre, backend="inductor")(X), torch.compile(centre, backend="eager")(X)
    assert graphs == ["inductor", USUAL]
    rt.enable(take="all")
    torch.compile(centre)(X)
    rt.disable()
    torch.compile(centre)(X), torch.compile(lambda x: x + 1)(X)
    assert graphs == ["inductor", USUAL, {"redsched.take": "all"}, "inductor"]


def test_a_function_may_be_wrapped_before_it_or_called_after_it(graphs):
    early = torch.compile(centre)
    with rt.enable():
        early(X)
        late = torch.compile(lambda x: x + 1)
    late(X), torch.compile(centre)(X)
    assert graphs == [USUAL, USUAL, "inductor"]


def test_blocks_nest_and_a_call_overrides_the_options(graphs):
    with rt.enable(mode="reduce-overhead", fallback_random=True, **{"redsched.take": "all"}):
        with pytest.raises(ZeroDivisionError), rt.enable(take="none"):
            raise ZeroDivisionError
        torch.compile(centre)(X)
        torch.compile(centre, options={"fallback_random": False, "redsched.take": "faster"})(X)
    assert [(each["redsched.take"], each["fallback_random"], each["triton.cudagraphs"]) for each in graphs] == [
        ("all", True, True),
        ("faster", False, True),
    ]
    assert not config.fallback_random


@pytest.mark.parametrize("options", [{"take": "some"}, {"tkae": "all"}, {"mode": "some"}, {"fallback_random": "some"}])
def test_a_wrong_option_is_refused_at_once(graphs, options):
    with pytest.raises(rs.ArgumentError, match=r"some|tkae|fallback_random"):
        rt.enable(**options)
    torch.compile(centre)(X)
    assert graphs == ["inductor"]


@pytest.mark.slow
def test_the_trainers_own_switch(device, tmp_path, caplog):
    accelerate = pytest.importorskip("accelerate")
    from test_patch import make, transformers

    caplog.set_level(logging.INFO, "redsched.torch.backend")
    histories = []
    rt.enable(take="all")
    for compiles in (False, True):
        accelerate.state.AcceleratorState._reset_state(True)
        model, batch = make("llama", device)
        settings = {"per_device_train_batch_size": 2, "use_cpu": device == "cpu", "torch_compile": compiles}
        arguments = transformers.TrainingArguments(tmp_path, max_steps=2, logging_steps=1, report_to="none", **settings)
        examples = [{name: each[row].cpu() for name, each in batch.items()} for row in range(2)]
        trainer = transformers.Trainer(model, arguments, train_dataset=examples)
        trainer.train()
        histories.append([(entry["loss"], entry["grad_norm"]) for entry in trainer.state.log_history[:2]])
        assert any(line.startswith("taken") for line in caplog.messages) == compiles
    accelerate.state.AcceleratorState._reset_state(True)
    torch.testing.assert_close(*histories, rtol=1e-3, atol=0)
