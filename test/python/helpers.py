"""Inputs, and expected values in plain NumPy and float64 that share no code with redsched."""

import ml_dtypes
import numpy as np

bf16 = ml_dtypes.bfloat16
UFUNCS = {"add": np.add, "max": np.maximum, "min": np.minimum}


def normal(shape, dtype=np.float32, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(dtype)


def labels(shape, classes, seed=0):
    return np.random.default_rng(seed).integers(0, classes, shape)


def f64(x):
    return np.asarray(x).astype(np.float64)


def assert_close(got, want, slack=1.0):
    """Each element is within a rounding of its own type, or of fp32 arithmetic on values of the typical size."""
    want = np.asarray(want)
    assert got.shape == want.shape
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
        return
    info = ml_dtypes.finfo(got.dtype)
    arithmetic = 1e-13 if got.dtype == np.float64 else 4e-6
    finite = np.abs(want[np.isfinite(want)])
    floor = arithmetic * (finite.mean() if finite.size else 0) + float(info.smallest_subnormal)
    np.testing.assert_allclose(f64(got), want, rtol=max(float(info.eps), arithmetic) * slack, atol=floor * slack)


def changed(x, key, method, values):
    """What `x.at[key]` gives by that method."""
    x = x.copy()
    if method == "set":
        x[key] = values
    else:
        UFUNCS[method].at(x, key, values)
    return x


def log_softmax(x, axis=-1):
    with np.errstate(all="ignore"):
        shifted = f64(x) - f64(x).max(axis, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def layer_norm(x, weight, bias, eps=1e-5):
    mean, rstd = f64(x).mean(-1), 1 / np.sqrt(f64(x).var(-1) + eps)
    return (f64(x) - mean[..., None]) * rstd[..., None] * f64(weight) + f64(bias), mean, rstd


def rms_norm(x, weight, eps=1e-6):
    rstd = 1 / np.sqrt((f64(x) ** 2).mean(-1) + eps)
    return f64(x) * rstd[..., None] * f64(weight), rstd


def cross_entropy(x, target, weight=None, ignore_index=-100, label_smoothing=0.0, z_loss=0.0, softcap=None):
    """The loss of each row and its gradient."""
    z, classes = f64(x), x.shape[-1]
    slope = 1 - np.tanh(z / softcap) ** 2 if softcap else 1
    z = softcap * np.tanh(z / softcap) if softcap else z
    logp = log_softmax(z)
    normaliser = z.max(-1) - logp.max(-1)
    hot = np.arange(classes) == target[..., None]
    q = (hot * (1 - label_smoothing) + label_smoothing / classes) * (1 if weight is None else f64(weight))
    loss = -(q * np.where(q != 0, logp, 0)).sum(-1) + z_loss * normaliser**2
    gradient = (np.exp(logp) * (q.sum(-1) + 2 * z_loss * normaliser)[..., None] - q) * slope
    kept = target != ignore_index
    return loss * kept, gradient * kept[..., None]
