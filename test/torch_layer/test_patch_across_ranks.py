"""`patch` before and after FSDP2 and tensor parallelism, in two real processes over gloo on loopback."""

import os
import warnings

import pytest
import torch
from test_patch import make
from torch import distributed
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module

import redsched.torch as rt


def shard(model, mesh, units=lambda model: (), **options):
    for unit in (*model.model.layers, *units(model), model):
        fully_shard(unit, mesh=mesh, **options)


def split(model, mesh):
    plan = {f"model.layers.0.mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")}
    plan |= {"model.layers.0.mlp.down_proj": RowwiseParallel(), "lm_head": ColwiseParallel(output_layouts=Replicate())}
    parallelize_module(model, mesh, plan)


def split_sequence(model, mesh):
    """The last norm has a part of each sequence, and the head gathers that."""
    norm = SequenceParallel(use_local_output=True)
    head = ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate())
    model.model.norm.register_forward_pre_hook(lambda _, args: DTensor.from_local(args[0], mesh))
    parallelize_module(model, mesh, {"model.norm": norm, "lm_head": head})


WAYS = {
    "FSDP": shard,
    "FSDP with the head apart": lambda model, mesh: shard(model, mesh, lambda m: [m.lm_head, m.model.norm]),
    "FSDP with the head and the norm together": lambda model, mesh: shard(
        model, mesh, lambda m: [[m.model.norm, m.lm_head]], reshard_after_forward=True
    ),
    "tensor parallelism": split,
    "sequence parallelism": split_sequence,
}


def two_steps(device, mesh, way, when, **options):
    model, batch = make("qwen3", device)
    if when == "before":
        rt.patch(model)
    way(model, mesh, **options)
    if when == "after":
        assert {"model.norm", "model.layers.0.mlp", "loss_function"} <= set(rt.patch(model))
    for _ in range(2):
        output = model(**batch)
        output.loss.backward()
    gradients = [
        each.grad.full_tensor() if isinstance(each.grad, DTensor) else each.grad for each in model.parameters()
    ]
    return (output.loss, *gradients), output.logits


def worker(rank, store, device):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh(device, (2,))
    for name, way in WAYS.items():
        want, _ = two_steps(device, mesh, way, None)
        for when in ("before", "after"):
            with warnings.catch_warnings(record=True, action="always") as caught:
                got, logits = two_steps(device, mesh, way, when)
            torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5, msg=f"{name}, patched {when}: {{}}".format)
            assert logits is None and not any("redsched" in str(each.message) for each in caught), name
    rounding = {"mp_policy": MixedPrecisionPolicy(torch.bfloat16), "units": lambda model: [model.lm_head]}
    (want, _), (got, logits) = (two_steps(device, mesh, shard, when, **rounding) for when in (None, "after"))
    torch.testing.assert_close(got, want, rtol=0.05, atol=0.05)
    assert logits is None
    distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes(device, tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path / "store", device), nprocs=2)
