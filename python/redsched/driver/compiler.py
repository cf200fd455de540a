"""The compile driver: from a module with its target and schedule, to PTX and a plan."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property

from mlir import ir
from mlir.dialects import gpu, llvm

from redsched.dialect.context import mlir_context
from redsched.dialect.diagnostics import Diagnostic, refuse
from redsched.dialect.function import entries, is_batch_invariant, is_lowered, is_scheduled, remove_unused_helpers
from redsched.dialect.lowered.line_info import has_line_info, request_line_info
from redsched.dialect.syntax import attribute, children, to_attribute
from redsched.dialect.verifier import suggest
from redsched.driver import cache
from redsched.driver.assembler_faults import without_faulty_forms
from redsched.driver.read_plan import read_plan
from redsched.kernels.host import Host
from redsched.pipeline.manager import TO_PTX, PassManager
from redsched.plan import Plan
from redsched.runtime import interface
from redsched.runtime.layout import Requirement
from redsched.runtime.table import Table
from redsched.schedule.options import Schedule
from redsched.schedule.selection import Choice, choose_all
from redsched.simulator.decode import KernelCode, decode
from redsched.target import Target
from redsched.text.parser import parse

SIMULATED_STAGE = "red-lower-copies"
_outlined = Table[str, str](16)


def wants_line_info() -> bool:
    return os.environ.get("REDSCHED_LINE_INFO") == "1"


def configure(module: ir.Operation, target: Target | None, schedule: Schedule) -> None:
    """Writes the target and the user's choices into the IR, which is all that the passes see."""
    for function in entries(module):
        if is_lowered(function) and target not in (None, Target.load(module)):
            raise refuse(function, f"this function is already lowered for {Target.load(module).chip}")
        if not schedule.given():
            continue
        if is_lowered(function) or is_scheduled(function):
            raise refuse(function, "this function already has its loops, so a schedule cannot apply; edit its splits")
        written = attribute(function, "red.schedule", {})
        base = Schedule() if isinstance(written, list) else Schedule.from_attribute(written, function)
        function.attributes["red.schedule"] = to_attribute(schedule.overriding(base).given())
    if wants_line_info():
        request_line_info(module)
    if target is not None:
        target.store(module)


def entry_function(module: ir.Operation, name: str | None = None) -> ir.Operation:
    """The function called `name`, or else the only one."""
    functions = {attribute(function, "sym_name"): function for function in entries(module)}
    if name is not None and name not in functions:
        raise refuse(module, f"there is no function '{name}'; {suggest(name, functions)}")
    if not functions:
        raise refuse(module, "there is no func.func to compile")
    if name is None and len(functions) > 1:
        raise refuse(module, f"there are several functions ({', '.join(functions)}); name one as the entry")
    return functions[name or next(iter(functions))]


def keep_only(module: ir.Operation, function: ir.Operation) -> None:
    """Erases the other entries, and the private functions that only they use."""
    while others := [each for each in entries(module) if each != function]:
        for other in others:
            other.erase()
    remove_unused_helpers(module)


def to_ptx(module: ir.Operation, manager: PassManager | None = None) -> list[str]:
    """Runs the rest of the default pipeline. Returns each function's PTX, after a comment on how to call it."""
    (manager or PassManager()).add(str(PassManager.default())).add(TO_PTX).run(module)
    with mlir_context():
        comments = {
            launch.attributes["kernel"].value[0]: interface.as_comment(plan)
            for function, plan in _plans(module).items()
            for launch in children(function, "red.launch")[:1]
        }
        return [
            comments.get(attribute(binary, "sym_name"), "")
            + without_faulty_forms(gpu.ObjectAttr(binary.attributes["objects"][0]).object.decode())
            for binary in children(module, "gpu.binary")
        ]


def to_plans(module: ir.Operation, manager: PassManager | None = None) -> list[str]:
    """Runs the rest of the default pipeline, and returns each function's plan as JSON."""
    (manager or PassManager()).add(str(PassManager.default())).run(module)
    with mlir_context():
        return [json.dumps(interface.as_data(plan), indent=1) + "\n" for plan in _plans(module).values()]


def _plans(module: ir.Operation) -> dict[ir.Operation, Plan]:
    return {each: read_plan(each, Target.load(module).chip) for each in entries(module) if is_lowered(each)}


def to_llvm(module: ir.Operation, manager: PassManager | None = None) -> list[str]:
    """Runs the rest of the default pipeline, and returns each function's LLVM IR before it is optimised."""
    (manager or PassManager()).add(str(PassManager.default())).run(module)
    with mlir_context():
        return [llvm.translate_module_to_llvmir(kernels) for kernels in children(module, "gpu.module")]


def outlined(module: ir.Module) -> ir.Module:
    """Returns the module with its function cut into kernels, and uses up the one given. Equal ones share the work."""

    def outline() -> str:
        PassManager.default(through="red-outline-kernels").run(module)
        return str(module.operation.get_asm(enable_debug_info=True))

    with mlir_context():
        return parse(_outlined.obtain(module.operation.get_asm(enable_debug_info=True), outline))


def forecast(module: ir.Module) -> list[Choice]:
    """Returns the schedule and the estimate of each kernel of a module's one function. It stops short of the loops."""
    PassManager.default(through="red-outline-kernels").run(module)
    with mlir_context():
        host = Host(entry_function(module.operation))
        return choose_all(host, list(host.kernels.values()), Target.load(module.operation))


class Program:
    """One compilation of a module that holds one function."""

    ptx: str
    plan: Plan

    def __init__(self, module: ir.Operation) -> None:
        with mlir_context():
            self.source: str = module.get_asm(enable_debug_info=True)
            function, self.target = entry_function(module), Target.load(module)
            self.place = Diagnostic.at(function.location, "").place
            self.is_scheduled = is_scheduled(function) or is_lowered(function)
            self.is_batch_invariant = is_batch_invariant(function)
            self._key = cache.key(self.source if has_line_info(module) else module.get_asm())
            if self._load():
                return
            lowered = self.module()
            texts = to_ptx(lowered.operation)
            if len(texts) != 1:
                raise refuse(function, f"a lowered function goes with one gpu.module, but there are {len(texts)}")
            self.ptx, self.plan = texts[0], read_plan(entry_function(lowered.operation), self.target.chip)
            cache.store(self._key, {"ptx": self.ptx, "plan": self.plan.to_json()})

    @classmethod
    def described(cls, description: str, make_module: Callable[[], ir.Module]) -> Program:
        """Compiles the module that a text describes. Any process that finds that text in the cache builds no IR.

        So the text must say all that the module depends on.
        """
        key, program = cache.key(repr((description, wants_line_info()))), cls.__new__(cls)
        if facts := cache.load(key):
            vars(program).update(facts, target=Target(**facts["target"]))
            if program._load():
                return program
        program = cls(make_module().operation)
        facts = {name: value for name, value in vars(program).items() if name not in ("ptx", "plan")}
        cache.store(key, facts | {"target": asdict(program.target)})
        return program

    def _load(self) -> bool:
        """Takes the PTX and the plan from the cache, if they are there."""
        if cached := cache.load(self._key):
            self.ptx = cached["ptx"]
            self.plan = Plan.from_json(cached["plan"])
        return bool(cached)

    def module(self, after: str | None = None) -> ir.Module:
        """A new copy of the IR, after the named pass."""
        module = parse(self.source)
        if after is not None:
            PassManager.default(through=after).run(module)
        return module

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "simulated"}

    @property
    def sms(self) -> int:
        return self.target.sms

    @property
    def lowered(self) -> str:
        """The MLIR text that the simulator runs."""
        with mlir_context():
            return str(self.module(SIMULATED_STAGE))

    @cached_property
    def simulated(self) -> dict[str, KernelCode]:
        with mlir_context():
            module = self.module(SIMULATED_STAGE)
            return decode(module.operation)

    def variant(self, layouts: Sequence[Requirement | None], assumptions: Mapping[str, object]) -> Program:
        """The same function for other layouts of its arguments and results, and other values of its attributes."""
        with mlir_context():
            module = self.module()
            function = entry_function(module.operation)
            changes_loops = assumptions.keys() - {"red.any_divisor"}
            if is_lowered(function) or (changes_loops and is_scheduled(function)):
                what = "so small or large a divisor" if assumptions else "these strides or this alignment"
                what = "this many rows or columns" if changes_loops else what
                raise refuse(function, f"this IR was scheduled or lowered for other arrays, and cannot take {what}")
            count = len(self.plan.arguments)
            for name, group in (("arg_attrs", layouts[:count]), ("res_attrs", layouts[count:])):
                written = attribute(function, name, [{}] * len(group))
                function.attributes[name] = to_attribute([old | layout_attrs(new) for old, new in zip(written, group)])
            for name, value in assumptions.items():
                (module.operation if name == "red.target" else function).attributes[name] = to_attribute(value)
            return Program(module.operation)


def layout_attrs(layout: Requirement | None) -> dict[str, object]:
    """The attributes that describe an argument or a result. None means dense and aligned."""
    if layout is None:
        return {"red.strides": None, "red.align": None}
    unknown = ir.ShapedType.get_dynamic_stride_or_offset()
    strides = layout.strides and ir.StridedLayoutAttr.get(0, [unknown if s is None else s for s in layout.strides])
    return {"red.strides": strides, "red.align": layout.align if layout.align < 16 else None}
