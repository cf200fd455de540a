"""Trains a Llama-style model with a vocabulary of 128256: eagerly, with Inductor, and with redsched's backend.

Needs PyTorch and transformers. The weights are random, so nothing is downloaded. Without a GPU, try --tiny.
"""

import argparse
import gc
import os
import statistics
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY = 128256


def train(backend, options, device):
    """The loss of each step, the median seconds of the later steps, and the peak bytes."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=options.width,
        intermediate_size=4 * options.width,
        num_hidden_layers=options.layers,
        num_attention_heads=max(1, options.width // 128),
        tie_word_embeddings=True,
        use_cache=False,
    )
    with torch.device(device):
        model = LlamaForCausalLM(config).bfloat16()
        # Counting in steps of 7 is something to learn.
        starts = torch.randint(1000, (options.steps, options.batch, 1))
        batches = (starts + 7 * torch.arange(options.length)) % 1000
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    forward = model if backend == "eager" else torch.compile(model, backend=backend)  # the one line to change
    losses, seconds = [], []
    for step, tokens in enumerate(batches):
        if device == "cuda" and step == options.steps // 2:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        loss = forward(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else None
    return losses, statistics.median(seconds[options.steps // 2 :]), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    sizes = {"steps": 20, "layers": 4, "width": 2048, "batch": 4, "length": 2048}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument("--tiny", action="store_true", help="sizes that the simulator can run")
    parser.add_argument("--backends", default="eager,inductor,redsched", help="with commas between")
    options = parser.parse_args()
    if options.tiny:
        vars(options).update(steps=3, layers=1, width=32, batch=1, length=4)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        if not options.tiny:
            parser.error("there is no GPU; --tiny runs on the simulator")
        os.environ["REDSCHED_SIMULATE"] = "1"
    print("on", torch.cuda.get_device_name() if device == "cuda" else "the CPU, with redsched's simulator")
    runs = {}
    for backend in options.backends.split(","):
        runs[backend], step, peak = train(backend, options, device)
        memory = f", peak {peak / 2**30:.2f} GiB" if peak else ""
        print(f"{backend}: {step * 1e3:.1f} ms a step{memory}; loss", *(f"{loss:.3f}" for loss in runs[backend]))
        torch.compiler.reset()
        gc.collect()
    for backend, losses in runs.items() if "eager" in runs else ():
        if backend != "eager":
            apart = max(abs(loss / eager - 1) for loss, eager in zip(losses, runs["eager"]))
            print(f"{backend}'s loss is within {apart:.1e} of eager's, relatively")


if __name__ == "__main__":
    main()
