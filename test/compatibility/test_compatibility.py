"""The two promises to users of earlier releases: their programs run, and their stored files open.

Nothing in `programs/`, `ir/`, `kernels/`, `names.json` or `format_2/` is ever edited to make a test pass.
"""

import json
import runpy

import numpy as np
import pytest
import saved
import saved_format_2
from helpers import normal

import redsched as rs

RELEASES = {"format_1": saved.HERE, "format_2": saved_format_2.HERE}
VALUES = json.loads((saved_format_2.HERE / "values.json").read_text())
# These take the runtime's own descriptions of arrays or programs, which no public function returns.
INTERNAL = {"redsched:Kernel", "redsched:Kernel.run", "redsched:Kernel.shortcut", "redsched:Kernel.trial"}


def each_file(folder, pattern):
    paths = sorted(folder.glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=[str(path.relative_to(folder).with_suffix("")) for path in paths])


@each_file(saved.HERE, "**/programs/*.py")
def test_a_program_still_runs(path, tmp_path, monkeypatch):
    for package in ("torch", "torch_mlir"):
        if package in path.read_text():
            pytest.importorskip(package)
    monkeypatch.setenv("REDSCHED_SIMULATE", "1")
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(path), run_name="__main__").keys() & {"rs", "torch"}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("of_torch", [False, True])
def test_every_public_name_takes_the_same_arguments(release, of_torch):
    if of_torch:
        pytest.importorskip("torch")
    names = json.loads((RELEASES[release] / "names.json").read_text())
    for name in (name for name in names if name.startswith("redsched.torch") == of_torch and name not in INTERNAL):
        old, new = names[name], saved.parameters(saved.look_up(name))
        for position, (parameter, kind, default) in enumerate(old or ()):
            now = next((each for each in new if each[0] == parameter), None)
            assert now and default in (None, now[2]), f"{name} has lost or changed {parameter}"
            assert now[1] in (kind, "POSITIONAL_OR_KEYWORD"), f"{name} takes {parameter} in another way"
            assert not kind.startswith("POSITIONAL") or new[position] == now, f"{name} has moved {parameter}"
        added = [each for each in new or () if old is not None and each[0] not in [was[0] for was in old]]
        assert all(default or kind.startswith("VAR") for _, kind, default in added), f"{name} needs more arguments"


@pytest.mark.filterwarnings("ignore:x is read through computed indices")
@each_file(saved.HERE, "ir/*/*.mlir")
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


@each_file(saved_format_2.HERE, "ir/*/*.mlir")
def test_ir_of_format_2_still_gives_the_same_values(path):
    results = rs.compile(path.read_text()).simulate(*saved_format_2.arguments(path.parent.name))
    for got, want in zip(saved_format_2.sample(results), VALUES[path.parent.name], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("way", ["simulate", pytest.param("__call__", marks=pytest.mark.gpu)])
def test_a_saved_kernel_of_format_1_still_runs(way):
    """It is `(x - x.max(-1, keepdims=True)) * scale, [x.sum(-1) + shift]`, saved with 0.5 and 3 for the numbers."""
    run, x = getattr(rs.load(saved.HERE / "kernels/format_1.json"), way), normal((3, 17))
    for array, numbers in ((x[:, :16].copy(), ()), (x[:, 1:], (2.0, -7))):
        (scale, shift), (centred, [totals]) = numbers or (0.5, 3), run(array, *numbers)
        np.testing.assert_allclose(centred, (array - array.max(-1, keepdims=True)) * scale, rtol=1e-6)
        np.testing.assert_allclose(totals, array.sum(-1) + shift, rtol=1e-5)
