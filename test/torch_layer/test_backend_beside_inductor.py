"""What runs rightly under Inductor does so with the backend, and what the backend leaves is Inductor's own."""

import re

import pytest
import torch
from quick_backend import TAKE_ALL, programs, without_inductor
from torch import fx
from torch._inductor import custom_graph_pass, inductor_prims
from torch._inductor.utils import run_and_get_code
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch_helpers import assert_matches, leaf

from redsched.torch.backend import inductor_settings, program, rewrite

aten = torch.ops.aten
FASTER = {"redsched.take": "faster"}  # which takes nothing as small as these tests' tensors
CONTRACTS = {"cpp.enable_floating_point_contract_flag": "fast"}  # Inductor's C++ then makes FMAs, as Triton does


def compiled(function, **options):
    return torch.compile(function, backend="redsched", options=TAKE_ALL | options, fullgraph=True)


def spelling(graph):
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    marks = "low_precision_pointwise_barrier", "inductor_realize_to_strides"
    return [
        (str(node.target), fx.map_arg((node.args, node.kwargs), numbers.get), *map(node.meta.get, marks))
        for node in graph.nodes
        if node.op != "placeholder"
    ]


LEFT = {
    "scaled softmax": lambda x, w: (x * w[0, 0]).softmax(-1),
    "temperature": lambda x, w: (x / 0.7).log_softmax(-1),
    "bias": lambda x, w: functional.conv1d(x[None], w[:, :4, None], w[0]).relu(),
    "split": lambda x, w: torch.cat((x @ w).split([3, 5], -1)[::-1], -1),
    "slice of a cast": lambda x, w: x.double().t()[1:] * (w[1:, :4] + 1),
    "16-bit comparison": lambda x, w: (x.bfloat16() * x.bfloat16()).clamp(0.1, 0.9).relu(),
    "two casts": lambda x, w: (x.bfloat16().half() * 2).sum(-1),
}


@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("name", LEFT)
def test_a_graph_of_which_nothing_is_taken_is_inductors_own(device, name, trains, monkeypatch):
    monkeypatch.setattr("redsched.torch.backend.verdicts._CALL_MICROSECONDS", 1e9)  # no region can then be worth it
    ours, theirs = [], []
    for backend in (without_inductor(ours, FASTER), without_inductor(theirs, rewrites=False)):
        torch.compiler.reset()
        args = [torch.randn(rows, 8, device=device, requires_grad=trains) for rows in (4, 8)]
        result = torch.compile(LEFT[name], backend=backend)(*args)
        if trains:
            result.sum().backward()
    assert len(ours) == 1 + trains and list(map(spelling, ours)) == list(map(spelling, theirs))


def test_what_no_region_uses_keeps_its_form(device):
    def function(x, w):
        return x.softmax(-1), LEFT["bias"](x, w), LEFT["split"](x, w)

    graphs = []
    assert_matches(torch.compile(function, backend=without_inductor(graphs)), function, *leaves(device), slack=1e4)
    (convolution,) = graphs[0].find_nodes(op="call_function", target=aten.convolution.default)
    assert programs(graphs[0]) and convolution.args[2] is not None
    assert graphs[0].find_nodes(op="call_function", target=aten.split_with_sizes.default)


def leaves(device):
    return leaf(4, 8, device=device), leaf(8, 8, device=device)


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("taken", ["nothing", "forward", "backward"])
@pytest.mark.parametrize("scaled", [lambda x, s: x * s, lambda x, s: x / 0.7], ids=["product", "quotient"])
def test_a_masked_row_stays_finite_whoever_computes_it(device, scaled, taken, monkeypatch):
    def takes(self, members):
        is_backward = any("tangents" in node.name for node in members[0].graph.nodes)
        is_foreseen = members[0].graph.owning_module is None
        return taken != "nothing" and (is_foreseen or is_backward == (taken == "backward"))

    monkeypatch.setattr(rewrite._Rewriter, "_takes_any", takes)
    function = lambda x, s: scaled(x, s).log_softmax(-1)  # noqa: E731
    x, s = torch.randn(8, 24, device=device), torch.rand(8, 1, device=device) + 0.1
    x[::2] = -1e30
    x.requires_grad_()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        got = compiled(function, **FASTER, **CONTRACTS, fx_graph_cache=False)(x, s)
        upstream = torch.randn_like(got)
        got, want = ((y, *torch.autograd.grad(y, x, upstream)) for y in (got, function(x, s)))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def on_streams(function, *shapes):
    with FakeTensorMode(), fx.traceback.preserve_node_meta():
        graph = make_fx(function)(*map(torch.empty, shapes)).graph
    rewrite.take_reductions(graph, "all")
    graph.lint()
    return graph


@pytest.mark.parametrize("annotation", ["stream", "mempool"])
def test_a_region_keeps_to_one_stream_and_one_pool(monkeypatch, annotation):
    def function(x):
        peak = x.amax(-1, keepdim=True)
        with fx.traceback.annotate({annotation: 1}):  # as `with torch.cuda.stream(side)` does
            return peak, (x - peak).exp().sum(-1)

    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    calls = on_streams(function, (8, 16)).find_nodes(op="call_function", target=program.fused)
    places = [{node.meta.get("custom", {}).get(annotation) for node in (call, *call.users)} for call in calls]
    assert places == [{None}, {1}]


def test_draws_from_the_generator_keep_their_order(monkeypatch):
    def function(x):
        first = torch.poisson(x.sum(-1))
        return first, torch.poisson(x), x.amax(-1)

    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    draws = on_streams(function, (8, 16)).find_nodes(op="call_function", target=aten.poisson.default)
    assert [node.meta["val"].dim() for node in draws] == [1, 2]


@pytest.mark.gpu
@pytest.mark.skipif(torch.__version__ < "2.13", reason="Inductor knows no streams")
def test_a_region_runs_on_the_users_stream():
    side = torch.cuda.Stream()

    def function(x, w):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = (x @ w @ w @ w).softmax(-1)
        torch.cuda.current_stream().wait_stream(side)
        return y.amax(-1)

    torch.compiler.reset()
    ours = compiled(function)
    for _ in range(3):
        x, w = torch.randn(2, 4096, 4096, device="cuda") / 64
        torch.testing.assert_close(ours(x, w), function(x, w))


@pytest.fixture
def in_memory_order():
    with torch.library._scoped_library("beside", "DEF") as library:
        library.define("flat(Tensor x) -> Tensor", tags=[torch.Tag.needs_fixed_stride_order])
        library.impl("flat", lambda x: x.as_strided([x.numel()], [1]).clone(), "CompositeExplicitAutograd")
        torch.library.register_fake("beside::flat", lambda x: x.new_empty(x.numel()), lib=library)
        yield torch.ops.beside.flat


SEEN_STRIDES = {
    "custom operator": lambda y, flat: flat(y),
    "later custom operator": lambda y, flat: flat(y.atan()),
    "complex": lambda y, flat: torch.view_as_real(torch.view_as_complex(y.atan()).square()),
    "branch": lambda y, flat: torch.cond(y.sum() > 0, lambda y: flat(y.atan()), lambda y: flat(y), (y,)),
}


@pytest.mark.parametrize("name", SEEN_STRIDES)
def test_strides_that_can_be_seen_are_eagers(device, name, in_memory_order):
    function = lambda x: SEEN_STRIDES[name](x.softmax(1).contiguous(), in_memory_order)  # noqa: E731
    x = torch.randn(2, 4, 3, 2, device=device).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(compiled(function)(x), function(x))


def test_a_slice_of_a_cast_keeps_the_memory_around_it(device):
    def function(x):
        part = x.float()[:, :4]
        return part.sum(-1), part.as_strided((4, 8), (8, 1)) + 1

    x = torch.randn(4, 8, device=device).bfloat16()
    torch.testing.assert_close(torch.compile(function, backend=without_inductor([]))(x), function(x))


def test_a_small_result_does_not_hold_a_whole_product(device):
    function = lambda x, w: ((x @ w)[-1].softmax(-1), (x @ (w + 1))[0].softmax(-1))  # noqa: E731
    ours, x, w = compiled(function), torch.randn(64, 8, device=device), torch.randn(8, 32, device=device)
    for result in (*ours(x, w), *ours(x, w)):
        assert (result.storage_offset(), result.untyped_storage().nbytes()) == (0, result.nbytes)


def test_a_product_that_is_read_under_another_name_is_not_overwritten(device):
    def function(x, w):
        y = x @ w
        return inductor_prims.force_stride_order(y, (8, 1)).softmax(-1), y

    x, w = (each.detach() for each in leaves(device))
    torch.testing.assert_close(compiled(function)(x, w), function(x, w))


def branch(h):
    return torch.cond(h.sum() < 1e9, lambda h: h.softmax(-1), lambda h: h.log_softmax(-1), (h,))


@torch.compiler.nested_compile_region
def block(h):
    return h.softmax(-1) * h


SUBGRAPHS = {"cond": branch, "nested region": lambda h: block(block(h)) + block(h)}


@pytest.mark.parametrize("name", SUBGRAPHS)
def test_a_subgraph_overwrites_no_saved_tensor(device, name):
    function = lambda x, w: SUBGRAPHS[name]((x @ w).tanh()).square().sum()  # noqa: E731
    args, ours = leaves(device), compiled(function)
    for _ in range(2):
        torch.testing.assert_close(*(torch.autograd.grad(each(*args), args) for each in (ours, function)))


@torch.compiler.nested_compile_region
def normed_block(h):
    return h.softmax(-1) + functional.layer_norm(h, h.shape[-1:], eps=0.01)


@pytest.mark.parametrize("take", ["faster", "all"])
@pytest.mark.sweep("take", one_in=2)
def test_a_subgraph_overwrites_no_gradient_that_is_read_again(device, take):
    """The block's upstream gradient also goes round it. Its number is that of a saved tensor of the outer graph."""

    def function(x, h, labels):
        h = h.half().softmax(-1) * h.half()
        pooled = h.new_zeros(3, 16).index_reduce(0, torch.arange(8, device=device) % 3, h, "amin", include_self=False)
        x = normed_block(x.tanh()) + x
        return functional.cross_entropy(x[:, :-1].flatten(0, 1), labels[:, 1:].flatten()), pooled

    x, h = torch.randn(5, 18, 6, device=device).permute(2, 0, 1).requires_grad_(), leaf(8, 16, device=device)
    ours = torch.compile(function, backend="redsched", options={"redsched.take": take})
    labels = torch.randint(18, (6, 5), device=device)
    got, want = (torch.autograd.grad(each(x, h, labels)[0], x) for each in (ours, function))
    torch.testing.assert_close(got, want)


def test_a_loop_overwrites_nothing_that_it_reads_again(device):
    def function(x, w):
        step = lambda n, y: (n + 1, (y @ w).softmax(-1) + first.softmax(-1))  # noqa: E731
        first = x @ w
        return torch._higher_order_ops.while_loop(lambda n, y: n < 3, step, (x.new_zeros((), dtype=torch.int64), x))[1]

    x, w = (each.detach() for each in leaves(device))
    torch.testing.assert_close(compiled(function)(x, w), function(x, w))


@pytest.mark.parametrize("how", ["cached, donation off", "cached", "compiled already"])
def test_a_retained_graph_keeps_its_saved_tensors(device, how):
    def loss(x, w):
        return (functional.layer_norm(x @ w, (8,)) @ w).softmax(-1).square().sum()

    (x, w), ours = leaves(device), compiled(loss)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        (want,) = torch.autograd.grad(ours(x, w), x)
        if how.startswith("cached"):
            torch.compiler.reset()
        with torch._functorch.config.patch(donated_buffer=how == "cached"):
            value = ours(x, w)
            for _ in range(2):
                torch.testing.assert_close(torch.autograd.grad(value, x, retain_graph=True)[0], want)


def test_an_overload_packet_is_left_to_inductor(device):
    def function(x):
        masked = x.clone()
        masked.fill_diagonal_(-9)
        return masked.log_softmax(-1)

    assert_matches(compiled(function), function, leaf(8, 8, device=device))


def test_inductors_batch_fusion(device):
    function = lambda *rows: [functional.layer_norm(row, (8,)).tanh() for row in rows]  # noqa: E731
    fusions = {"batch_layernorm": {}, "batch_tanh": {}}
    options = {"pre_grad_fusion_options": fusions, "post_grad_fusion_options": {"batch_aten_mul": {}}}
    rows = [torch.randn(4, 8, device=device) for _ in range(6)]
    torch.testing.assert_close(compiled(function, **options)(*rows), function(*rows))


@pytest.mark.slow(one_in=4)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("wrapper", ["cpp_wrapper", "fx_wrapper"])
def test_inductors_other_wrappers(device, wrapper, dynamic):
    def function(x):
        scaled = x * len(x) / (len(x) + 1) ** 0.5 if wrapper == "cpp_wrapper" else x
        return scaled.softmax(-1), x.amax(0)

    ours = torch.compile(function, backend="redsched", options=TAKE_ALL | {wrapper: True}, dynamic=dynamic)
    for rows in (4, 6)[: 1 + dynamic]:
        x = torch.randn(rows, 16, device=device)
        torch.testing.assert_close(ours(x), function(x))


@pytest.mark.slow
def test_a_count_that_changes_stays_a_float_in_the_cpp_wrapper(device):
    function, x = functional.instance_norm, leaf(2, 3, 5, 4, device=device)
    ours = torch.compile(function, backend="redsched", options=TAKE_ALL | {"cpp_wrapper": True}, dynamic=True)
    upstream = torch.randn_like(x)
    # Eager PyTorch goes first. That wrapper needs autograd's thread to have used the GPU already.
    want, got = (torch.autograd.grad(each(x), x, upstream) for each in (function, ours))
    torch.testing.assert_close(got, want)


@pytest.mark.gpu
def test_a_gather_with_sizes_that_change_in_the_fx_wrapper():
    function = lambda x, at: x.log_softmax(-1).gather(-1, at[..., None]).mean(0)  # noqa: E731
    x, at = leaf(7, 5, 33, device="cuda"), torch.randint(33, (7, 5), device="cuda")
    ours = torch.compile(function, backend="redsched", options=TAKE_ALL | {"fx_wrapper": True}, dynamic=True)
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        torch.testing.assert_close(*(torch.autograd.grad(each(x, at).sum(), x) for each in (ours, function)))


def doubling(graph):
    """Leaves nodes without fake values, and one with an overload packet."""
    (total,) = graph.find_nodes(op="call_function", target=aten.sum.dim_IntList)
    with graph.inserting_before(total):
        value = graph.call_function(aten.mul.Tensor, (total.args[0], 2))
        value = graph.call_function(aten.abs, (value,))
        total.update_arg(0, graph.call_function(aten.add.Tensor, (value, 1)))


class Doubling(custom_graph_pass.CustomGraphPass):
    def __call__(self, graph):
        doubling(graph)

    def uuid(self):
        return "doubling"


class Informed(getattr(custom_graph_pass, "CustomInferenceAwareGraphPass", Doubling)):
    def __call__(self, graph, is_inference):
        assert is_inference
        doubling(graph)

    def uuid(self):
        return "informed"


PASSES = {"function": doubling, "object": Doubling(), "list": [lambda graph: None, Doubling()], "informed": Informed()}


@pytest.mark.parametrize("form", PASSES)
def test_a_users_pass_runs_first(device, form):
    if form == "informed" and issubclass(Informed, Doubling):
        pytest.skip("needs PyTorch 2.13")
    x = torch.rand(4, 16, device=device)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        ours = compiled(lambda x: (x.sum(-1), x.amax(0)), post_grad_custom_pre_pass=PASSES[form])
        got, (code,) = run_and_get_code(ours, x)
    torch.testing.assert_close(got, ((2 * x + 1).sum(-1), x.amax(0)))
    assert re.search(r"redsched_region_\w+\.run", code)


def test_a_users_pass_is_part_of_the_caches_key():
    def key(own):
        return inductor_settings(options={"post_grad_custom_pre_pass": own})["post_grad_custom_pre_pass"].uuid()

    assert key(doubling) is None and len({None, key(None), key(Doubling()), key(Informed())}) == 4
