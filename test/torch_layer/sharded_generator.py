"""Compares random fusions on DTensors with random placements to the same maths on whole tensors, gradients included.

python test/torch_layer/sharded_generator.py FIRST COUNT [--ranks N] [--gpu]

The ranks are real processes, over gloo on loopback. Four of them also form a mesh of 2 x 2. One on a GPU uses NCCL.
Programs are drawn from FIRST on until COUNT have been compared, since some need other ranks' elements and are refused.
"""

import argparse
import collections
import os
import random
import sys
import tempfile
import traceback

import gradient_generator
import torch
from torch import distributed
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh

import redsched as rs

# The axis of [samples, rows, columns] that each dimension of an argument runs along.
AXES = {"x": (0, 1, 2), "y": (0, 1, 2), "w": (2,), "r": (0, 1, None), "c": (), "label": (0, 1, None), "order": (2,)}


def place(seed, arguments, meshes):
    """Each dimension of a mesh shards one axis of x. Another argument is sharded alike, or whole, or a plain tensor."""
    pick = random.Random(seed)
    mesh = pick.choice(meshes)
    axes, placed = [pick.choice([0, 1, 2, 2, 2]) for _ in range(mesh.ndim)], dict(arguments)
    for name, own in AXES.items():
        way = "alike" if name == "x" else pick.choice(["alike", "alike", "whole", "plain"])
        placed[name] = arguments[name].detach().clone()
        if way != "plain":
            placements = [Shard(own.index(axis)) if way == "alike" and axis in own else Replicate() for axis in axes]
            placed[name] = distribute_tensor(placed[name], mesh, placements, src_data_rank=None)
        placed[name].requires_grad_(arguments[name].requires_grad)
    return placed


def whole(value):
    return value.full_tensor() if isinstance(value, DTensor) else value


def with_gradients(function, program, arguments):
    results, leaves = [whole(each) for each in function(**arguments)], [arguments[name] for name in program.wrt]
    total = sum((each * gradient_generator.cotangent(program, each)).sum() for each in results)
    if not total.requires_grad:
        return results
    gradients = torch.autograd.grad(total, leaves, allow_unused=True)
    return results + [whole(torch.zeros_like(x) if each is None else each) for x, each in zip(leaves, gradients)]


def check(seed, device, meshes):
    """Returns "equal" or "refused", or else a report."""
    program = gradient_generator.Program(seed, device)
    arguments = program.arguments()
    placed = place(seed, arguments, meshes)
    try:
        want = with_gradients(program.function(gradient_generator.THEIRS), program, arguments)
        got = with_gradients(rs.fusion(program.function(gradient_generator.OURS)), program, placed)
        for ours, theirs in zip(got, want):
            finite = theirs.isfinite()
            scale = 1 + float(theirs.detach()[finite].abs().max()) if finite.any() else 1
            torch.testing.assert_close(ours[finite], theirs[finite], rtol=0, atol=1e-9 * scale)
    except Exception as error:
        if isinstance(error, rs.Error) and ("redistribute" in str(error) or "no DTensor can describe" in str(error)):
            return "refused"
        placements = {name: getattr(each, "placements", None) for name, each in placed.items()}
        return f"{program}\n{placements}\n{traceback.format_exc(limit=-3)}"
    return "equal"


def gather_by_list(piece, ranks, group):
    pieces = [torch.empty_like(piece, memory_format=torch.contiguous_format) for _ in range(ranks)]
    group = distributed.distributed_c10d._resolve_process_group(group) if isinstance(group, str) else group
    distributed.all_gather(pieces, piece.contiguous(), group)
    return torch.cat(pieces)


def start(rank, ranks, store, device):
    """Joins the process group, and returns the meshes of its ranks."""
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    backend = "nccl" if (device, ranks) == ("cuda", 1) else "gloo"
    if (backend, device) == ("gloo", "cuda"):  # where PyTorch's own `full_tensor` crashes
        torch.library.impl("_c10d_functional::all_gather_into_tensor", "cuda", gather_by_list)
    distributed.init_process_group(backend, f"file://{store}", rank=rank, world_size=ranks)
    return [init_device_mesh(device, shape) for shape in [(ranks,), (2, 2), (2, 2)][: 3 if ranks == 4 else 1]]


def compare(first, count, device, meshes):
    outcomes, seed = collections.Counter(), first
    while outcomes["equal"] < count:
        outcome = check(seed, device, meshes)
        assert outcome in ("equal", "refused"), outcome
        outcomes[outcome], seed = outcomes[outcome] + 1, seed + 1
        if distributed.get_rank() == 0:
            print(f"before seed {seed}: {dict(outcomes)}", flush=True)


def worker(rank, options, store):
    device = "cuda" if options.gpu else "cpu"
    compare(options.first, options.count, device, start(rank, options.ranks, store, device))
    distributed.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--gpu", action="store_true", help="run all ranks on one GPU, not on the simulator")
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "REDSCHED_SIMULATE": "0" if options.gpu else "1"}
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(worker, (options, f"{folder}/store"), nprocs=options.ranks)


if __name__ == "__main__":
    sys.exit(main())
