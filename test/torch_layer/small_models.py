"""Builds the causal language models of transformers at a tiny size, and compares each with its patched self.

`python test/torch_layer/small_models.py [FAMILY ...]` does so for all of them, and prints the counts.
"""

import collections
import contextlib
import dataclasses
import os
import re
import sys
import warnings
from typing import NamedTuple

import huggingface_hub.constants
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import redsched.torch as rt

FAMILIES = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
VOCABULARY, MOST_PARAMETERS = 67, 20_000_000
# The first pattern that matches the whole name of a setting gives its value, if that was a positive integer.
SIZES = {
    r".*vocab_size.*": VOCABULARY,
    r"(hidden|embedding|word_embed_proj|pooler_hidden)_(size|dim)|d_model|n_embd|emb_dim|d_embed|dim|lru_width": 32,
    r".*(intermediate_size|ffn_dim|ffn_hidden_size).*|d_ff|dff|n_inner|d_inner": 48,
    r"(num|n)_(hidden_|decoder_|encoder_)?layers?|(decoder|encoder)_layers": 2,
    r"mamba_(n|num)_heads": 4,
    r"n_groups?|mamba_n_groups|topk_group|first_k_dense_replace|num_dense_layers": 1,
    r".*(attention|key_value|kv|query|key|value)_heads|(num|n)_heads?": 2,
    r"qk_(rope|nope)_head_dim|rotary_dim|.*(state_size|d_state|chunk_size)|.*_rank": 8,
    r".*head_dim|d_head|d_kv|mamba_d_head|kv_channels|hidden_size_per_layer_input": 16,
    r"(num|n|moe_num)_(local_|routed_)?experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts": 2,
    r"max_position_embeddings|n_positions": 64,
    r"depth": 1,
}
# What some families need besides.
EXTRAS = {
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "falcon_h1": {"mamba_d_ssm": 64, "mamba_d_head": 16},
    "gemma3n_text": {"num_kv_shared_layers": 0, "intermediate_size": 48},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "longcat_flash": {"head_dim": 8, "expert_ffn_hidden_size": 48},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_attention_heads": 4, "head_dim": 24},
    "qwen3_next": {"layer_types": ["linear_attention", "full_attention"]},
    "reformer": {"axial_pos_embds": False},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}


def small_settings(config):
    """Returns the arguments for a small version of a configuration. Those that follow from others are left out."""
    settings = {}
    for field in dataclasses.fields(config):
        name, value = field.name, vars(config).get(field.name)
        if isinstance(value, transformers.PreTrainedConfig):
            settings[name] = type(value)(**small_settings(value))
        elif type(value) is int and re.fullmatch(r".*token_(id|index)|(pad|bos|eos|unk|mask)_index", name):
            settings[name] = min(value, 2) if re.match("pad|bos|eos", name) else VOCABULARY - 1 - value % 5
        elif type(value) is int and value > 0:
            settings |= next(({name: size} for names, size in SIZES.items() if re.fullmatch(names, name)), {})
        elif type(value) is float and re.search("drop|jitter", name):
            settings[name] = 0.0
        elif name == "is_decoder" or (name == "output_router_logits" and value is False):
            settings[name] = True
        elif name in ("final_logit_softcapping", "logit_scale", "logits_scaling", "logits_soft_cap") and value:
            settings[name] = 0.5
    return settings


def build(family):
    """Returns a model whose parameters are all far from their first values, or raises if there is no small one."""
    usual, failure = transformers.AutoConfig.for_model(family), None
    small = small_settings(usual) | EXTRAS.get(family, {})
    deep = {name: each for name, each in small.items() if not name.endswith(("layers", "layer"))}
    for settings in (small, small | {"num_key_value_heads": 2, "head_dim": 16}, deep):
        try:
            config = type(usual)(**settings)
            with torch.device("meta"):
                size = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
            assert size < MOST_PARAMETERS, f"it has {size} parameters"
            torch.manual_seed(0)
            model = transformers.AutoModelForCausalLM.from_config(config).float().train()
            with torch.no_grad():
                for each in model.parameters():
                    each += 0.1 * torch.randn_like(each)
            loss, *gradients = step(model)[0]
            assert all(each.isfinite().all() for each in (loss, *gradients)), "its own results are not finite"
            return model
        except Exception as error:
            failure = failure or error
    raise failure


def step(model):
    """Returns the loss with the gradients, and the logits."""
    torch.manual_seed(1)
    tokens = torch.randint(3, VOCABULARY - 6, (2, 6)).to(model.device)
    output = model(input_ids=tokens, labels=tokens.masked_fill(tokens < 15, -100), use_cache=False)
    parameters = [each for each in model.parameters() if each.requires_grad]
    return [output.loss, *torch.autograd.grad(output.loss, parameters, materialize_grads=True)], output.logits


class Outcome(NamedTuple):
    difference: float  # the largest, as a share of the loss or of the largest gradient
    norms: bool  # whether every norm was swapped, and ran redsched's kernels if it ran at all
    head: bool  # whether no logits were made
    rotation: bool
    gate: bool
    notes: list[str]


@contextlib.contextmanager
def counting(module, name, calls):
    usual = getattr(module, name)
    setattr(module, name, lambda *args: calls.update([module.__name__.rpartition(".")[2]]) or usual(*args))
    try:
        yield
    finally:
        setattr(module, name, usual)


def compare(model):
    from redsched.torch.patching import gates, norms, rotations

    want, calls = step(model)[0], collections.Counter()
    with warnings.catch_warnings(record=True) as caught, contextlib.ExitStack() as stack:
        warnings.simplefilter("always")
        swapped = rt.patch(model)
        expected = {name: each for name, each in model.named_modules() if "_redsched_norm" in vars(each)}
        for each in expected.values():
            each.register_forward_hook(lambda *_: calls.update(["norm modules"]))
        for module, name in ((norms, "_apply"), (gates, "_gated"), (rotations, "_rotated")):
            stack.enter_context(counting(module, name, calls))
        got, logits = step(model)
    named = [name for name, each in model.named_modules() if "Norm" in type(each).__name__ and not any(each.children())]
    has_norms = set(named) <= set(swapped) and calls["norms"] == calls["norm modules"] > 0
    largest = max(each.abs().max() for each in want[1:] if each.numel())
    gaps = [
        (got[0] - want[0]).abs() / want[0].abs(),
        *((a - b).abs().max() / largest for a, b in zip(got[1:], want[1:]) if a.numel()),
    ]
    notes = [str(each.message) for each in caught if "redsched" in str(each.message)]
    difference = float(torch.stack([each.detach().reshape(()) for each in gaps]).max())
    return Outcome(difference, has_norms, logits is None, calls["rotations"] > 0, calls["gates"] > 0, notes)


TOLERANCE = 1e-4


def main(families):
    os.environ["REDSCHED_SIMULATE"] = "1"
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # some families look there for kernels
    transformers.logging.set_verbosity_error()
    counts = collections.Counter(families=len(families), differ=0)
    for family in families:
        try:
            model = build(family)
        except Exception as error:
            print(f"{family}: not built: {type(error).__name__}: {str(error)[:100]!r}", flush=True)
            continue
        try:
            outcome = compare(model.to("cuda" if torch.cuda.is_available() else "cpu"))
        except Exception as error:
            outcome = Outcome(float("inf"), False, False, False, False, [repr(error)])
        print(f"{family}: {outcome}", flush=True)
        counts.update(built=1, differ=not outcome.difference < TOLERANCE, both=outcome.norms and outcome.head)
        counts.update({name: int(getattr(outcome, name)) for name in ("norms", "head", "rotation", "gate")})
    print(dict(counts))
    return counts


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or FAMILIES)["differ"] > 0)
