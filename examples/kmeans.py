"""Clusters the token embeddings of a language model with k-means. Needs torch and transformers.

No distance reaches memory. Without a GPU it runs on the simulator, so ask for less: --tokens 1000 --clusters 32.
"""

import argparse

import ml_dtypes
import numpy as np

import redsched as rs


@rs.fusion
def step(points, centres):
    """Returns the next centres, each point's cluster, and the mean of its squared distance from that centre."""
    distances = (centres.astype(rs.float32) ** 2).sum(1) - 2 * (points @ centres.T).astype(rs.float32)
    nearest = distances.argmin(1)
    means = points.mean(0, by=rs.groups(nearest, centres.shape[0]))  # NaN for an empty cluster
    spread = distances.min(1) + (points.astype(rs.float32) ** 2).sum(1)
    return rs.where(rs.isnan(means), centres, means), nearest, spread.mean()


def cluster(points, count, steps):
    centres = points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    for number in range(steps):
        centres, nearest, spread = step(points, centres)
        print(f"step {number}: the mean squared distance is {spread:.4f}")
    return nearest


def embeddings(model, count):
    """Returns a model's whole words, and their embeddings as unit vectors."""
    from transformers import AutoModel, AutoTokenizer

    vocabulary = AutoTokenizer.from_pretrained(model).get_vocab()
    words = sorted((word for word in vocabulary if word.isalpha() and len(word) > 2), key=vocabulary.get)[:count]
    table = AutoModel.from_pretrained(model).get_input_embeddings().weight.detach().float().numpy()
    points = table[[vocabulary[word] for word in words]]
    return np.array(words), (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(ml_dtypes.bfloat16)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name, or a folder")
    parser.add_argument("--tokens", type=int, help="take only so many (default: all)")
    parser.add_argument("--clusters", type=int, default=512)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    words, points = embeddings(options.model, options.tokens)
    if not 0 < options.clusters <= len(words) or options.steps < 1:
        parser.error(f"--clusters must be from 1 to the {len(words)} tokens, and --steps at least 1")
    nearest = cluster(points, options.clusters, options.steps)
    for number in range(min(10, options.clusters)):
        print(number, *words[nearest == number][:10])
