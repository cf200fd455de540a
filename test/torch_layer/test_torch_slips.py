"""Slips of one side or term in the PyTorch layer. Each test is cheap, and every run has it."""

import torch
from quick_backend import programs, without_inductor
from torch.nn import functional

import redsched as rs
from redsched.runtime.recognition import describe, write_repeater


def test_the_backend_pads_each_side_by_its_own_amount(device):
    def padded(x):
        return functional.pad(x * 2, (3, 1, 0, 2), value=0.5).softmax(-1)

    graphs, x = [], torch.randn(2, 4, device=device)
    torch.testing.assert_close(torch.compile(padded, backend=without_inductor(graphs))(x), padded(x))
    assert programs(graphs[0]) and not any("pad" in str(node.target) for node in graphs[0].nodes)


def test_a_call_with_another_alignment_is_no_repeat(device):
    flat, double = torch.arange(80, device=device).half(), rs.fusion(lambda x, y: x + y)
    aligned = flat[:64].view(2, 32)
    signature = describe((aligned,), {"y": aligned}, None)[0]
    repeat = write_repeater((aligned,), {"y": aligned}, None)((aligned,), {"y": aligned}, lambda words, out: words)
    for start in (0, 0, 0, 1, 2, 4, 8):
        moved = flat[start : start + 64].view(2, 32)
        for x, y in [(moved, aligned), (aligned, moved)]:
            assert (describe((x,), {"y": y}, None)[0] == signature) == (start % 8 == 0)
            assert (repeat((x,), {"y": y}) is not None) == (start % 8 == 0)
            assert torch.equal(double(x, y=y), x + y)
