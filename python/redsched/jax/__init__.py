"""Fusions inside `jax.jit`, `grad` and `vmap`. It is imported by the first call on one of JAX's traced arrays.

`calls` traces the fusion and gives it gradients. `launches` makes each function of IR one custom call of XLA, which
`handler` answers through the C structures of `xla`.
"""

from redsched.jax.calls import call

__all__ = ["call"]
