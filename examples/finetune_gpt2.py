"""Fine-tunes the real GPT-2 with Hugging Face's Trainer, with `redsched.torch.patch` and without, and compares losses.

Needs PyTorch, transformers and accelerate. It downloads openai-community/gpt2, and learns from Python's own manual.
Without a GPU the kernels run on the simulator, so try --steps 3 --length 8 --batch 1.
"""

import argparse
import os
import tempfile
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, Trainer, TrainingArguments

import redsched.torch


def train(options, examples, is_patched):
    """Returns the loss of each step."""
    # Dropout is off, so that the two runs differ in nothing else.
    model = AutoModelForCausalLM.from_pretrained(options.model, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    if is_patched:
        print(f"swapped {len(redsched.torch.patch(model))} parts")  # the one line to add
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            gradient_accumulation_steps=2,
            bf16=torch.cuda.is_available(),
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        trainer = Trainer(model, arguments, train_dataset=examples)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the Hub, or a folder")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--batch", type=int, default=4)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        os.environ["REDSCHED_SIMULATE"] = "1"

    tokens = AutoTokenizer.from_pretrained(options.model)(topics["execmodel"], verbose=False).input_ids
    pieces = [
        tokens[start : start + options.length] for start in range(0, len(tokens) - options.length, options.length)
    ]
    examples = [{"input_ids": piece, "labels": piece} for piece in pieces]
    plain, patched = (train(options, examples, is_patched) for is_patched in (False, True))
    print("step  unpatched  patched")
    for step, losses in enumerate(zip(plain, patched), 1):
        print("{:4}  {:9.4f}  {:7.4f}".format(step, *losses))
    gap = max(abs(a / b - 1) for a, b in zip(plain, patched))
    print(f"The losses differ by at most {gap:.1e} of their size.")
    if gap > 1e-2:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
