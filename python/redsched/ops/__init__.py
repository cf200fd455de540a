"""Library operations. They are ordinary fusions: the compiler knows none of them."""

from redsched.ops.losses import cross_entropy, cross_entropy_with_grad
from redsched.ops.norms import layer_norm, rms_norm
from redsched.ops.softmaxes import log_softmax, logsumexp, softmax, softmax_backward

__all__ = [
    "cross_entropy",
    "cross_entropy_with_grad",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "rms_norm",
    "softmax",
    "softmax_backward",
]
