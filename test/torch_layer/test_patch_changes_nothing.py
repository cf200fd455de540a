"""Whatever else is done to a model, before `patch` or after it, the results are those of the unpatched one."""

import copy
import functools
import gc
import inspect
import pickle
import weakref

import pytest
import torch
from test_patch import make, step, transformers
from torch import nn

import redsched as rs
import redsched.torch as rt

pytestmark = pytest.mark.filterwarnings("ignore:redsched (does not recognise|cannot fuse)")


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def wrap(monkeypatch, owner, name, change):
    plain = getattr(owner, name)
    monkeypatch.setattr(owner, name, functools.wraps(plain)(lambda *args, **kwargs: change(plain(*args, **kwargs))))


def penalised(output):
    output.loss = output.loss + output.logits.square().mean()
    return output


def final_norm(model):
    return model.transformer.ln_f if hasattr(model, "transformer") else model.model.norm


def losses():
    return transformers.loss.loss_utils


def doubled_logits(module, args, output):
    return 2 * output if isinstance(module, nn.Linear) and module.out_features == 67 else None


def doubled_gradient(module, upstream):
    return (2 * upstream[0],) if isinstance(module, nn.Linear) and module.out_features == 67 else None


def without_first_tokens(module, args, kwargs):
    return args, kwargs | {"input_ids": kwargs["input_ids"].index_fill(1, kwargs["input_ids"].new_zeros(1), 3)}


def twice(value):
    return 2 * value


# Each takes the model and `monkeypatch`. Some return a hook's handle.
CHANGES = {
    "the model's class": lambda model, m: wrap(m, type(model), "forward", penalised),
    "the norm's class": lambda model, m: wrap(m, type(final_norm(model)), "forward", twice),
    "the head's class": lambda model, m: wrap(m, nn.Linear, "forward", twice),
    "the norm itself": lambda model, m: wrap(m, final_norm(model), "forward", twice),
    "a subclass": lambda model, m: setattr(
        norm := final_norm(model), "__class__", type("Own", (type(norm),), {"forward": lambda self, x: x * self.weight})
    ),
    "loss_type": lambda model, m: setattr(model, "loss_type", "ForMaskedLM"),
    "LOSS_MAPPING": lambda model, m: m.setitem(losses().LOSS_MAPPING, "ForCausalLM", losses().ForMaskedLMLoss),
    "loss_function": lambda model, m: wrap(m, model, "loss_function", twice),
    "fixed_cross_entropy": lambda model, m: wrap(m, losses(), "fixed_cross_entropy", twice),
    "PyTorch's loss": lambda model, m: wrap(m, nn.functional, "cross_entropy", twice),
    "a global hook": lambda model, m: nn.modules.module.register_module_forward_hook(doubled_logits),
    "a global backward hook": lambda model, m: nn.modules.module.register_module_full_backward_pre_hook(
        doubled_gradient
    ),
    "a hook on the model": lambda model, m: model.register_forward_hook(lambda _, args, output: penalised(output)),
    "a hook on the body": lambda model, m: model.model.register_forward_pre_hook(
        without_first_tokens, with_kwargs=True
    ),
}


@pytest.mark.filterwarnings("ignore:.*[Bb]ackward hook")
@pytest.mark.parametrize("is_patched_first", [False, True])
@pytest.mark.parametrize(("family", "change"), [*(("llama", name) for name in CHANGES), ("gpt2", "the norm's class")])
def test_a_change_to_the_model_is_kept(device, family, change, is_patched_first):
    results = []
    for is_patched in (False, True):
        model, batch = make(family, device)
        with pytest.MonkeyPatch.context() as monkeypatch:
            if is_patched and is_patched_first:
                rt.patch(model)
            handle = CHANGES[change](model, monkeypatch)
            try:
                if is_patched and not is_patched_first:
                    rt.patch(model)
                results.append(step(model, **batch))
                rt.unpatch(model)
                assert_same(step(model, **batch), results[0])
            finally:
                if handle is not None:
                    handle.remove()
    assert_same(*results)


def test_a_compiled_model_sees_a_later_change(device):
    model, batch = make("llama", device)
    twin, _ = make("llama", device)
    rt.patch(model)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert compiled(**batch, use_cache=False).logits is None
    model.loss_type = twin.loss_type = "ForMaskedLM"
    assert_same(compiled(**batch, use_cache=False).loss, twin(**batch).loss)


def replica_of(model):
    """As `nn.parallel.replicate`, which needs a GPU."""
    replica = model._replicate_for_data_parallel()
    replica._modules = {name: replica_of(child) for name, child in model._modules.items()}
    for name, parameter in model._parameters.items():
        setattr(replica, name, parameter if parameter is None else parameter.detach().clone().requires_grad_())
    return replica


def shallow_copy_of(model):
    other = copy.copy(model)
    other._modules = {name: shallow_copy_of(child) for name, child in model._modules.items()}
    other._parameters = copy.deepcopy(model._parameters)
    return other


COPIES = [replica_of, shallow_copy_of, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("make_copy", COPIES, ids=["replica", "copy", "deepcopy", "pickle"])
def test_a_copy_is_patched_and_has_its_own_weights(device, family, make_copy):
    model, batch = make(family, device)
    want, cls = model(**batch).loss, type(model)
    rt.patch(model)
    other = make_copy(model)
    with torch.no_grad():
        for each in model.parameters():
            each.zero_()
    output = other(**batch)
    assert output.logits is None and type(other) is type(model) is cls
    assert_same(output.loss, want)
    rt.unpatch(other)
    assert other(**batch).logits is not None and model(**batch).logits is None


@pytest.mark.gpu
def test_pytorchs_own_replicas():
    model, batch = make("llama", "cuda")
    want = step(model, **batch)
    rt.patch(model)
    (replica,) = nn.parallel.replicate(model, [0])
    assert replica.model.norm.forward.__self__ is replica.model.norm
    loss = replica(**batch).loss
    assert_same((loss, *torch.autograd.grad(loss, list(model.parameters()))), want)


@pytest.mark.slow(one_in=4)
def test_a_dropped_model_is_freed_at_once(device):
    model, batch = make("llama", device)
    rt.patch(model)
    for _ in range(2):
        gc.collect()  # what the first step's compiling leaves
        step(model, **batch)
    weights, forward = [weakref.ref(each) for each in model.parameters()], model.forward
    gc.disable()
    try:
        del model
        assert not any(each() is not None for each in weights)
    finally:
        gc.enable()
    with pytest.raises(rs.ArgumentError, match="patched module that is gone"):
        forward(**batch)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
@pytest.mark.parametrize("return_dict", [False, True])
def test_every_output_keeps_its_place(device, family, return_dict):
    model, batch = make(family, device)
    batch |= {"return_dict": return_dict, "use_cache": False, "output_hidden_states": True}
    batch["num_items_in_batch"] = torch.tensor([[7]])  # as the Trainer gives it to a replica
    loss, _, hidden = model(**batch)[:]
    rt.patch(model)
    assert_same(model(**batch)[:], (loss, None, hidden))


def test_accelerates_hooks_outlive_unpatch(device):
    hooks = pytest.importorskip("accelerate.hooks")

    class Doubling(hooks.ModelHook):
        def post_forward(self, module, output):
            return 2 * output

    (model, batch), (twin, _) = make("llama", device), make("llama", device)
    rt.patch(model)
    for each in (model, twin):
        hooks.add_hook_to_module(each.model.norm, Doubling())
        hooks.add_hook_to_module(each, hooks.ModelHook())
    assert inspect.signature(model.forward) == inspect.signature(twin.forward)
    assert_same(step(copy.deepcopy(model), **batch), step(twin, **batch))
    rt.unpatch(model)
    for _ in range(2):
        assert torch.equal(model(**batch).logits, twin(**batch).logits)
        for each in (model, twin):
            hooks.remove_hook_from_module(each, recurse=True)
    assert {"lm_head", "model.norm"} <= set(rt.patch(model))


def test_accelerates_mixed_precision_can_be_taken_off(device):
    accelerate = pytest.importorskip("accelerate")
    model, batch = make("llama", device)
    want = model(**batch)
    rt.patch(model)
    accelerate.state.AcceleratorState._reset_state(True)  # which is the whole process's
    try:
        accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=device == "cpu")
        assert accelerator.prepare(model)(**batch).logits is None
        assert_same(accelerator.unwrap_model(model, keep_fp32_wrapper=False)(**batch).loss, want.loss)
    finally:
        accelerate.state.AcceleratorState._reset_state(True)
    rt.unpatch(model)
    assert torch.equal(model(**batch).logits, want.logits)
    assert "lm_head" in rt.patch(model)
