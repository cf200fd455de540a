"""Products that are reduced on chip, against NumPy in float64."""

import re

import numpy as np
import pytest
from helpers import assert_close, bf16, f64, labels, normal, softmax

import redsched as rs

TARGETS = ["sm_90a", "sm_90", "sm_80"]


def points(*shape, dtype=bf16, seed=0):
    return normal(shape, dtype, seed, scale=shape[-1] ** -0.25)


def wide(x):
    return x if isinstance(x, np.ndarray) else x.astype(np.float64 if x.dtype is rs.float64 else np.float32)


def logsumexp(x, axis=-1):
    peak = x.max(axis, keepdims=True)
    return (peak + np.log(np.exp(x - peak).sum(axis, keepdims=True))).sum(axis)


def distances(x, y):
    return (wide(y) ** 2).sum(-1) - 2 * wide(x @ y.T)


def tokens(hidden, weight, chosen):
    scores = wide(hidden @ weight.T)
    logs = scores - logsumexp(scores)[:, None]
    return np.take_along_axis(logs, chosen[:, None], -1)[:, 0], -(np.exp(logs) * logs).sum(-1)


FORMULAS = {
    "nearest": (lambda x, y: distances(x, y).argmin(-1), [(70, 128), (300, 128)]),
    "sinkhorn": (lambda x, y, g: logsumexp(wide(g) - distances(x, y) / 0.5), [(70, 64), (301, 64), (301,)]),
    "columns": (lambda x, y: wide(x.T @ y).max(0), [(48, 72), (48, 136)]),
    "both sides": (lambda x, y: np.tanh(wide(x @ y.T)).sum(), [(70, 100), (90, 100)]),
    "late": (lambda q, d: wide(np.einsum("qid,njd->qnij", q, d).max(-1)).sum(-1), [(4, 16, 32), (3, 48, 32)]),
    "batches": (lambda x, y, g: logsumexp(wide(x @ y.mT) + g[:, None]), [(3, 70, 16), (3, 90, 16), (3, 90)]),
    "deep": (lambda x, y: logsumexp(wide(x @ y.T)), [(40, 328), (100, 328)]),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.sweep("target", one_in=3)
def test_a_formula_is_numpys(name, target, run):
    formula, shapes = FORMULAS[name]
    arrays = [points(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    got, want = run(rs.fusion(formula), *arrays, target=target), formula(*map(f64, arrays))
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_wide_factors_keep_their_precision(dtype, error, run):
    x, y = points(70, 20, dtype=dtype), points(90, 20, dtype=dtype, seed=1)
    got, want = run(rs.fusion(lambda x, y: np.exp(x @ y.T) @ y), x, y), np.exp(f64(x) @ f64(y).T) @ f64(y)
    assert np.abs(got - want).max() <= error * np.abs(want).max()


def test_tf32_takes_tensor_cores_only_when_asked(run):
    x, y = points(70, 24, dtype=np.float32), points(90, 24, dtype=np.float32, seed=1)
    fusion = rs.fusion(lambda x, y, precision: rs.matmul(x, y.T, precision=precision).max(1))
    assert ["wgmma" in fusion.compile(x, y, each, target="sm_90a").ptx for each in (None, "tf32")] == [False, True]
    np.testing.assert_allclose(run(fusion, x, y, "tf32"), (f64(x) @ f64(y).T).max(1), atol=5e-3)


def test_a_log_probability_and_an_entropy_take_one_sweep(run):
    hidden, weight, chosen = points(40, 96), points(270, 96, seed=1), labels(40, 270)
    assert len(rs.fusion(tokens).compile(hidden, weight, chosen, target="sm_90a").plan.steps) == 1
    for got, want in zip(run(rs.fusion(tokens), hidden, weight, chosen), tokens(f64(hidden), f64(weight), chosen)):
        assert_close(got, want, slack=4)


@pytest.mark.parametrize("rows", [64, 192, 256])
def test_a_logsumexp_is_right_at_any_magnitude(rows, run):
    """Each row has one offset. Whole tiles at the start are masked, and the last row is masked throughout."""
    x, y = points(12, 16), points(96, 16, seed=1)
    offsets = np.float32([0, 80, -80, 3e5, -1e8, 6e8, -1e9, 1e30, -3e38, np.inf, np.nan, -np.inf])
    mask = np.where(np.arange(96) < 32, -np.inf, 0).astype(np.float32)
    fusion = rs.fusion(lambda x, y, offsets, mask: rs.ops.softmax(wide(x @ y.T) + mask + offsets[:, None]).sum(1))
    got = run(fusion, x, y, offsets, mask, schedule=f"rows_per_block={rows},tile=32,spread=1")
    np.testing.assert_allclose(got, [1] * 9 + [np.nan] * 3, rtol=2e-6)


@pytest.mark.parametrize("function", ["argmin", "argmax"])
def test_a_position_is_the_first_and_nan_wins(function, run):
    tiny, special = np.float32(1e-45), np.zeros((9, 128), np.float32)
    special[1], special[2], special[3, 50:] = np.inf, -np.inf, -0.0
    special[4, [37, 40, 41, 99]], special[5, [33, 41, 49, 70]] = (-np.inf, np.inf, np.nan, np.nan), (1, -1, 1, -1)
    special[6, [34, 42, 43, 51]], special[7, [2, 66]], special[8, [72, 73]] = (tiny, -tiny, tiny, -tiny), np.nan, 3e38
    fusion = rs.fusion(lambda x, y, special: getattr(wide(x @ y.T) + special, function)(1))
    got = run(fusion, np.zeros((9, 16), bf16), points(128, 16), special, schedule="tile=32,spread=1")
    assert got.tolist() == getattr(special, function)(1).tolist()


def test_a_short_top_k_breaks_ties_by_position(run):
    x, y = (labels(shape, 3, seed).astype(bf16) for seed, shape in enumerate([(20, 16), (300, 16)]))
    values, positions = run(rs.fusion(lambda x, y: rs.topk(distances(x, y), 5, largest=False)), x, y)
    assert positions.tolist() == np.argsort(distances(f64(x), f64(y)), kind="stable")[:, :5].tolist()
    assert values.tolist() == np.sort(distances(f64(x), f64(y)))[:, :5].tolist()


@pytest.mark.parametrize("depth", [32, 264])
def test_gradients_compute_the_scores_again(depth, run):
    x, y, bias = points(70, depth), points(100, depth, seed=1), normal(100)
    fusion = rs.value_and_grad(lambda x, y, bias: logsumexp(wide(x @ y.T) + bias))
    weights = softmax(f64(x) @ f64(y).T + bias)
    for got, want in zip(run(fusion, x, y, bias)[1:], (weights @ f64(y), weights.T @ f64(x), weights.sum(0))):
        assert np.abs(got - want).max() <= 1e-2 * np.abs(want).max()


@pytest.mark.parametrize("depth", [64, 768])
def test_a_million_points_and_their_gradients_take_linear_memory(depth):
    formula, _ = FORMULAS["sinkhorn"]
    x, potential = rs.Spec((2**20, depth), rs.bfloat16), rs.Spec((2**20,), rs.float32)
    source = rs.value_and_grad(formula).compile(x, x, potential, target="sm_90a").ir("red-outline-kernels")
    sizes = [np.prod([int(n) for n in shape.split("x")]) for shape in re.findall(r"tensor<([\dx]*\d)x[a-z]", source)]
    assert max(sizes) == 2**20 * depth


def test_scores_stay_on_chip_beside_an_operand_of_their_shape(launch):
    """The gradient of a mean arrives so, as one number with strides of 0."""
    fusion = rs.fusion(lambda x, weights: (weights * rs.exp(x @ x.T)) @ x)
    x, weights = points(150, 16, dtype=np.float32), np.broadcast_to(np.float32(0.25), (150, 150))
    kernel = fusion.compile(x, weights, target="sm_90a")
    assert not re.search("red.alloc.*150x150", kernel.ir("red-outline-kernels"))
    np.testing.assert_allclose(launch(kernel, x, weights), 0.25 * np.exp(f64(x) @ f64(x).T) @ f64(x), atol=1e-3)


def test_any_strides_and_numbers_of_rows_serve():
    fusion, y = rs.fusion(lambda x, y: wide(x @ y.T).max(1)), points(90, 80, seed=1)
    for x, other in ((points(40, 40), y[::-1, ::2]), (points(40, 3).T, y[:, 3:43]), (points(0, 40), y[:, :40])):
        got = fusion.compile(x, other, target="sm_90a").simulate(x, other)
        np.testing.assert_allclose(got, (f64(x) @ f64(other).T).max(1), atol=1e-5)


def test_batch_invariant_rows_do_not_depend_on_each_other(run):
    x, y, fusion = points(70, 32), points(2100, 32, seed=1), rs.fusion(lambda x, y: logsumexp(wide(x @ y.T)))
    few, many = (run(fusion, each, y, schedule="batch_invariant=true") for each in (x[:1], x))
    assert few.tobytes() == many[:1].tobytes()


def test_forces_written_plainly_share_their_distance(run):
    def forces(places, masses):
        steps = places[None] - places[:, None]
        return (steps * (masses * ((steps * steps).sum(-1) + 0.01) ** -1.5)[..., None]).sum(1)

    places, masses = normal((200, 3)), normal(200, seed=1)
    assert "sweeps: sum, sum, sum" in rs.fusion(forces).compile(places, masses, target="sm_90a").explain()
    np.testing.assert_allclose(run(rs.fusion(forces), places, masses), forces(f64(places), f64(masses)), atol=1e-3)


def test_few_vectors_are_the_columns_of_a_tile(run):
    fusion = rs.fusion(lambda x, weight: wide(rs.ops.rms_norm(x, None)[0].astype(x.dtype) @ weight.T))
    x, weight = points(3, 128), points(1100, 128, seed=1)
    assert "columns: 3 = " in fusion.compile(x, weight, target="sm_90a").explain()
    normalised = f64(x) / np.sqrt((f64(x) ** 2).mean(1, keepdims=True) + 1e-6)
    np.testing.assert_allclose(run(fusion, x, weight), f64(normalised.astype(bf16)) @ f64(weight).T, atol=1e-2)


def test_scores_may_choose_the_columns_of_a_product(run):
    def chosen(x, y):
        scores = x @ y.T
        return scores[:, scores[0].astype(np.int32) % 40].max(1)

    x, y = np.random.default_rng(0).integers(-5, 5, (2, 40, 64)).astype(np.float32)
    np.testing.assert_array_equal(run(rs.fusion(chosen), x, y), chosen(x, y))


def test_the_short_rows_of_many_totals_are_compiled_in():
    fusion = rs.fusion(FORMULAS["late"][0])
    arrays = np.zeros((64, 32, 128), bf16), np.zeros((256, 256, 128), bf16)
    assert fusion.trace_call(fusion.read_call(arrays, {})).kernel.plan.arguments[0].shape[1] == 32


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("rows_per_block=96", "a multiple of 64 rows"),
        ("rows_per_block=192,tile=256,unroll=1", "too many for the registers"),
        ("cluster=2", "no cluster reduction"),
        ("vector=4", "no choice 'vector'"),
    ],
)
def test_a_schedule_that_cannot_be_is_refused(schedule, message):
    with pytest.raises(rs.CompileError, match=message):
        rs.fusion(FORMULAS["deep"][0]).compile(points(70, 64), points(300, 64), target="sm_90a", schedule=schedule)


WAIT = r"nvvm.mbarrier.try_wait.parity .*"
FAULTS = {
    "no fence": (r'llvm.inline_asm has_side_effects "wgmma.fence.*', "", 0, "no wgmma.fence"),
    "no wait for the product": (r"(wgmma.wait_group.sync.aligned) 0", r"\1 1", 0, "wait"),
    "no wait for a free stage": (WAIT, "", 1, "race|expect|arriv"),
    "no wait for the rows": (WAIT, "", 3, "race|unwritten"),
    "no wait for the columns": (WAIT, "", 5, "race|unwritten"),
    "no tensor map": (r'llvm.inline_asm has_side_effects "{ .reg .u64 there.*', "", 0, "has published"),
}


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulator_finds_a_planted_fault(fault):
    arrays = points(70, 64), points(320, 64, seed=1), normal(320)
    fusion, schedule = rs.fusion(lambda x, y, g: logsumexp(wide(x @ y.T) + g)), "rows_per_block=128,tile=64,stages=2"
    text = fusion.compile(*arrays, target="sm_90a", schedule=schedule).ir("red-lower-copies")
    pattern, replacement, which, message = FAULTS[fault]
    match = list(re.finditer(pattern, text))[which]
    with pytest.raises(rs.SimulationError, match=message):
        rs.compile(text[: match.start()] + match.expand(replacement) + text[match.end() :]).simulate(*arrays)
