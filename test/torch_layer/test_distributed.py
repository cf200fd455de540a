"""Vocabulary-parallel cross-entropy in two real processes, over gloo on loopback."""

import math
import os

import pytest
import torch
from torch import distributed
from torch.nn import functional
from torch_helpers import assert_close, plain_loss

import redsched as rs
import redsched.torch as rt


def compare(device, x, target, sizes, known=False, **options):
    """Each rank's loss and its shard of the gradient, against the whole in float64."""
    x, target, rank = x.to(device), target.to(device), distributed.get_rank()
    weight = options.pop("weight", None)
    weight = None if weight is None else weight.to(device)
    shard, whole = x.split(sizes, -1)[rank].clone().requires_grad_(), x.double().requires_grad_()
    loss = rt.vocab_parallel_cross_entropy(shard, target, weight, shard_sizes=sizes if known else None, **options)
    want = plain_loss(whole.movedim(-1, 1), target, weight if weight is None else weight.double(), **options)
    upstream = torch.randn_like(want).to(loss.dtype)
    loss.backward(upstream)
    want.backward(upstream.double())
    assert_close(loss, want)
    assert_close(shard.grad, whole.grad.split(sizes, -1)[rank], slack=4)
    return loss


def worker(rank, store, device):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    x, target = torch.randn(2, 3, 3001), torch.tensor([[0, 3000, -100], [999, 1000, 1500]])
    compare(device, x.bfloat16(), target, [1000, 2001])
    compare(device, x, target, [1000, 2001], reduction="none", label_smoothing=0.1, known=True)
    compare(device, x, target, [1000, 2001], weight=torch.rand(3001), label_smoothing=0.1, z_loss=0.01, softcap=2.0)
    compare(device, x, target, [3001, 0], reduction="sum")

    # The other shard's target is no column of this one, and a shard that is all masked brings nothing.
    loss = compare(device, torch.zeros(1, 2002), torch.tensor([1500]), [1001, 1001])
    assert loss.item() == pytest.approx(7.60190, abs=1e-5)
    compare(device, torch.zeros(1, 2002).index_fill(1, torch.arange(1001), -math.inf), torch.tensor([1500]), [1001] * 2)

    with pytest.raises(rs.ArgumentError, match=f"rank {rank} of 2 has 3001 classes"):
        rt.vocab_parallel_cross_entropy(x.to(device), target.to(device), shard_sizes=[5, 5])
    shard, labels = torch.ones(2, 3, device=device, requires_grad=True), torch.tensor([0, 5], device=device)
    with pytest.raises(rs.ArgumentError, match="no second derivative"):
        torch.autograd.grad(rt.vocab_parallel_cross_entropy(shard, labels), shard, create_graph=True)
    with pytest.raises(rs.ArgumentError, match="class weights get no gradient"):
        rt.vocab_parallel_cross_entropy(shard, labels, shard.flatten())
    if device == "cpu":
        sharded_tensors(x[0], target[0])
    distributed.destroy_process_group()


def sharded_tensors(x, target):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    sharded, whole = distribute_tensor(x, init_device_mesh("cpu", (2,)), [Shard(1)]).requires_grad_(), x.double()
    loss = rt.cross_entropy(sharded, target, label_smoothing=0.1)
    loss.backward()
    want = functional.cross_entropy(whole.requires_grad_(), target, label_smoothing=0.1)
    want.backward()
    assert sharded.grad.placements == (Shard(1),)
    assert_close(loss.to_local(), want)
    assert_close(sharded.grad.full_tensor(), whole.grad)


@pytest.mark.slow
def test_two_processes(device, tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path / "store", device), nprocs=2)


def test_there_must_be_a_process_group():
    with pytest.raises(rs.ArgumentError, match=r"test_distributed\.py:\d+: .*init_process_group"):
        rt.vocab_parallel_cross_entropy(torch.zeros(1, 4), torch.tensor([0]))
