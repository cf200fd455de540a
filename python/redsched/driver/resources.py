"""Registers and spills, from whichever assembler of PTX is at hand: ptxas, the driver of a GPU, or nvJitLink."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from redsched.errors import ArgumentError, DeviceError
from redsched.files import write_file
from redsched.runtime import devices, driver

_ENTRY = re.compile(r"properties for '?(\w+).*?(\d+) bytes spill stores.*?[Uu]sed (\d+) registers", re.DOTALL)


class Usage(NamedTuple):
    registers: int  # of each thread
    spilled_bytes: int
    source: str


def measure(ptx: str, chip: str, kernels: Sequence[str]) -> dict[str, Usage]:
    """Returns the usage of each kernel by its name, or no entries if nothing here can assemble this PTX."""
    if usages := _read(_ptxas(ptx, chip), "ptxas"):
        return usages
    with contextlib.suppress(DeviceError):  # it may be for another chip
        if driver.is_available() and (usages := _driver(ptx, kernels)):
            return usages
    return _read(_nvjitlink(ptx, chip), "nvJitLink, whose linkable code may take more than the driver's")


def _read(log: str, source: str) -> dict[str, Usage]:
    return {name: Usage(int(registers), int(spilled), source) for name, spilled, registers in _ENTRY.findall(log)}


def _ptxas(ptx: str, chip: str) -> str:
    """Returns the log of ptxas, which is looked for on the PATH, in a toolkit, and in NVIDIA's and Triton's wheels."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    packages = Path(sysconfig.get_path("purelib"))
    wheels = [*packages.glob("nvidia/*/bin"), packages / "triton/backends/nvidia/bin"]
    program = shutil.which("ptxas") or shutil.which("ptxas", path=os.pathsep.join(map(str, [toolkit, *wheels])))
    try:
        with tempfile.TemporaryDirectory() as folder:
            write_file(Path(folder, "kernel.ptx"), ptx.encode())
            command = [program or "ptxas", "-v", f"-arch={chip}", "kernel.ptx"]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace").stderr
    except (OSError, ArgumentError):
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
            function = devices.load_module(gpu, ptx).function(kernel)
            wanted = names.CU_FUNC_ATTRIBUTE_NUM_REGS, names.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
            registers, spilled = (driver.call("cuFuncGetAttribute", name, function) for name in wanted)
            usages[kernel] = Usage(registers, spilled, "the driver")
    return usages
