"""Trains a small JAX model whose norm and loss are fusions, and compares each step with plain JAX.

It needs `pip install jax`, or `jax[cuda13]` for a GPU. On the CPU the kernels run on the simulator.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

import redsched as rs


def norm(x):
    return (x - x.mean(-1, keepdims=True)) / (x.var(-1, keepdims=True) + 1e-5) ** 0.5


def smoothed_loss(logits, label):
    """The loss of one example. The same code runs on JAX's arrays and in a fusion."""
    xp = logits.__array_namespace__()
    shifted = logits - logits.max()
    log_p = shifted - xp.log(xp.exp(shifted).sum())
    return -0.9 * log_p[label] - 0.1 * log_p.mean()


def training_step(norm, loss):
    def mean_loss(weights, tokens, labels):
        logits = jnp.dot(norm(jnp.tanh(weights["embedding"][tokens])), weights["head"], precision="highest")
        return jax.vmap(loss)(logits, labels).mean()  # one kernel for the whole batch

    @jax.jit
    def step(weights, tokens, labels):
        value, gradients = jax.value_and_grad(mean_loss)(weights, tokens, labels)
        return jax.tree.map(lambda weight, gradient: weight - 0.5 * gradient, weights, gradients), value

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--vocabulary", type=int, default=64)
    options, rng, width = parser.parse_args(), np.random.default_rng(0), 32
    shapes = {"embedding": (options.vocabulary, width), "head": (width, options.vocabulary)}
    ours = theirs = {name: jnp.asarray(rng.normal(0, 0.1, shape), jnp.float32) for name, shape in shapes.items()}
    fused, plain = training_step(rs.fusion(norm), rs.fusion(smoothed_loss)), training_step(norm, smoothed_loss)
    losses = []
    for number in range(options.steps):
        tokens = rng.integers(0, options.vocabulary, options.batch, np.int32)
        labels = (tokens * 7 + 1) % options.vocabulary  # the rule to be learnt
        (ours, loss), (theirs, expected) = fused(ours, tokens, labels), plain(theirs, tokens, labels)
        losses.append((float(loss), float(expected)))
        print(f"step {number}: loss {loss:.4f}, and {expected:.4f} in plain JAX")
    np.testing.assert_allclose(*zip(*losses), rtol=1e-3)
    print(f"the loss fell from {losses[0][0]:.2f} to {losses[-1][0]:.2f}, as in plain JAX, on {jax.devices()[0]}")


if __name__ == "__main__":
    main()
