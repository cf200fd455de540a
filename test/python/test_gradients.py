"""rs.vjp, rs.value_and_grad and rs.stop_gradient on NumPy arrays, and the kernels that they make."""

import pickle
import re

import numpy as np
import pytest
from helpers import assert_close, bf16, labels, normal

import redsched as rs
from redsched.dialect.ops.elementwise import CASTS, ELEMENTWISE_OPS


def sweeps(kernel):
    return re.findall(r"sweeps: (.*)", kernel.explain())


def numeric(function, x, step=1e-6):
    """The gradient of the sum of function(x), by central differences."""
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + d).sum() - function(x - d).sum()) / (2 * step) for d in nudges], x.shape)


ON_FLOATS = [name for name in ELEMENTWISE_OPS if name[-1] != "i" and name not in (*CASTS, "arith.select", "arith.cmpf")]


@pytest.mark.parametrize("name", ON_FLOATS)
def test_every_floating_op_has_a_rule_that_matches_its_meaning(name):
    count = len(ELEMENTWISE_OPS[name].parameters)
    kind, names = "tensor<5xf64>", ", ".join(f"%x{n}" for n in range(count))
    requests = [f'%g{n} = "red.gradient"(%x{n}, %seed) : ({kind}, !red.pair) -> {kind}' for n in range(count)]
    text = f"""func.func @f({", ".join(f"%x{n}: {kind}" for n in range(count))}) -> ({", ".join([kind] * count)}) {{
      %y = {name} {names} : {kind}
      %one = arith.constant dense<1.0> : {kind}
      %seed = "red.seed"(%y, %one) : ({kind}, {kind}) -> !red.pair
      {chr(10).join(requests)}
      return {names.replace("x", "g")} : {", ".join([kind] * count)}
    }}"""
    domain = (-0.9, 0.9) if name[5:] in ("asin", "acos", "atanh") else (1.1, 2.8) if "acosh" in name else (0.2, 2.8)
    args = list(np.random.default_rng(0).uniform(*domain, (count, 5)))
    got = rs.compile(text, "sm_90a").reference(*args)
    for n, gradient in enumerate(got if count > 1 else [got]):
        want = numeric(lambda x, n=n: ELEMENTWISE_OPS[name].meaning(*args[:n], x, *args[n + 1 :]), args[n])
        np.testing.assert_allclose(gradient, want, atol=1e-6)


@pytest.mark.parametrize("kind", ["max_sum_exp", "max_sum_scaled_exp", "m2"])
def test_running_forms_have_rules(kind):
    parameter = (", %c", ", !v") if "scaled" in kind else ("", "")
    text = """!m = tensor<2x5xf64>
    !v = tensor<2xf64>
    func.func @f(%x: !m, %c: !v) -> (!v, !m, !v) {{
      %r:2 = "red.reduce"(%x{}) {{kind = "{kind}", axes = array<i64: 1>}} : (!m{}) -> (!v, !v)
      %y = arith.mulf %r#0, %r#1 : !v
      %one = arith.constant dense<1.0> : !v
      %seed = "red.seed"(%y, %one) : (!v, !v) -> !red.pair
      %dx = "red.gradient"(%x, %seed) : (!m, !red.pair) -> !m
      %dc = "red.gradient"(%c, %seed) : (!v, !red.pair) -> !v
      return %y, %dx, %dc : !v, !m, !v
    }}""".format(*parameter, kind=kind)
    function, x, c = rs.compile(text, "sm_90a").reference, normal((2, 5), "f8"), np.array([0.5, 2.0])
    want = numeric(lambda x: function(x, c)[0], x), numeric(lambda c: function(x, c)[0], c)
    for got, each in zip(function(x, c)[1:], want):
        np.testing.assert_allclose(got, each, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1, "z_loss": 0.01, "softcap": 5.0}])
def test_cross_entropy_gets_the_gradient_and_the_kernel_of_the_written_one(run, options):
    x, target = normal((4, 50257), bf16), labels(4, 50257)
    x[0, 1:9], target[1] = -np.inf, -100
    derived, written = rs.value_and_grad(rs.ops.cross_entropy), rs.ops.cross_entropy_with_grad
    ours, theirs = (each.compile(x, target, target="sm_90a", **options) for each in (derived, written))
    assert sweeps(ours) == sweeps(theirs) and ours.launches[0].cluster and ours.plan.results[1].in_place == (0,)
    for got, want in zip(run(derived, x, target, **options), theirs.reference(x, target)):
        assert_close(got, want, slack=2)


def test_norms_get_the_gradients_and_the_sweeps_of_the_written_ones(run):
    x, dy, weight = normal((40, 512)), normal((40, 512), seed=1), normal(512, seed=2)
    mean, rstd = x.mean(-1), 1 / np.sqrt(x.var(-1) + 1e-5)
    derived, arguments = rs.vjp(rs.ops.layer_norm), ((dy, None, None), x, weight, weight)
    want = rs.ops.layer_norm_backward.compile(dy, x, weight, mean, rstd).reference(dy, x, weight, mean, rstd)
    for got, each in zip(run(derived, *arguments), want, strict=True):
        assert_close(got, each, slack=8)
    x, weight = rs.Spec((16384, 4096), rs.bfloat16), rs.Spec((4096,), rs.bfloat16)
    assert sweeps(rs.vjp(rs.ops.rms_norm).compile((x, None), x, weight)) == ["sum, sum; then store", "sum"]
    assert sweeps(derived.compile((x, None, None), x, weight, weight))[0] == "sum, sum; then sum, sum; then store"


def test_a_users_loss_takes_one_launch_and_one_sweep_before_its_stores():
    def focal(logits, target, temperature, gamma=2.0):
        chosen = rs.take_along_axis(rs.ops.log_softmax(logits / temperature[:, None]), target[:, None])[:, 0]
        return -((1 - rs.exp(chosen)) ** gamma) * chosen

    specs = rs.Spec((None, 150001), rs.bfloat16), rs.Spec((None,), rs.int64), rs.Spec((None,), rs.float32)
    assert sweeps(rs.value_and_grad(focal, "logits").compile(*specs)) == ["max_sum_exp; then store"]


def test_wrt_cotangents_and_stop_gradient(run):
    product = rs.fusion(lambda a, b, n, scale=2.0: (a * rs.stop_gradient(a) * b * scale, a.sum(0) + n))
    a, b, n = normal((3, 4)), normal(4, "f8", seed=1), np.arange(4)
    of_b, of_a = run(rs.vjp(product, ("b", "a")), (a, None), a, b, n, scale=3.0)
    assert (of_a.dtype, of_b.dtype) == (a.dtype, b.dtype)
    np.testing.assert_allclose(of_a, 3 * a * a * b, rtol=1e-5)
    np.testing.assert_allclose(of_b, 3 * (a**3).sum(0), rtol=1e-5)
    of_a, of_b = run(rs.vjp(product), (None, 0.5), a, b, n)
    assert (of_a == 0.5).all() and (of_b == 0).all() and of_b.shape == b.shape


def test_gradients_nest_and_count_each_argument_apart(run):
    x = normal(5, "f8")
    slope = rs.fusion(lambda x: rs.value_and_grad(lambda a, b: a * a * b, "a")(x, x)[1])  # 2 * a * b
    np.testing.assert_allclose(run(rs.value_and_grad(slope), x), [2 * x * x, 4 * x])
    twice = pickle.loads(pickle.dumps(rs.vjp(rs.vjp(rs.ops.logsumexp), "x")))
    p = np.exp(x) / np.exp(x).sum()
    np.testing.assert_allclose(run(twice, (x,), 1.0, x)[0], p * (x - p @ x))


def test_the_gradient_of_a_maximum_survives_kernels_that_round_differently(run):
    x = np.abs(normal((64, 300), bf16)) + bf16(0.5)
    peak = rs.fusion(lambda x, scale: (rs.exp(x) / x.sum(-1, keepdims=True) * scale).max(0))
    values, gradient = run(rs.value_and_grad(peak, "scale"), x, np.ones(x.shape, "f4"))
    np.testing.assert_allclose(gradient.sum(0), values, rtol=1e-3)


def test_mistakes_are_named():
    x = normal((2, 3))
    for message, call in {
        "wrt names 'y', no argument of softmax": lambda: rs.vjp(rs.ops.softmax, "y"),
        "'axis' of softmax is not a floating array": lambda: rs.vjp(rs.ops.softmax, "axis")(x, x),
        r"has the shape \(2, 3\), but its cotangent has \(3, 2\)": lambda: rs.vjp(rs.ops.softmax)(x.T, x),
        "rms_norm has 2 results, so the cotangent must be a tuple": lambda: rs.vjp(rs.ops.rms_norm)(x, x, None),
        "is int64, which has no gradient": lambda: rs.value_and_grad(lambda x: x.argmax())(x),
        "'red.bitcast' has no gradient": lambda: rs.value_and_grad(lambda x: x.view(rs.bfloat16))(x.astype("f2")),
    }.items():
        with pytest.raises(rs.Error, match=rf"test_gradients\.py:\d+: .*{message}"):
            call()
