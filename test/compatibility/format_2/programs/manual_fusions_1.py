import numpy as np
import redsched as rs

centre = rs.fusion(lambda x: x - x.mean(-1, keepdims=True))
centre.warm_up(rs.Spec((None, 64), rs.float32), rows=100)
made = centre.compilations
centre(np.ones((57, 64), np.float32))
assert centre.compilations == made
