"""Generates text with the real GPT-2 and `rs.ops.sample`, and checks temperature 0 against transformers' greedy text.

Needs PyTorch and transformers. It downloads openai-community/gpt2. Without a GPU the kernels run on the simulator.
"""

import argparse
import os

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import redsched as rs


@torch.no_grad()
def generate(model, prompt, count, **options):
    tokens, new, cache = prompt, prompt, None
    for step in range(count):
        output = model(new, past_key_values=cache, use_cache=True)
        new, cache = rs.ops.sample(output.logits[:, -1], offset=step, **options)[:, None], output.past_key_values
        tokens = torch.cat([tokens, new], -1)
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the Hub, or a folder")
    parser.add_argument("--prompt", default="The best way to add up a long list of numbers is")
    parser.add_argument("--tokens", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options, device = parser.parse_args(), "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        os.environ["REDSCHED_SIMULATE"] = "1"

    tokenizer, model = (kind.from_pretrained(options.model) for kind in (AutoTokenizer, AutoModelForCausalLM))
    model, prompt = model.to(device), tokenizer(options.prompt, return_tensors="pt").input_ids.to(device)
    drawn = generate(model, prompt, options.tokens, seed=options.seed, k=50, p=0.9, temperature=0.8)
    greedy = generate(model, prompt, options.tokens, seed=options.seed, temperature=0.0)
    print(f"Drawn: {tokenizer.decode(drawn[0])!r}\nGreedy: {tokenizer.decode(greedy[0])!r}")

    settings = {"attention_mask": torch.ones_like(prompt), "pad_token_id": tokenizer.eos_token_id}
    theirs = model.generate(prompt, max_new_tokens=options.tokens, do_sample=False, **settings)
    if not torch.equal(greedy[:, : theirs.shape[1]], theirs):  # theirs stops at the end of a text
        raise SystemExit(f"transformers gives another text: {tokenizer.decode(theirs[0])!r}")
    print("At temperature 0, the text is transformers' greedy text.")


if __name__ == "__main__":
    main()
