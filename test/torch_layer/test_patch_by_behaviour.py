"""`patch` swaps a part for what it computes, whatever it is called, and leaves one that computes anything else."""

import copy

import pytest
import torch
from test_patch import make, step, transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_helpers import Calls

import redsched.torch as rt
from redsched.torch.patching import gates, logits, rotations

pytestmark = pytest.mark.filterwarnings("ignore:redsched does not recognise")
small_models = pytest.importorskip("small_models")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.sweep("family", one_in=40)
@pytest.mark.parametrize("family", small_models.FAMILIES)
def test_no_family_differs(device, family):
    try:
        model = small_models.build(family)
    except Exception as error:
        pytest.skip(f"it has no small configuration: {type(error).__name__}")
    assert small_models.compare(model.to(device)).difference < small_models.TOLERANCE


# A mixture with an auxiliary loss; scaled logits; a cap; a gated norm; other rotations; a multimodal model.
@pytest.mark.sweep("family", one_in=3)
@pytest.mark.parametrize("family", ["qwen3_moe", "granite", "gemma4_text", "qwen3_next", "cohere", "glm4", "gemma3"])
def test_these_get_everything(device, family):
    outcome = small_models.compare(small_models.build(family).to(device))
    assert outcome.difference < small_models.TOLERANCE and outcome[1:] == (True, True, True, True, [])


def rms(self, x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.small)


class Clipped(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, upstream: upstream.clamp(-100, 100))


def counted(self, x):
    self.calls += 1
    return rms(self, x)


NORMS = {
    "a quotient": lambda self, x: self.gain * x / (x.pow(2).mean(-1, keepdim=True) + self.small).sqrt(),
    "an offset and a bias": lambda self, x: rms(self, x) * (1 + self.gain) + self.shift,
    "centred": lambda self, x: rms(self, x - x.mean(-1, keepdim=True)) * self.shift,
    "gated first": lambda self, x, z: rms(self, x * functional.silu(z)) * self.gain,
}
LOOKALIKES = {
    "eps outside": lambda self, x: x / (x.square().mean(-1, keepdim=True).sqrt() + self.small),
    "unbiased": lambda self, x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + self.small).sqrt(),
    "clipped far out": lambda self, x: rms(self, x.clamp(-1e9, 1e9)),
    "another axis": lambda self, x: rms(self, x.transpose(0, -1)).transpose(0, -1),
    "a constant scale": lambda self, x: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.small).detach(),
    "its own backward": lambda self, x: rms(self, Clipped.apply(x)),
    "a branch on the data": lambda self, x: rms(self, x) if x.sum() < 1e20 else x,
    "dropout": lambda self, x: functional.dropout(rms(self, x), 1e-9),
    "in place": lambda self, x: x.div_((x.square().mean(-1, keepdim=True) + self.small).sqrt()),
    "a counter": counted,
}


def module_of(forward, device="cpu"):
    module = type("Thing", (nn.Module,), {"forward": forward})()
    module.gain, module.shift = (nn.Parameter(torch.randn(24, device=device)) for _ in range(2))
    module.small, module.calls = 0.01, 0
    return module


def assert_same(module, twin, *inputs):
    results = [each(*inputs) for each in (module, twin)]
    pairs = zip(results, ([*inputs, *each.parameters()] for each in (module, twin)))
    gradients = [torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True) for y, leaves in pairs]
    torch.testing.assert_close(*zip(results, gradients), rtol=1e-4, atol=1e-4)
    return results


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_of_ones_own(device, name):
    module = module_of(NORMS[name], device)
    twin, state = copy.deepcopy(module), torch.get_rng_state()
    assert rt.patch(module) == [""] and torch.equal(torch.get_rng_state(), state)
    inputs = [torch.randn(3, 24, device=device, requires_grad=True) for _ in range(1 + ("gated" in name))]
    for module.small in (0.01, 0.5):
        twin.small = module.small
        got, want = assert_same(module, twin, *inputs)
        assert type(got.grad_fn) is not type(want.grad_fn)


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_looks_like_a_norm_is_left(name):
    assert rt.patch(module_of(LOOKALIKES[name])) == []


def test_each_kind_of_call_is_checked_for_itself(device, recwarn):
    def forward(self, x):
        return rms(self, x) * (self.gain if self.training and x.dim() == 3 else 2)

    module = module_of(forward, device)
    twin = copy.deepcopy(module)
    assert rt.patch(module)
    for is_training, shape in ((True, (2, 3, 24)), (True, (3, 24)), (False, (2, 3, 24))):
        with Calls() as calls:
            x = torch.randn(shape, device=device, requires_grad=True)
            assert_same(module.train(is_training), twin.train(is_training), x)
        assert bool(calls.names) == (is_training and len(shape) == 3)
    assert "does not recognise a Thing with the code, the settings" in str(recwarn[-1].message)


def test_a_first_call_in_a_checkpoint_and_a_transposed_result(device):
    module = module_of(lambda self, x: rms(self, x) * self.gain, device)
    rt.patch(module)
    x = torch.randn(2, 3, 5, 24, device=device, requires_grad=True)
    y = checkpoint(module, x.transpose(1, 2), use_reentrant=False)
    y.sum().backward()
    assert y.transpose(1, 2).is_contiguous() and x.grad is not None


class Block(nn.Module):
    def __init__(self, activation, combine):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(8, 24), nn.Linear(8, 24), nn.Linear(24, 8)
        self.activation, self.combine = activation, combine

    def forward(self, x):
        return self.c(self.combine(self.a(x), self.activation(self.b(x))))


@pytest.mark.parametrize(
    ("activation", "combine", "is_swapped"),
    [
        (nn.SiLU(), torch.mul, True),
        (nn.GELU(), torch.mul, True),
        (nn.GELU("tanh"), torch.mul, True),
        (nn.Mish(), torch.mul, False),
        (nn.SiLU(), torch.add, False),
        (nn.SiLU(), lambda up, gate: up.clamp(-100, 100) * gate, False),
    ],
)
def test_a_gated_block_keeps_its_childrens_hooks(device, activation, combine, is_swapped, monkeypatch):
    block, kernels, usual = Block(activation, combine).to(device), [], gates._gated
    twin, x = copy.deepcopy(block), torch.randn(5, 8, device=device, requires_grad=True)
    monkeypatch.setattr(gates, "_gated", lambda *args: kernels.append(1) or usual(*args))
    assert bool(rt.patch(block)) == is_swapped
    for child in ("b", "activation"):  # with the second, the activation must be called
        for each in (block, twin):
            getattr(each, child).register_forward_hook(lambda module, args, y: 2 * y)
        assert_same(block, twin, x)
    assert len(kernels) == is_swapped


def test_a_rotation_is_swapped_in_one_model_and_follows_its_helpers(device, monkeypatch):
    (model, batch), (twin, _), kernels, usual = make("llama", device), make("llama", device), [], rotations._rotated
    monkeypatch.setattr(rotations, "_rotated", lambda *args: kernels.append(1) or usual(*args))
    rt.patch(model)
    for name, change in ((None, None), ("rotate_half", lambda x: x), ("apply_rotary_pos_emb", lambda q, k, *_: (q, k))):
        if name:
            monkeypatch.setattr(transformers.models.llama.modeling_llama, name, change)
        torch.testing.assert_close(step(model, **batch), step(twin, **batch), rtol=1e-4, atol=1e-5)
    assert len(kernels) == 1


@pytest.mark.sweep("is_autocast", one_in=2)
@pytest.mark.parametrize("is_autocast", [False, True])
def test_bfloat16_is_no_further_from_the_truth(device, is_autocast):
    model = small_models.build("qwen3_moe").to(device, torch.bfloat16).float()
    flat = lambda: torch.cat([each.flatten().float() for each in small_models.step(model)[0]])  # noqa: E731
    exact = flat()
    model.to(torch.float32 if is_autocast else torch.bfloat16)
    with torch.autocast(device, torch.bfloat16, is_autocast):
        usual, outcome = flat(), small_models.compare(model)
        assert (flat() - exact).norm() < 1.5 * (usual - exact).norm() and all(outcome[1:5])


USES = {
    "a scale and a cap": (lambda z: torch.tanh(z.float() * 0.5 / 3)[:, :-1].contiguous() * 2, True),
    "a second cap": (lambda z: z.tanh().tanh()[:, 1:], False),
    "a negative scale": (lambda z: (-2 * z)[:, 1:], False),
    "fewer classes": (lambda z: z[:, 1:, :5], False),
    "a change in place": (lambda z: (z[:, 1:], z.mul_(2))[0], False),
    "a join": (lambda z: torch.cat([z, z + 1], -1)[:, 1:], False),
}


@pytest.mark.parametrize("name", USES)
def test_pending_logits_act_as_the_tensor(device, name):
    (use, is_fused), head = USES[name], nn.Linear(8, 11).to(device)
    hidden, target = torch.randn(2, 4, 8, device=device, requires_grad=True), torch.randint(5, (6,), device=device)
    head.forward = lambda x: (logits.current.task or nn.Linear.forward)(head, x)
    pending, results = logits.Postponing()(head, hidden), []
    for z in (use(pending), use(head(hidden))):
        loss = functional.cross_entropy(z.reshape(-1, z.size(-1)), target, label_smoothing=0.1)
        results.append((loss, *torch.autograd.grad(loss, [hidden, *head.parameters()])))
    torch.testing.assert_close(*results)
    assert (not pending.history.values) == is_fused


def test_a_model_that_needs_its_logits_gets_them_and_says_so(device):
    model = small_models.build("bamba").to(device)
    model.z_loss_coefficient = 0.1
    want = small_models.step(model)
    rt.patch(model)
    with pytest.warns(UserWarning, match="head of BambaForCausalLM .* needs them, for logsumexp"):
        torch.testing.assert_close(small_models.step(model), want, rtol=1e-4, atol=1e-4)
    with Calls() as calls:
        small_models.step(model)
    assert "cross_entropy_with_grad" in calls.names and "linear_cross_entropy" not in calls.names


@pytest.mark.parametrize("is_patched_first", [False, True])
@pytest.mark.parametrize("adapts_head", [False, True])
def test_peft(device, is_patched_first, adapts_head, recwarn):
    peft, results = pytest.importorskip("peft"), []
    for is_patched in (False, True):
        model, batch = make("qwen3", device)
        if is_patched and is_patched_first:
            rt.patch(model)
        targets = ["q_proj", "gate_proj", "down_proj", *(["lm_head"] if adapts_head else [])]
        settings = {"target_modules": targets, "modules_to_save": ["norm"], "init_lora_weights": False}
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **settings))
        if is_patched and not is_patched_first:
            assert "base_model.model.model.layers.0.mlp" in rt.patch(model)
        output = model(**batch)
        trained = [each for each in model.parameters() if each.requires_grad]
        results.append((output.loss, *torch.autograd.grad(output.loss, trained, materialize_grads=True)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
    is_reported = any("redsched" in str(each.message) and "head" in str(each.message) for each in recwarn)
    assert (output.logits is not None) == adapts_head == is_reported
