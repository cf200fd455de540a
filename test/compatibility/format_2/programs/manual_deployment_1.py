import tempfile

import numpy as np
import redsched as rs

with tempfile.TemporaryDirectory() as folder:
    rs.ops.softmax.compile(rs.Spec((None, 1000), rs.float32), target="sm_90a").save(f"{folder}/softmax.json")
    softmax = rs.load(f"{folder}/softmax.json")  # in another process, or on another machine
assert softmax(np.zeros((3, 1000), np.float32))[0, 0] == np.float32(0.001)
