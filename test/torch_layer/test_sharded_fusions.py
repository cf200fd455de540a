"""Fusions on DTensors, in real processes over gloo on loopback."""

import math

import pytest
import sharded_generator
import torch
from sharded_generator import whole
from torch import distributed
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn import functional

import redsched as rs
import redsched.torch as rt
from redsched.torch import chunks, sharded

F64 = torch.float64


def pair(mesh, value, *placements):
    """A leaf on the mesh, and the same as a plain one."""
    value, flows = value.to(mesh.device_type), value.is_floating_point()
    on_mesh = distribute_tensor(value.clone(), mesh, placements or [Replicate()] * mesh.ndim, src_data_rank=None)
    return on_mesh.requires_grad_(flows), value.clone().requires_grad_(flows)


def assert_same(got, want, pairs=()):
    torch.testing.assert_close(whole(got), want, equal_nan=True)
    if pairs:
        gradients = [torch.autograd.grad(whole(y).sin().sum(), each) for y, each in zip((got, want), zip(*pairs))]
        torch.testing.assert_close([whole(each) for each in gradients[0]], list(gradients[1]))
        return gradients[0]


def collectives(function):
    with CommDebugMode() as mode:
        result = function()
    return result, mode.get_total_counts()


def a_loss_makes_one_collective(mesh):
    (x, plain), target = (
        pair(mesh, torch.randn(3, 7, dtype=F64), Shard(1)),
        torch.tensor([6, -100, 0], device=mesh.device_type),
    )
    for loss, options in (
        (lambda x, t: rs.ops.cross_entropy(x, t), {"reduction": "none"}),
        (lambda x, t: rt.cross_entropy(x, t, label_smoothing=0.1), {"label_smoothing": 0.1}),
    ):
        got, forward = collectives(lambda loss=loss: loss(x, target))
        (gradient,), backward = collectives(lambda got=got: torch.autograd.grad(got.sum(), x))
        want = functional.cross_entropy(plain, target, **options)
        assert (forward, backward, gradient.placements) == (1, 0, (Shard(1),))
        assert_same(gradient, torch.autograd.grad(want.sum(), plain)[0])
        assert_same(got, want)


def a_sequence_parallel_norm_makes_none(mesh):
    x, w = pair(mesh, torch.randn(2, 5, 8, dtype=F64), Shard(1)), pair(mesh, torch.randn(8, dtype=F64))
    got, forward = collectives(lambda: rt.rms_norm(x[0], (8,), w[0], 0.1))
    gradients, backward = collectives(lambda: torch.autograd.grad(got, (x[0], w[0]), got.detach(), retain_graph=True))
    assert (forward, backward) == (0, 0) and got.grad_fn.name() == "_RecordedBackward"
    assert [each.placements for each in (got, *gradients)] == [(Shard(1),), (Shard(1),), (Partial(),)]
    assert_same(got, functional.rms_norm(x[1], (8,), w[1], 0.1), [x, w])


def other_rows_need_no_new_trace(mesh):
    total, usual = rs.fusion(lambda x: x.sum(-1)), sharded.Trace.__init__
    for rows in (3, 5):
        x = pair(mesh, torch.randn(rows, 6), Shard(1))
        assert_same(total(x[0].detach()), x[1].sum(-1))
        sharded.Trace.__init__ = None
    sharded.Trace.__init__ = usual


def what_cannot_be_sharded_is_refused(mesh):
    x, other = (pair(mesh, torch.randn(4, 6), Shard(dim))[0] for dim in (1, 0))
    for message, call in {
        "'red.scan' works along dimension 1": lambda: rs.fusion(lambda x: rs.cumsum(x, 1))(x),
        "would need elements of other ranks": lambda: rs.fusion(lambda x, y: x + y)(x, other),
        "Shard and Replicate, not as": lambda: rs.ops.softmax(DTensor.from_local(x.to_local(), mesh, [Partial()])),
        "out= cannot be used with DTensors": lambda: rs.ops.softmax(x.detach(), out=x.detach()),
    }.items():
        with CommDebugMode() as mode, pytest.raises(rs.Error, match=rf"test_sharded_fusions\.py:\d+:.*{message}"):
            call()
        assert not mode.get_total_counts()


def each_kind_of_total(mesh):
    @rs.fusion
    def totals(x, index, t):
        (own,) = rs.reduce(lambda a, b: (a[0] * b[0],), [x], [1.0])
        picked = rs.take_along_axis(x, index, -1), rs.take_along_axis(x > 0, index % 5, -1)
        return x.argmax(-1), x.argmin(), (x > 1).any(-1), own, rs.ops.logsumexp(x / t), *picked

    x = torch.tensor([[1, 2, 0, 2, -1], [0, math.nan, 3, math.nan, 1], [-math.inf] * 3 + [-0.0, 2]], dtype=F64)
    (x, plain), index = pair(mesh, x, Shard(1)), torch.tensor([[4, -5], [2, 7], [0, 3]], device=mesh.device_type)
    for got, want in zip(totals(x.detach(), index, 0.5), totals(plain.detach(), index, 0.5), strict=True):
        assert_same(got, want)
    long = pair(mesh, 1000 + torch.randn(2, 20001, dtype=F64), Shard(1))
    got, count = collectives(lambda: rs.fusion(lambda x: x.var(-1))(long[0].detach()))
    assert_same(got, long[1].var(-1, correction=0))
    assert count == 1
    one = pair(mesh, torch.randn(3, 1, dtype=F64), Shard(1))  # all ranks but the first have nothing
    assert_same(rs.ops.logsumexp(one[0]), one[1][:, 0], [one])


def groups_and_indices(mesh):
    @rs.fusion
    def by_groups(x, ids, offsets):
        groups = rs.groups(ids, 4)
        return x.sum(0, by=groups), rs.ops.softmax(x, 0, by=groups), x.mean(0, by=rs.segments(offsets))

    ids, offsets = (torch.tensor(each, device=mesh.device_type) for each in ([2, 0, -1, 2, 3, 0, 2], [1, 3, 6]))
    for dim in (0, 1):
        x = pair(mesh, torch.randn(7, 3, dtype=F64), Shard(dim))
        for number in range(3):
            assert_same(*(by_groups(each, ids, offsets)[number].nan_to_num() for each in x), [x])
    table, tokens = pair(mesh, torch.randn(9, 3, dtype=F64)), pair(mesh, torch.randint(9, (40,)), Shard(0))
    (gradient,) = assert_same(*map(rs.fusion(lambda table, tokens: table[tokens]), table, tokens), [table])
    assert gradient.placements == (Partial(),)
    x = pair(mesh, torch.randn(7, 3, dtype=F64), Shard(1))
    assert_same(*(rs.fusion(lambda x, i: x.at[i].add(x[:3] ** 2))(each, offsets) for each in x), [x])


def second_derivatives_and_graphs(mesh):
    x, w = pair(mesh, torch.randn(3, 7, dtype=F64), Shard(1)), pair(mesh, torch.randn(7, dtype=F64), Shard(0))
    ours, theirs = rs.fusion(lambda x, w: rs.ops.softmax(x * w)), lambda x, w: (x * w).softmax(-1)
    results = ours(x[0], w[0]), theirs(x[1], w[1])
    assert_same(
        *(torch.autograd.grad(y.square().sum(), leaf, create_graph=True)[0] for y, leaf in zip(results, x)), [x, w]
    )
    compiled = torch.compile(lambda x, w: ours(x, w) * 2, backend="aot_eager", fullgraph=True)
    assert_same(compiled(x[0], w[0]), theirs(x[1], w[1]) * 2, [x, w])


def a_head_that_is_sharded_by_class(mesh):
    x = pair(mesh, torch.randn(6, 4, dtype=F64))
    weight, bias = (pair(mesh, torch.randn(shape, dtype=F64), Shard(0)) for shape in ((7, 4), (7,)))
    target, shapes, run = torch.tensor([6, -100, 0, 3, 4, 1], device=mesh.device_type), set(), chunks.Layer.run
    chunks.Layer.run = lambda self, loss, wanted: run(
        self, lambda z, rows: shapes.add(z.shape) or loss(z, rows), wanted
    )
    for options in ({}, {"reduction": "none", "label_smoothing": 0.1}):
        got = rt.linear_cross_entropy(x[0], weight[0], target, bias[0], chunk_rows=3, **options)
        want = functional.cross_entropy(functional.linear(x[1], weight[1], bias[1]), target, **options)
        assert_same(got, want, [x, weight, bias])
    chunks.Layer.run = run
    assert shapes == {(3, len(weight[0].to_local()))}


USUAL = a_loss_makes_one_collective, a_sequence_parallel_norm_makes_none, what_cannot_be_sharded_is_refused
FURTHER = (
    other_rows_need_no_new_trace,
    each_kind_of_total,
    groups_and_indices,
    second_derivatives_and_graphs,
    a_head_that_is_sharded_by_class,
)


def worker(rank, ranks, store, device, checks, seed, count):
    meshes = sharded_generator.start(rank, ranks, store, device)
    for check in checks:
        torch.manual_seed(0)
        check(meshes[0])
    sharded_generator.compare(seed, count, device, meshes)
    distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("ranks", "checks", "count"),
    [
        pytest.param(2, USUAL, 2, id="two"),
        pytest.param(2, FURTHER, 0, id="further", marks=pytest.mark.slow),
        pytest.param(4, (), 4, id="four", marks=pytest.mark.slow),
    ],
)
def test_processes(device, tmp_path, first_seed, ranks, checks, count):
    torch.multiprocessing.spawn(worker, (ranks, tmp_path / "store", device, checks, first_seed, count), nprocs=ranks)


@pytest.mark.gpu
def test_one_rank_over_nccl(tmp_path, first_seed):
    torch.multiprocessing.spawn(worker, (1, tmp_path / "store", "cuda", USUAL + FURTHER, first_seed, 20), nprocs=1)
