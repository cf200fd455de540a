"""The backend's rules against eager PyTorch, on edge values and on the samples that PyTorch tests itself with."""

import itertools
import math

import pytest
import torch
from quick_backend import programs
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree

from redsched.torch.backend import program, regions
from redsched.torch.backend.rewrite import take_reductions

pytestmark = pytest.mark.filterwarnings("error:redsched", "ignore:.*degrees of freedom")

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 3.0, 257.0, -1e4, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, -7, 257, 2**31 - 1, -(2**31)]
TYPES = [torch.bfloat16, torch.int32, torch.bool, torch.float16, torch.float32, torch.int64]


def rewritten(function, *args):
    """The function's ATen graph after the backend's pass. Each result is summed, to draw it into a region."""

    def anchored(*args):
        results = _pytree.tree_leaves(function(*args))
        return results, [each.float().sum() for each in results]

    module = make_fx(anchored, select_decomp_table(), tracing_mode="fake")(*args)
    module.graph.eliminate_dead_code()
    take_reductions(module.graph, "all")
    module.recompile()
    return module


def assert_like_eager(cases, *args):
    """`cases` holds an expression of x and y on each line. Those that eager PyTorch refuses are passed over."""
    scope, wanted = {"torch": torch, "inf": math.inf, "nan": math.nan}, {}
    for case in cases.strip().splitlines():
        try:
            wanted[case] = _pytree.tree_leaves(eval(case, scope | dict(zip("xy", args))))
        except (RuntimeError, TypeError, IndexError):
            continue
    module = rewritten(lambda *args: [eval(case, scope | dict(zip("xy", args))) for case in wanted], *args)
    assert not [node for node in module.graph.nodes if regions.is_reduction(node)]
    got, wrong = iter(module(*args)[0]), []
    for case, results in wanted.items():
        for want in results:
            try:
                torch.testing.assert_close(next(got), want, equal_nan=True)
            except AssertionError as error:
                wrong.append(f"{case.strip()}: {error}")
    assert wanted and not wrong, "\n".join(wrong)


def edge_values(dtype, device):
    values = [False, True] if dtype == torch.bool else FLOATS if dtype.is_floating_point else INTEGERS
    return torch.tensor(values, device=device).to(dtype)


UNARY = """
    x.sign(), x.relu(), x.neg()
    x.abs(), x.floor(), x.ceil(), (x * 3).trunc()
    x.isnan(), x.isinf(), x.logical_not(), x.bool(), x.double(), x.bfloat16()
    ~x
    x.exp(), x.exp2(), x.expm1(), x.log(), x.log2(), x.log10(), x.log1p()
    x.sqrt(), x.rsqrt(), x.reciprocal(), x.sigmoid(), x.tanh(), x.erf()
    x.clamp(-1, 2), x.clamp(2, -1), x.clamp(min=0.5)
    x.clamp_max(nan)
    x**0, x**1, x**2, x**3
    x.abs() ** 0.5, x.abs() ** -0.5, 0.5**x
    torch.where(x == 257, 4, x) ** -2.0  # eager CUDA squares it in float16, where that overflows
    x + 1, x * 2.5, x / 0, x * True, x + 1e39
    3 - x
    x == 0.1, x > -1e4, x >= 257, x != nan, x < 1e39
    torch.where(x > 0, x, 0.1) == 0.1, torch.where(x > 0, 1, 0)
"""
BINARY = """
    x + y, x * y, x / y, torch.maximum(x, y), torch.minimum(x, y)
    x - y, torch.sub(x, y, alpha=2), torch.sub(x, y, alpha=-1)
    torch.add(x, y, alpha=0), torch.add(x, y, alpha=1)
    x == y, x != y, x < y, x >= y
    x & y, x | y, x ^ y
    x.logical_and(y), x.logical_or(y), x.logical_xor(y)
    torch.where(x > y, x, y), x.clamp(min=y)
"""
REDUCTIONS = """
    x.sum(()), x.amax(()), x.any(()), x.all(()), x.any((), keepdim=True)
    x.any(), x.all(0), x.any((-1,), keepdim=True)
    x.sum(-1), x.sum(0, dtype=torch.bool), x.sum(0, keepdim=True, dtype=torch.float64)
    x.prod(-1), x.max(), x.amin(0), x.max(-1), x.min(0, keepdim=True)
    x.argmax(), x.argmin(keepdim=True), x.argmax(-1)
    x.mean(()), x.var(()), x.var(0, correction=0.5), torch.var_mean(x, -1, correction=100, keepdim=True)
    x.mean(-1, dtype=torch.float32)
"""
SCANS_AND_SELECTIONS = """
    x.cumsum(-1), x.cumsum(0, dtype=torch.float64), x.cumprod(-1)
    x.cummax(-1), x.cummin(0)
    x[:1].logcumsumexp(-1)
    x.topk(3).values, x.topk(1, 0, largest=False).values, (x + torch.arange(4, device=x.device) / 8)[:1].topk(4)
    x.kthvalue(2).values, x.kthvalue(2, 0, keepdim=True).values, x[:1].kthvalue(1)
"""


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.sweep("dtype", one_in=3)
def test_functions_of_one_tensor(device, dtype):
    assert_like_eager(UNARY, edge_values(dtype, device))


PAIRS = list(itertools.combinations_with_replacement(TYPES, 2))


@pytest.mark.parametrize("dtypes", PAIRS, ids=str)
@pytest.mark.sweep("dtypes", one_in=4)
def test_functions_of_two_tensors(device, dtypes):
    x, y = torch.broadcast_tensors(edge_values(dtypes[0], device)[:, None], edge_values(dtypes[1], device))
    assert_like_eager(BINARY, x.contiguous(), y.contiguous())


def test_a_0d_tensor_is_rounded_before_it_is_compared(device):
    x = edge_values(torch.bfloat16, device)
    assert_like_eager("x == y, x > y, torch.where(x > 1, x, y) == x[4]", x, torch.tensor(0.1, device=device))


@pytest.mark.parametrize("shape", [(4, 2), (), (1, 8)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32, torch.bool], ids=str)
@pytest.mark.sweep("dtype", one_in=4)
def test_reductions(device, dtype, shape):
    values = [0, 3, 3, -2, *([math.nan, 1, math.inf, math.nan] if dtype.is_floating_point else [0, 0, 7, 1])]
    assert_like_eager(REDUCTIONS, torch.tensor(values[: math.prod(shape)], device=device).to(dtype).view(shape))


@pytest.mark.slow(one_in=16)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32, torch.bool], ids=str)
def test_scans_and_selections(device, dtype):
    values = [[0, 3, 3, -2], [1, math.nan, math.inf, math.nan] if dtype.is_floating_point else [0, 0, 7, 1]]
    assert_like_eager(SCANS_AND_SELECTIONS, torch.tensor(values, device=device).to(dtype))


FLIPS = """
    x.flip(0), x.flip(-1, 0), x.flip(1).flip(1), x.flip(0, 1).flip(0) + x
    x.flip(1).cumsum(1).flip(1), x.flip(0).cumsum(1), x.flip(0, 1).cumprod(0), x.flip(1).logcumsumexp(1).flip(0)
    x.flip(1).cummax(1), x.flip(1).argmax(1)
"""


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32], ids=str)
def test_flips(device, dtype):
    assert_like_eager(FLIPS, torch.tensor([[0, 3, 3, -2], [1, 5, -1, 2], [2, 2, 0, 1]], device=device).to(dtype))


REPEATS = """
    x.repeat(1, 1), x.repeat(2, 1), x.repeat(1, 3) + 1, x.repeat(2, 1, 2), x.t().repeat(3, 2)
    x[0].repeat(3).cumsum(0), x.amax(1).repeat(2), x.sum().repeat(2, 3), x.sum().repeat([]), x.repeat(2, 2).argmax(1)
"""


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32], ids=str)
def test_repeats(device, dtype):
    assert_like_eager(REPEATS, torch.tensor([[0, 3, 3, -2], [1, 5, -1, 2], [2, 2, 0, 1]], device=device).to(dtype))


def test_an_instance_norm_repeats_its_weights_in_its_own_kernel(device):
    x, weight = torch.randn(4, 6, 5, 7, device=device), torch.randn(6, device=device)
    function = lambda x, weight: torch.nn.functional.instance_norm(x, weight=weight, bias=weight)  # noqa: E731
    module = rewritten(function, x, weight)
    assert not module.graph.find_nodes(op="call_function", target=torch.ops.aten.repeat.default)
    torch.testing.assert_close(module(x, weight)[0][0], function(x, weight))


def test_the_gradient_of_a_cumsum_is_one_scan_from_the_end(device):
    module = rewritten(lambda x: x.flip(1).cumsum(1).flip(1), torch.randn(3, 8, device=device))
    (text,) = programs(module.graph)
    kernel = program.load(text).fixed.kernel_for([torch.empty(3, 8, device=device)])
    assert "reverse" in kernel.ir() and "red.gather" not in kernel.ir("red-canonicalize")


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("order", [1, 2, math.inf, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_norms_of_a_list(device, dtype, order):
    tensors = [(torch.randn(shape, device=device) * 100).to(dtype) for shape in [(3, 5), (7,), (3, 5), ()]]
    module = rewritten(lambda *tensors: torch._foreach_norm(tensors, order), *tensors)
    torch.testing.assert_close(module(*tensors)[0], list(torch._foreach_norm(tensors, order)))
    assert any("_foreach_norm" in text for text in programs(module.graph)) == (order != 3)


def test_pytorch_computes_a_region_as_its_kernel_does(device):
    def function(x, index):
        later = torch.arange(2, 7, device=x.device) > torch.full((3, 1), 3, device=x.device)
        y = x.bfloat16().float().masked_fill(later, 0.5).log_softmax(-1)
        return y.gather(1, index).view(-1), y.max(0), torch.zeros_like(y).scatter(1, index, y.var(1, keepdim=True))

    args = torch.randn(3, 5, device=device), torch.tensor([[0], [4], [2]], device=device)
    module = rewritten(function, *args)
    assert programs(module.graph)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program.RegionProgram, "run", program.RegionProgram._run_in_pytorch)
        torch.testing.assert_close(module(*args)[0], _pytree.tree_leaves(function(*args)))


OPINFO_NAMES = """
    add sub mul div pow clamp where maximum sum prod mean amax amin max min argmax argmin any all var var_mean std
    logsumexp nansum count_nonzero gather scatter scatter_add masked_fill linalg.vector_norm nn.functional.nll_loss
    cumsum cumprod cummax cummin logcumsumexp
"""


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool], ids=str)
@pytest.mark.parametrize("name", OPINFO_NAMES.split())
@pytest.mark.sweep("name", "dtype", one_in=14)
def test_pytorchs_own_samples(device, name, dtype):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    for info in (info for info in op_db if info.name == name and dtype in info.supported_dtypes(device)):
        for sample in info.sample_inputs(device, dtype):
            leaves, structure = _pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
            tensors = [each for each in leaves if isinstance(each, torch.Tensor)]

            def function(*tensors, info=info, leaves=leaves, structure=structure):
                given = iter(tensors)
                filled = [next(given) if isinstance(each, torch.Tensor) else each for each in leaves]
                first, args, kwargs = _pytree.tree_unflatten(filled, structure)
                return info.op(first, *args, **kwargs)

            got, want = rewritten(function, *tensors)(*tensors)[0], _pytree.tree_leaves(function(*tensors))
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4, equal_nan=True, msg=f"{sample}".__add__)
