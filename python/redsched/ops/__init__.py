"""Library operations. They are ordinary fusions: the compiler knows none of them."""

from redsched.ops.losses import cross_entropy, cross_entropy_with_grad
from redsched.ops.norms import layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from redsched.ops.routing import route
from redsched.ops.sampling import sample, top_k_top_p
from redsched.ops.softmaxes import log_softmax, logsumexp, softmax, softmax_backward

__all__ = [
    "cross_entropy",
    "cross_entropy_with_grad",
    "layer_norm",
    "layer_norm_backward",
    "log_softmax",
    "logsumexp",
    "rms_norm",
    "rms_norm_backward",
    "route",
    "sample",
    "softmax",
    "softmax_backward",
    "top_k_top_p",
]
