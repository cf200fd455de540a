"""Trains a small Qwen3 with GRPO, and never holds the logits of all its tokens.

The task is to answer with tokens from the lower half of the vocabulary. Needs PyTorch and transformers. Without a GPU
the kernels run on the simulator, so try --tiny.
"""

import argparse
import copy
import os

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import redsched as rs
import redsched.torch as rt


@rs.fusion
def grpo_loss(logits, tokens, old, reference, advantage, *, scale, clip=0.2, beta=0.01):
    """Each token's loss, and then two metrics: the entropy, and whether the ratio was clipped."""
    all_logprobs = rs.ops.log_softmax(logits.astype(rs.float32))
    logprob = rs.take_along_axis(all_logprobs, tokens[:, None])[:, 0]
    ratio = rs.exp(logprob - old)
    gain, clipped_gain = ratio * advantage, rs.clip(ratio, 1 - clip, 1 + clip) * advantage
    divergence = rs.exp(reference - logprob) - (reference - logprob) - 1
    loss = beta * divergence - rs.minimum(gain, clipped_gain)
    return loss * scale, -(rs.exp(all_logprobs) * all_logprobs).sum(-1), clipped_gain < gain


def states(model, sequences, length):
    """Returns the hidden states that predict the last `length` tokens."""
    return model.model(sequences[:, :-1], use_cache=False).last_hidden_state[:, -length:]


@torch.no_grad()
def logprobs(model, sequences, length):
    hidden = states(model, sequences, length)
    return rt.linear_logprobs_and_entropy(hidden, model.lm_head.weight, sequences[:, -length:])[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a model that is small enough for the simulator")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        os.environ["REDSCHED_SIMULATE"] = "1"
    vocabulary, width, layers, length, prompts, group = (
        (32, 32, 1, 4, 2, 8) if options.tiny else (32000, 512, 4, 64, 8, 16)
    )

    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers, "head_dim": width // 4}
    config = AutoConfig.for_model("qwen3", vocab_size=vocabulary, num_attention_heads=4, num_key_value_heads=2, **sizes)
    policy = AutoModelForCausalLM.from_config(config).to(device)
    frozen, optimizer = copy.deepcopy(policy), torch.optim.AdamW(policy.parameters(), lr=0.3 / width)

    print("step  reward  entropy  clipped")
    for step in range(1, options.steps + 1):
        questions = torch.randint(vocabulary, (prompts, 2), device=device).repeat_interleave(group, 0)
        sequences = policy.generate(questions, do_sample=True, top_k=0, max_new_tokens=length)
        answers = sequences[:, -length:]
        rewards = (answers < vocabulary // 2).float().mean(-1).view(prompts, group)
        advantage = (rewards - rewards.mean(-1, keepdim=True)) / (rewards.std(-1, keepdim=True) + 1e-4)
        of_tokens = logprobs(policy, sequences, length), logprobs(frozen, sequences, length)
        of_tokens += (advantage.view(-1, 1).expand_as(answers),)
        for _ in range(2):
            hidden, head = states(policy, sequences, length), policy.lm_head.weight
            loss, entropy, clipped = rt.linear_loss(
                grpo_loss, hidden, head, answers, *of_tokens, scale=1 / answers.numel()
            )
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"{step:4}  {rewards.mean():6.3f}  {entropy.mean():7.3f}  {clipped.float().mean():7.3f}")


if __name__ == "__main__":
    main()
