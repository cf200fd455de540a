"""The two promises to users of release 0.1.0 (commit 3a462cd): their programs run, and their stored files open.

Nothing in `programs/`, `ir/`, `kernels/` or `names.json` is ever edited to make a test pass.
"""

import json
import runpy

import numpy as np
import pytest
import saved
from helpers import normal

import redsched as rs

NAMES = json.loads((saved.HERE / "names.json").read_text())
# These take the runtime's own descriptions of arrays or programs, which no public function returns.
INTERNAL = {"redsched:Kernel", "redsched:Kernel.run", "redsched:Kernel.shortcut", "redsched:Kernel.trial"}


@pytest.mark.parametrize("path", sorted(saved.HERE.glob("programs/*.py")), ids=lambda path: path.stem)
def test_a_program_still_runs(path, tmp_path, monkeypatch):
    if "torch" in path.read_text():
        pytest.importorskip("torch")
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(path), run_name="__main__").keys() & {"rs", "torch"}


@pytest.mark.parametrize("module", saved.MODULES)
def test_every_public_name_takes_the_same_arguments(module):
    if "torch" in module:
        pytest.importorskip("torch")
    for name in (name for name in NAMES if name.startswith(f"{module}:") and name not in INTERNAL):
        old, new = NAMES[name], saved.parameters(saved.look_up(name))
        for position, (parameter, kind, default) in enumerate(old or ()):
            now = next((each for each in new if each[0] == parameter), None)
            assert now and default in (None, now[2]), f"{name} has lost or changed {parameter}"
            assert now[1] in (kind, "POSITIONAL_OR_KEYWORD"), f"{name} takes {parameter} in another way"
            assert not kind.startswith("POSITIONAL") or new[position] == now, f"{name} has moved {parameter}"
        added = [each for each in new or () if old is not None and each[0] not in [was[0] for was in old]]
        assert all(default or kind.startswith("VAR") for _, kind, default in added), f"{name} needs more arguments"


@pytest.mark.filterwarnings("ignore:x is read through computed indices")
@pytest.mark.parametrize("path", sorted(saved.HERE.glob("ir/*/*.mlir")), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_saved_ir_still_gives_a_right_kernel(path):
    kernel = rs.compile(path.read_text())
    assert kernel.ptx.count(".entry") == len(kernel.plan.steps) > 0
    if path.stem.endswith("red-lower-to-nvvm"):  # the simulator runs only the stages before this one
        return
    body, _, shapes, _ = saved.KERNELS[path.parent.name]
    arrays = [normal(shape) for shape in shapes]
    results = (each if isinstance(each, tuple) else (each,) for each in (kernel.simulate(*arrays), body(*arrays)))
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("way", ["simulate", pytest.param("__call__", marks=pytest.mark.gpu)])
def test_a_saved_kernel_of_format_1_still_runs(way):
    """It is `(x - x.max(-1, keepdims=True)) * scale, [x.sum(-1) + shift]`, saved with 0.5 and 3 for the numbers."""
    run, x = getattr(rs.load(saved.HERE / "kernels/format_1.json"), way), normal((3, 17))
    for array, numbers in ((x[:, :16].copy(), ()), (x[:, 1:], (2.0, -7))):
        (scale, shift), (centred, [totals]) = numbers or (0.5, 3), run(array, *numbers)
        np.testing.assert_allclose(centred, (array - array.max(-1, keepdims=True)) * scale, rtol=1e-6)
        np.testing.assert_allclose(totals, array.sum(-1) + shift, rtol=1e-5)
