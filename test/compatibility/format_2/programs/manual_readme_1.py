import numpy as np
import redsched as rs


@rs.fusion
def entropy(logits, temperature=1.0):
    z = logits.astype(rs.float32) / temperature
    z = z - rs.max(z, axis=-1, keepdims=True)
    logp = z - rs.log(rs.sum(rs.exp(z), axis=-1, keepdims=True))
    return -rs.sum(rs.exp(logp) * logp, axis=-1)


print(entropy(np.zeros((2, 1000), np.float32)))  # PyTorch, CuPy, numba-cuda and JAX arrays work in place
print(entropy.compile(rs.Spec((None, 151936), rs.bfloat16), target="sm_90a").explain())  # needs no GPU
