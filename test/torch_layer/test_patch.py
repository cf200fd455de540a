"""patch and unpatch, on small models of each family."""

import copy
import inspect
import pickle

import pytest
import torch

import redsched.torch as rt

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 67, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "pad_token_id": 0}
MODERN = {"intermediate_size": 48, "num_key_value_heads": 1, "head_dim": 16}
FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "phi3"), MODERN),
    **dict.fromkeys(("gemma2", "gemma3_text"), MODERN | {"final_logit_softcapping": 0.5}),
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
}


def make(family, device, dtype=torch.float32):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, bos_token_id=1, eos_token_id=2, **SIZES, **FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config).to(device, dtype)
    with torch.no_grad():
        for each in model.parameters():
            each += 0.2 * torch.randn_like(each)
    tokens = torch.randint(3, 67, (2, 6), device=device)
    return model, {"input_ids": tokens, "labels": tokens.masked_fill(tokens < 15, -100)}


def step(model, **batch):
    loss = model(**batch).loss
    return loss, *torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sweep("family", one_in=4)
def test_each_family_has_its_own_loss_and_gradients(device, family):
    model, batch = make(family, device)
    want, keys = step(model, **batch), list(model.state_dict())
    names = rt.patch(model)
    norms = [name for name, module in model.named_modules() if "Norm" in type(module).__name__]
    blocks = [] if family == "gpt2" else ["model.layers.0.self_attn", "model.layers.0.mlp"]
    assert sorted(names) == sorted([*norms, *blocks, "lm_head", "loss_function"]) and list(model.state_dict()) == keys
    assert model(**batch).logits is None
    torch.testing.assert_close(step(model, **batch), want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize("weight_type", [torch.bfloat16, torch.float32])
def test_a_norm_rounds_where_its_family_does(device, family, weight_type):
    model, _ = make(family, device, weight_type)
    x = torch.randn(64, 32, device=device, dtype=torch.bfloat16)
    want = model.model.norm(x)
    rt.patch(model)
    got = model.model.norm(x)
    assert got.dtype == want.dtype and (got != want).float().mean() < 0.005


@pytest.mark.parametrize("fuse_head", [True, False])
def test_the_trainers_scaling_and_shifted_labels(device, fuse_head):
    model, batch = make("qwen3", device)
    batch |= {"num_items_in_batch": torch.tensor(17), "shift_labels": batch["labels"].roll(2, 1)}
    want = step(model, **batch)
    assert ("lm_head" in rt.patch(model, fuse_head)) == fuse_head == (model(**batch).logits is None)
    torch.testing.assert_close(step(model, **batch), want, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(model(**batch, return_dict=False)[0], want[0])


def test_evaluating_generating_saving_and_copying_work_as_before(device, tmp_path):
    model, batch = make("llama", device)
    prompt, signature = batch["input_ids"][:1], inspect.signature(model.forward)
    before, text = model.eval()(**batch), model.generate(prompt, max_new_tokens=3, do_sample=False)
    rt.patch(model)
    assert inspect.signature(model.forward) == signature
    assert torch.equal(model.generate(prompt, max_new_tokens=3, do_sample=False), text)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    copied = copy.deepcopy(model)
    assert copied.model.norm.forward.__self__ is copied.model.norm
    for each in (model, loaded, copied, pickle.loads(pickle.dumps(model))):
        after = each(**batch)
        torch.testing.assert_close((after.loss, after.logits), (before.loss, before.logits), rtol=1e-4, atol=1e-5)
    rt.unpatch(model)
    assert not any("forward" in vars(module) for module in model.modules())
    assert torch.equal(model.train()(**batch).logits, before.logits)


def test_checkpointing_and_a_whole_graph(device):
    model, batch = make("llama", device)
    batch["use_cache"] = False
    want = step(model, **batch)
    rt.patch(model)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(step(compiled, **batch), want, rtol=1e-4, atol=1e-5)
    if hasattr(model, "activation_checkpointing_enable"):
        model.activation_checkpointing_enable()
    else:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    torch.testing.assert_close(step(model, **batch), want, rtol=1e-4, atol=1e-5)


def test_what_is_not_recognised_is_left_and_reported(device):
    model, batch = make("llama", device)
    model.model.norm.__class__ = type(
        "LlamaRMSNorm", (type(model.model.norm),), {"forward": lambda self, x: x * self.weight}
    )
    model.lm_head.register_forward_hook(lambda module, args, logits: 2 * logits)
    want = step(model, **batch)
    with pytest.warns(UserWarning, match="leaves alone, these parts of LlamaForCausalLM: lm_head, model.norm$"):
        assert not {"lm_head", "model.norm"} & set(rt.patch(model))
    torch.testing.assert_close(step(model, **batch), want, rtol=1e-4, atol=1e-5)
    with pytest.warns(UserWarning, match="of Sequential: 0, the loss$"):
        assert rt.patch(torch.nn.Sequential(torch.nn.GroupNorm(2, 4), torch.nn.LayerNorm(4))) == ["1"]


@pytest.mark.slow(one_in=4)
def test_the_trainer_accumulates_the_same_gradients(device, tmp_path):
    pytest.importorskip("accelerate")
    histories = []
    for is_patched in (False, True):
        model, batch = make("gpt2", device)
        assert not is_patched or rt.patch(model)
        settings = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "use_cpu": device == "cpu"}
        arguments = transformers.TrainingArguments(tmp_path, max_steps=2, logging_steps=1, report_to="none", **settings)
        examples = [{name: each[row].cpu() for name, each in batch.items()} for row in range(2)]
        trainer = transformers.Trainer(model, arguments, train_dataset=examples)
        trainer.train()
        histories.append([(entry["loss"], entry["grad_norm"]) for entry in trainer.state.log_history[:2]])
    torch.testing.assert_close(*histories, rtol=1e-3, atol=0)
