"""Results of random fusions that are known exactly, whatever the rounding. So the last bit of a value decides them."""

import redsched as rs


def _same(a, b):
    return (a == b) | (rs.isnan(a) & rs.isnan(b))


def _top_value(p, labels, k):
    last = rs.topk(p, k)[0][..., k - 1 :]
    return (((p >= last) | rs.isnan(p)).sum(-1) >= k) & ((p > last).sum(-1) < k)


def _gathered(p, labels, k):
    is_picked = rs.arange(p.shape[-1]) == labels[..., None]
    return (is_picked & _same(p, rs.take_along_axis(p, labels[..., None], -1))).sum(-1)


# Each compares a value with a picked copy of itself. It takes an index for each row, and a k within the width.
PICKS = [
    *(_top_value, _top_value, _gathered, _gathered),
    lambda p, labels, k: _same(p, p[..., k - 1 : k]).any(-1),
    lambda p, labels, k: _same(p, p[:1]).any(0),
    lambda p, labels, k: _same(p, p.max(-1, keepdims=True)).any(-1),
    lambda p, labels, k: _same(rs.take_along_axis(p, p.argmax(-1)[..., None], -1)[..., 0], p.max(-1)),
    # These take several kernels.
    lambda p, labels, k: _same(p, p.max(0, keepdims=True)).any(0) & _same(p, p.min()).any(),
    lambda p, labels, k: _same(p.max(0).max(), p.max(-1).max()),
    lambda p, labels, k: _same(rs.materialize(p), p).all(-1),
]
# What is picked from, given any value: the quick forms of these differ from the exact ones.
PICKED_FROM = [
    lambda a: a,
    lambda a: a / 1.3,
    lambda a: rs.exp(rs.tanh(a)),
    lambda a: rs.ops.softmax(a),
    lambda a: rs.ops.softmax(a),
    lambda a: rs.ops.log_softmax(a / 0.7),
]
# Each is a whole number: a constant, an argument, one for each row, a row's total, and one for each element.
DIVISORS = [
    lambda x, labels, scale: 7,
    lambda x, labels, scale: 41,
    lambda x, labels, scale: scale * 28,
    lambda x, labels, scale: (labels[..., None] % 97 + 3).astype(rs.float32),
    lambda x, labels, scale: ((x > 0).sum(-1, keepdims=True) % 97 + 3).astype(rs.float32),
    lambda x, labels, scale: rs.where(x > 0, 55.0, 49.0),
]
# These take a quotient that is exactly the whole number beside it.
STEPS = [
    lambda quotient, whole: rs.floor(quotient),
    lambda quotient, whole: rs.ceil(quotient),
    lambda quotient, whole: rs.rint(quotient / 2),
    lambda quotient, whole: quotient,
    lambda quotient, whole: (quotient >= whole) & (quotient <= whole),
    lambda quotient, whole: quotient % 1 > 0,
]
# These take uniform random numbers and a 16-bit type.
NOISES = [
    lambda u, narrow: (u > 0) & (u < 1),
    lambda u, narrow: rs.isfinite((-rs.log(-rs.log(u))).astype(narrow)),
    lambda u, narrow: u.astype(narrow) < 0.75,
    lambda u, narrow: (u.astype(narrow) < 1) & ((u > 0.5).sum(0).sum() == (u > 0.5).sum(-1).sum()),
]


def draw_exact_result(pick, value, x, labels, scale, width):
    """`value` is any that the fusion computes, and x is an input."""
    kind = pick.choice(["picked copy", "picked copy", "picked copy", "exact quotient", "exact quotient", "noise"])
    if kind == "picked copy":
        return pick.choice(PICKS)(pick.choice(PICKED_FROM)(value), labels, min(width, pick.choice([1, 2, 5, 12])))
    if kind == "exact quotient":
        whole = rs.where(rs.isfinite(x), rs.floor(x.astype(value.dtype) * 8), 1)
        divisor = pick.choice(DIVISORS)(x, labels, scale)
        result = pick.choice(STEPS)(whole * divisor / divisor, whole)
    else:
        uniform = rs.random_uniform(x.shape, pick.getrandbits(64))
        result = pick.choice(NOISES)(uniform, pick.choice([rs.bfloat16, rs.float16]))
    return result.astype(rs.int32).sum(pick.choice([(), -1, -1, 0]))
