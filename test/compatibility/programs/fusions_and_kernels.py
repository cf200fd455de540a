"""The tracer's functions, the library's operations, schedules, and what a kernel offers."""

import numpy as np
import redsched as rs

x = np.linspace(0.25, 3, 24, dtype=np.float32).reshape(3, 8)
index = np.array([[1], [7], [0]])
UNARY = "abs ceil cos exp exp2 expm1 floor isfinite isinf isnan log log1p log2 rint sin sqrt tanh".split()
REDUCTIONS = "sum prod mean var max min argmax argmin".split()


def both(xp, x, index):
    results = [sum(getattr(xp, name)(x).astype(np.float32) for name in UNARY)]
    results += [getattr(xp, name)(x, axis=-1) for name in REDUCTIONS]
    results += [xp.any(x > 2, axis=1), xp.all(x > 1, axis=1, keepdims=True), xp.take_along_axis(x, index, 1)]
    chosen = xp.where(xp.arange(8) < 4, xp.maximum(x, 1), xp.minimum(xp.power(x, 2), 5))
    return (*results, xp.clip(chosen, 1.5, 4) + xp.reshape(xp.broadcast_to(x, (1, 3, 8)), (3, 8)))


for got, want in zip(rs.fusion(lambda x, index: both(rs, x, index))(x, index), both(np, x, index), strict=True):
    np.testing.assert_allclose(got, want, rtol=1e-5)


@rs.fusion
def scaled(x, scale=2.0):
    return rs.sigmoid(x) * rs.rsqrt(x) * scale


schedule = rs.Schedule(cluster=2, threads=(2, 2), vector=1, rows_per_block=1, tma=False, memory="registers")
kernel = scaled.compile(rs.Spec((None, 8), rs.float32), target=rs.Target("sm_90a", 132, 232448, 16), schedule=schedule)
out = np.empty_like(x)
kernel.simulate(x, scale=3.0, out=out, seed=1)
np.testing.assert_allclose(out, 3 / (1 + np.exp(-x)) / np.sqrt(x), rtol=1e-5)
np.testing.assert_allclose(kernel.reference(x, 3.0), out, rtol=1e-5)
(launch,) = kernel.launches_for(x)
assert isinstance(launch, rs.Launch) and (launch.grid, launch.block, launch.cluster) == ((6, 1, 1), (2, 2, 1), (2, 1, 1))
assert ".entry" in kernel.ptx and "registers" in kernel.explain() and kernel.target.chip == "sm_90a"
assert rs.compile(kernel.ir("red-split-domains")).ptx == kernel.ptx

p = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
np.testing.assert_allclose(rs.ops.softmax(x), p, rtol=1e-5)
np.testing.assert_allclose(rs.ops.cross_entropy(x, index[:, 0]), -np.log(p[range(3), index[:, 0]]), rtol=1e-5)

earlier = rs.set_batch_invariant(True)
assert rs.is_batch_invariant()
rs.set_batch_invariant(earlier)

for mistake, kind in [
    (lambda: rs.Schedule(vector=0), rs.ArgumentError),
    (lambda: rs.compile("func.func"), rs.CompileError),
    (lambda: rs.fusion(lambda x: x if x.sum() > 0 else -x)(x), rs.TraceError),
]:
    try:
        mistake()
    except kind as error:
        assert isinstance(error, rs.Error)
    else:
        raise AssertionError(kind)
