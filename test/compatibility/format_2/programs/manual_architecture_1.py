import numpy as np
import redsched as rs


@rs.fusion
def centre(x):
    return x - x.mean(-1, keepdims=True)


centre(np.ones((4, 256), np.float32))
