import numpy as np
import redsched as rs


@rs.fusion
def recurrence(gate, value):
    """h[t] = gate[t] * h[t - 1] + value[t]"""
    return rs.scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (gate, value), (1.0, 0.0))[1]


assert recurrence(np.full(3, 0.5), np.ones(3)).tolist() == [1, 1.5, 1.75]
