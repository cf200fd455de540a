import numpy as np
import redsched as rs

kernel = rs.ops.softmax.compile(rs.Spec((2, 100352), rs.float32), target="sm_90a")
assert kernel.launches[0].cluster[0] > 1
x = np.zeros((2, 100352), np.float32)
np.testing.assert_allclose(kernel.simulate(x), kernel.reference(x), rtol=1e-6)
