"""Cross-entropy and its gradient over a large vocabulary, written as plain array maths and run as one kernel."""

import ml_dtypes
import numpy as np

import redsched as rs

VOCABULARY = 151936


@rs.fusion
def loss_and_gradient(logits, target):
    z = logits.astype(rs.float32)
    z = z - rs.max(z, axis=-1, keepdims=True)
    total = rs.sum(rs.exp(z), axis=-1, keepdims=True)
    loss = rs.log(total) - rs.take_along_axis(z, target[:, None], axis=-1)
    is_target = rs.arange(logits.shape[-1]) == target[:, None]
    gradient = rs.exp(z) / total - rs.where(is_target, 1.0, 0.0)
    return loss[:, 0], gradient.astype(logits.dtype)


def main():
    kernel = loss_and_gradient.compile(rs.Spec((None, VOCABULARY), rs.bfloat16), rs.Spec((None,), rs.int64))
    print(kernel.explain())

    gpu = rs.gpu_name()
    rows = 512 if gpu else 4
    random = np.random.default_rng(0)
    logits = random.standard_normal((rows, VOCABULARY), np.float32).astype(ml_dtypes.bfloat16)
    target = random.integers(VOCABULARY, size=rows)
    if gpu:
        (loss, gradient), seconds = kernel.measure(logits, target)
        print(f"ran {rows} rows on {gpu}: {seconds * 1e6:.0f} us, {2 * logits.nbytes / seconds / 1e9:.0f} GB/s")
    else:
        loss, gradient = kernel.simulate(logits, target)
        print(f"ran {rows} rows on the simulator, as there is no GPU")

    terms = np.exp(logits.astype(np.float64))
    expected = terms / terms.sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(loss, -np.log(expected[np.arange(rows), target]), rtol=1e-6)
    expected[np.arange(rows), target] -= 1
    np.testing.assert_allclose(gradient.astype(np.float64), expected, rtol=2**-7)
    print(f"mean loss {loss.mean():.5f}; the loss and the gradient match NumPy in float64")


if __name__ == "__main__":
    main()
