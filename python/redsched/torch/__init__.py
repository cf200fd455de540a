"""Drop-in PyTorch operations and modules. They take the arguments of their namesakes, and add keyword-only ones."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError("redsched.torch needs PyTorch; install redsched with its [torch] extra", name="torch")

from redsched.torch import fusion_operators  # noqa: F401 (a program that was exported needs them)
from redsched.torch.default_backend import disable, enable
from redsched.torch.distributed import vocab_parallel_cross_entropy
from redsched.torch.linear_losses import linear_cross_entropy
from redsched.torch.losses import cross_entropy
from redsched.torch.modules import CrossEntropyLoss, LayerNorm, LogSoftmax, RMSNorm, Softmax
from redsched.torch.norms import layer_norm, rms_norm
from redsched.torch.patching import patch, unpatch
from redsched.torch.row_losses import linear_apply, linear_loss
from redsched.torch.softmaxes import log_softmax, softmax
from redsched.torch.tokens import linear_logprobs_and_entropy, token_logprobs_and_entropy

__all__ = [
    "CrossEntropyLoss",
    "LayerNorm",
    "LogSoftmax",
    "RMSNorm",
    "Softmax",
    "cross_entropy",
    "disable",
    "enable",
    "layer_norm",
    "linear_apply",
    "linear_cross_entropy",
    "linear_logprobs_and_entropy",
    "linear_loss",
    "log_softmax",
    "patch",
    "rms_norm",
    "softmax",
    "token_logprobs_and_entropy",
    "unpatch",
    "vocab_parallel_cross_entropy",
]
