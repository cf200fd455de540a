"""Registers and spills, from whichever assembler of PTX is at hand: ptxas, nvJitLink, or the driver of a GPU."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from redsched.errors import DeviceError
from redsched.runtime import devices, driver
from redsched.runtime.launcher import load_module

_ENTRY = re.compile(r"properties for '?(\w+).*?(\d+) bytes spill stores.*?[Uu]sed (\d+) registers", re.DOTALL)


class Usage(NamedTuple):
    registers: int  # of each thread
    spilled_bytes: int
    source: str


def measure(ptx: str, chip: str, kernels: Sequence[str]) -> dict[str, Usage]:
    """By kernel. Empty if nothing here can assemble this PTX."""
    for source, assemble in (("ptxas", _ptxas), ("nvJitLink", _nvjitlink)):
        if found := _ENTRY.findall(assemble(ptx, chip)):
            return {name: Usage(int(registers), int(spilled), source) for name, spilled, registers in found}
    try:
        return _driver(ptx, kernels) if driver.is_available() else {}
    except DeviceError:  # it is for another chip
        return {}


def _ptxas(ptx: str, chip: str) -> str:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("ptxas") or shutil.which("ptxas", path=toolkit)
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.ptx").write_text(ptx)
            command = [program or "ptxas", "-v", f"-arch={chip}", "kernel.ptx"]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
    except OSError:
        return ""


def _nvjitlink(ptx: str, chip: str) -> str:
    try:
        from cuda.bindings import nvjitlink

        options = [f"-arch={chip}", "-verbose", "-no-cache", "-Xptxas=-v"]
        handle = nvjitlink.create(len(options), options)
        try:
            nvjitlink.add_data(handle, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "kernel")
            nvjitlink.complete(handle)
            nvjitlink.get_info_log(handle, log := bytearray(nvjitlink.get_info_log_size(handle)))
            return log.decode(errors="replace")
        finally:
            nvjitlink.destroy(handle)
    except Exception:  # the bindings raise several kinds when the library is missing or too old
        return ""


def _driver(ptx: str, kernels: Sequence[str]) -> dict[str, Usage]:
    gpu, names, usages = devices.device(devices.current_ordinal()), driver.api().CUfunction_attribute, {}
    with gpu.activated():
        for kernel in kernels:
            function = driver.call("cuModuleGetFunction", load_module(gpu, ptx), kernel.encode())
            wanted = names.CU_FUNC_ATTRIBUTE_NUM_REGS, names.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
            registers, spilled = (driver.call("cuFuncGetAttribute", name, function) for name in wanted)
            usages[kernel] = Usage(registers, spilled, "the driver")
    return usages
