"""Every kind of kernel assembles for every target that the manual names, and the package asks for what it says."""

import re
import subprocess
import sysconfig
import tomllib
from pathlib import Path
from shutil import which

import every_path
import pytest

import redsched as rs
from redsched import target
from redsched.runtime import driver

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/deployment.md").read_text()
ROWS = re.findall(r"^\| (`sm_.*?) \| .*? \| (\d\.\d) \| CUDA (\d+)\.(\d+)", MANUAL, re.MULTILINE)
PTX_VERSIONS = {chip: version for chips, version, *_ in ROWS for chip in re.findall(r"sm_\w+", chips)}
PTXAS = next(Path(sysconfig.get_path("purelib")).glob("nvidia/cu*/bin/ptxas"), None) or which("ptxas")


def test_the_manual_and_the_metadata_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert list(PTX_VERSIONS) == list(target._CHIPS)
    assert min(1000 * int(major) + 10 * int(minor) for *_, major, minor in ROWS) == driver.LEAST_VERSION
    least, beyond = map(int, re.fullmatch(r">=3\.(\d+),<3\.(\d+)", project["requires-python"]).groups())
    (torch,) = project["optional-dependencies"]["torch"]
    assert f"Python 3.{least} to 3.{beyond - 1}" in MANUAL and f"PyTorch {torch.partition('>=')[2]} or later" in MANUAL


def test_an_unknown_chip_is_pointed_to_ptx_that_it_can_run():
    advice = {"sm_103": "sm_100", "sm_103a": "sm_100", "sm_110": "sm_100", "sm_121": "sm_120", "sm_87": "sm_86"}
    for chip, portable in (advice | {"sm90": "sm_90", "9.0": "sm_90"}).items():
        with pytest.raises(rs.ArgumentError, match=f"use '{portable}',"):
            rs.Target.named(chip)
    with pytest.raises(rs.ArgumentError, match="needs sm_80 or later"):
        rs.Target.named("sm_75")


def compiled(name, chip):
    """A schedule that asks for what a target lacks gives way to the heuristics."""
    fusion, *arguments, schedule = every_path.case(name)
    try:
        return fusion.compile(*arguments, target=chip, schedule=schedule)
    except rs.CompileError:
        assert not chip.startswith(("sm_90", "sm_100"))
        return fusion.compile(*arguments, target=chip)


@pytest.mark.skipif(not PTXAS, reason="needs ptxas: pip install nvidia-cuda-nvcc")
@pytest.mark.parametrize("name", every_path.PATHS)
@pytest.mark.sweep("name", one_in=14)
def test_each_kind_of_kernel_assembles_for_each_target(name, tmp_path):
    texts = {}
    for chip, version in PTX_VERSIONS.items():
        # The "a" of a chip changes nothing but this one line, so the compiler need not run again. Only products differ.
        plain, has_products = chip.removesuffix("a"), "product" in name
        is_same = plain in texts and not has_products
        texts[chip] = (
            texts[plain].replace(f".target {plain}", f".target {chip}") if is_same else compiled(name, chip).ptx
        )
        versions = (version, "8.7") if "tensormap" in texts[chip] else (version,)
        assert f".version {max(versions)}\n.target {chip}\n" in texts[chip]
        (tmp_path / "kernel.ptx").write_text(texts[chip])
        subprocess.run([PTXAS, f"-arch={chip}", "-O0", "kernel.ptx", "-o", "kernel.cubin"], cwd=tmp_path, check=True)
        assert b"__cuda_syscall" not in (tmp_path / "kernel.cubin").read_bytes(), chip


@pytest.mark.parametrize("chip", ["sm_90", "sm_100"])
def test_the_a_of_a_chip_changes_only_its_name(chip):
    plain, tied = (compiled("cluster, shared", each).ptx for each in (chip, f"{chip}a"))
    assert plain.replace(chip, f"{chip}a") == tied


@pytest.mark.parametrize(("chip", "space"), [("sm_90a", "cluster"), ("sm_100a", "cta"), ("sm_120", "cta")])
def test_a_bulk_copy_names_its_own_block_where_ptx_can(chip, space):
    kernel = rs.ops.softmax.compile(rs.Spec((2, 50257), rs.bfloat16), target=chip, schedule="tma=true")
    assert set(re.findall(r"cp\.async\.bulk\.shared::(\w+)", kernel.ptx)) == {space}
