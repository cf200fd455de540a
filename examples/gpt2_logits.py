"""Saves GPT-2's logits on a sentence, the tokens that follow, and PyTorch's loss. Needs torch and transformers.

python examples/gpt2_logits.py
redsched-run examples/cross_entropy.mlir --input logits.npy --input target.npy --output loss.npy
python examples/gpt2_logits.py --check loss.npy
"""

import argparse

import numpy as np

MODEL = "openai-community/gpt2"
TEXT = "The kernel reads each row of the matrix once, keeps it on the chip, and writes the result back to memory."
ROWS = 16


def save():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids[:, : ROWS + 1]
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(MODEL).eval()(tokens[:, :-1]).logits[0].float()
    np.save("logits.npy", logits.numpy())
    np.save("target.npy", tokens[0, 1:].numpy())
    # In float64: PyTorch's float32 sum over the vocabulary is itself off in the fifth digit on a CPU.
    loss = torch.nn.functional.cross_entropy(logits.double(), tokens[0, 1:], reduction="none")
    np.save("pytorch_loss.npy", loss.numpy())


def check(path):
    loss, expected = np.load(path), np.load("pytorch_loss.npy")
    np.testing.assert_allclose(loss, expected, rtol=2e-6)
    print(
        f"mean loss {loss.mean():.6f}, PyTorch's {expected.mean():.6f}; at most {abs(loss - expected).max():.1e} apart"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--check", metavar="NPY", help="compare a saved loss with PyTorch's")
    path = parser.parse_args().check
    check(path) if path else save()
