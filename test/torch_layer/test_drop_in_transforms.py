"""The drop-ins under PyTorch's transforms, tracers and serialisers, and on tensors that are not plain memory."""

import copy
import io
import pickle

import pytest
import torch
from torch import distributed, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd.functional import hessian, jacobian
from torch.nn import functional
from torch_helpers import leaf

import redsched as rs
import redsched.torch as rt
from redsched.torch import library

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:There is a performance drop")


def targets(x):
    return torch.arange(x.shape[0], device=x.device) % 5


def plain_tokens(x):
    logp = x.log_softmax(-1)
    return logp.gather(-1, targets(x)[:, None])[:, 0] - (logp.exp() * logp).sum(-1)


# Each pair is a drop-in and PyTorch's operations for it, as functions of a matrix with 6 columns and a weight.
PAIRS = {
    "softmax": (lambda x, w: rt.softmax(x * w, -1), lambda x, w: (x * w).softmax(-1)),
    "rms_norm": (lambda x, w: rt.rms_norm(x, (6,), w), lambda x, w: functional.rms_norm(x, (6,), w)),
    "layer_norm": (
        lambda x, w: sum(rt.layer_norm(x, (6,), w, w, residual=x, weight_offset=1.0)),
        lambda x, w: functional.layer_norm(2 * x, (6,), w + 1, w) + 2 * x,
    ),
    "cross_entropy": (
        lambda x, w: rt.cross_entropy(x * w, targets(x)),
        lambda x, w: functional.cross_entropy(x * w, targets(x)),
    ),
    "tokens": (lambda x, w: sum(rt.token_logprobs_and_entropy(x * w, targets(x))), lambda x, w: plain_tokens(x * w)),
}
every_operation = pytest.mark.parametrize(("ours", "theirs"), PAIRS.values(), ids=PAIRS)


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.fixture
def args(device):
    return leaf(3, 6, device=device), leaf(6, device=device)


def batched_by_vmap(function, args):
    result = function(*args)
    upstream = torch.stack([torch.ones_like(result), result.detach()])
    return torch.vmap(lambda each: torch.autograd.grad(result, args, each, retain_graph=True))(upstream)


TRANSFORMS = {
    "jacobian": lambda f, args: jacobian(f, args, vectorize=True),
    "forward_jacobian": lambda f, args: jacobian(f, args, vectorize=True, strategy="forward-mode"),
    "hessian": lambda f, args: hessian(lambda *args: f(*args).sin().sum(), args, vectorize=True),
    "vmap_of_backward": batched_by_vmap,
    "jacrev": lambda f, args: torch.func.jacrev(f)(*args),
    "vmap": lambda f, args: torch.vmap(f, (0, None))(torch.stack([args[0], -args[0]]), args[1]),
}


@every_operation
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transforms(args, ours, theirs, transform):
    assert_same(transform(ours, args), transform(theirs, args))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_batched_gradients_of_a_loss_in_place(args, reduction):
    ours = lambda x: rt.cross_entropy(x * 2, targets(x), reduction=reduction, inplace=True)  # noqa: E731
    theirs = lambda x: functional.cross_entropy(x * 2, targets(x), reduction=reduction)  # noqa: E731
    assert_same(jacobian(ours, args[0], vectorize=True), jacobian(theirs, args[0]))


@every_operation
def test_gradcheck_with_batched_gradients(args, ours, theirs):
    wide = [each.detach().double().requires_grad_() for each in args]
    assert torch.autograd.gradcheck(ours, wide, check_batched_grad=True, fast_mode=True)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="PyTorch 2.16 has no torch.jit.trace")
@every_operation
def test_a_traced_function_serves_other_batches(args, ours, theirs):
    traced, x = torch.jit.trace(ours, args), leaf(5, 6, device=args[0].device)
    torch.jit.save(traced, io.BytesIO())
    assert_same(traced(x, args[1]), theirs(x, args[1]))


@every_operation
def test_inference_mode_and_gradients_give_no_warning(args, ours, theirs, recwarn):
    with torch.inference_mode():
        assert_same(ours(*args), theirs(*args))
    assert_same(torch.autograd.grad(ours(*args).sum(), args), torch.autograd.grad(theirs(*args).sum(), args))
    assert not recwarn.list


def small_model(device):
    return nn.Sequential(rt.RMSNorm(6, weight_offset=1.0), rt.LayerNorm(6), rt.LogSoftmax(-1)).to(device)


@pytest.mark.parametrize("strict", [False, True])
def test_export(args, strict):
    model, x = small_model(args[0].device), torch.randn(7, 6, device=args[0].device)
    exported = torch.export.export(model, (x[:4],), dynamic_shapes=({0: torch.export.Dim("rows")},), strict=strict)
    assert "redsched.norm" in str(exported.graph)
    assert_same(exported.module()(x), model(x))


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded, lambda x: pickle.loads(pickle.dumps(x))])
def test_modules_that_have_run_are_copied(args, clone):
    modules = nn.ModuleList([small_model(args[0].device), rt.CrossEntropyLoss(z_loss=0.1)])
    loss = lambda model, criterion: criterion(model(args[0]), targets(args[0]))  # noqa: E731
    assert_same(loss(*modules), loss(*clone(modules)))


@every_operation
def test_fake_tensors_launch_nothing(args, ours, theirs):
    with FakeTensorMode() as mode:
        fakes = [mode.from_tensor(each) for each in args]
        assert torch.autograd.grad(ours(*fakes).sum(), fakes)[0].shape == (3, 6)


def test_tensors_of_zeros_without_memory(args):
    zeros = torch._efficientzerotensor((3, 6), device=args[0].device)
    assert_same(rt.softmax(zeros, -1), torch.full_like(args[0], 1 / 6))
    assert_same(rt.rms_norm(args[0], (6,), residual=zeros)[0], functional.rms_norm(args[0], (6,)))
    assert_same(torch.autograd.grad(rt.layer_norm(args[0], (6,)), args[0], zeros)[0], torch.zeros_like(args[0]))


def test_a_freed_weight_is_refused(args):
    weight = torch.ones(6, device=args[0].device)
    rt.rms_norm(args[0], (6,), weight)
    weight.untyped_storage().resize_(0)
    with pytest.raises(rs.ArgumentError):
        rt.rms_norm(args[0], (6,), weight)


@pytest.fixture
def mesh(device):
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield distributed.init_device_mesh(device, (1,))
    distributed.destroy_process_group()


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("shard", [0, 1])
@pytest.mark.sweep("shard", "compiled", one_in=4)
def test_dtensors(args, mesh, shard, compiled):
    from torch.distributed.tensor import DTensor, Shard

    def function(x, weight, target, ops=rt):
        y = ops.softmax(x, 0) + ops.rms_norm(ops.layer_norm(x, (6,), weight), (6,), weight)
        return ops.cross_entropy(x, target, reduction="none")[:, None] + y

    x, target = DTensor.from_local(args[0], mesh, [Shard(shard)]), targets(args[0])
    ours = torch.compile(function, backend="aot_eager", fullgraph=shard == 0) if compiled else function
    got = ours(x, *(DTensor.from_local(each, mesh) for each in (args[1], target))).to_local()
    want = function(*args, target, functional)
    assert_same((got, torch.autograd.grad(got.sum(), args)), (want, torch.autograd.grad(want.sum(), args)))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_unfinished_collectives(args, mesh, compiled):
    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    function = lambda x, w: [ours(x, w) for ours, _ in PAIRS.values()] + [rt.softmax(x, 0)]  # noqa: E731
    x, w = (each.detach() for each in args)
    got = (torch.compile(function, backend="aot_eager") if compiled else function)(AsyncCollectiveTensor(x), w)
    assert_same([each + 0 for each in got], function(x, w))
    upstream = AsyncCollectiveTensor(x)
    gradient = lambda norm, upstream: torch.autograd.grad(norm(args[0], (6,)), args[0], upstream)[0] + 0  # noqa: E731
    assert_same(gradient(rt.rms_norm, upstream), gradient(functional.rms_norm, x))


@pytest.mark.parametrize(("capability", "is_taken"), [((7, 5), False), ((8, 0), True)])
def test_cards_below_sm_80_are_left_to_pytorch(monkeypatch, capability, is_taken):
    from redsched.torch.backend import regions

    with FakeTensorMode():
        x = torch.empty(3, 6, device="cuda")
        reduction = torch.fx.Graph().call_function(torch.ops.aten.sum.default)
        reduction.meta["val"] = x.sum()
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
            patch.setattr(library, "_is_supported_cached", library._is_supported)
            assert library.takes(x) == is_taken
            assert (regions.obstacle(reduction) is None) == is_taken
