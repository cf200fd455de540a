"""Kernels as plain instructions, so that running them needs no MLIR.

A scalar is an array with one entry for each thread of the block, or a single entry if all threads agree. A vector has
its lanes as a second dimension. A pointer is an int64, and a struct a dictionary.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import Diagnostic
from redsched.dialect.lowered import ptx
from redsched.dialect.ops.elementwise import ELEMENTWISE_OPS, meaning_of
from redsched.dialect.syntax import attribute, attributes, children, to_python
from redsched.dtypes import BY_MLIR, as_dtype, int64
from redsched.simulator.memory import Array, GlobalBuffer

CLUSTER_WINDOW = 1 << 24  # address a of the cluster's block b is (b + 1) * CLUSTER_WINDOW + a
_FIRST_TABLE = 1024  # lower numbers are for the buffers of a call


@dataclass(frozen=True)
class ValueType:
    dtype: np.dtype[Any]
    lanes: int  # 0 for a scalar
    space: int = 0  # of a pointer


@dataclass
class Instruction:
    name: str
    operands: list[int]  # registers
    results: list[int]
    operand_types: list[ValueType]
    result_types: list[ValueType]
    attributes: dict[str, Any]
    place: str
    pure: Callable[..., Any] | None = None
    regions: list[Instructions] = field(default_factory=list)


@dataclass
class Instructions:
    """A region of one block."""

    arguments: list[int]
    body: list[Instruction]
    yields: list[int]

    @cached_property
    def has_products(self) -> bool:
        """Whether it holds a `wgmma`, at any depth."""
        return any(
            "wgmma" in each.attributes.get("asm_string", "") or any(inner.has_products for inner in each.regions)
            for each in self.body
        )


@dataclass
class KernelCode:
    region: Instructions
    parameters: list[ValueType]
    registers: int
    barriers: int  # the most mbarriers that a block can have
    tables: list[GlobalBuffer]  # the module's constants in global memory


def decode(module: ir.Operation) -> dict[str, KernelCode]:
    kernels: dict[str, KernelCode] = {}
    for holder in children(module, "gpu.module"):
        tables: list[GlobalBuffer] = []
        for op in children(holder, "llvm.mlir.global"):
            if "value" in op.attributes:
                data = np.array(op.attributes["value"]).view(np.uint8)
                tables.append(GlobalBuffer(_FIRST_TABLE + len(tables), attribute(op, "sym_name"), data, 0, 1, False))
        kernels |= {attribute(op, "sym_name"): _Decoder(tables).kernel(op) for op in children(holder, "gpu.func")}
    return kernels


class _Decoder:
    def __init__(self, tables: list[GlobalBuffer]) -> None:
        self._registers: dict[ir.Value, int] = {}
        self._types: dict[ir.Type, ValueType] = {}
        self._barriers, self._tables = 0, tables

    def kernel(self, op: ir.Operation) -> KernelCode:
        region = self._region(op.regions[0])
        parameters = [self._type(value.type) for value in op.regions[0].blocks[0].arguments]
        return KernelCode(region, parameters, len(self._registers), self._barriers, self._tables)

    def _register(self, value: ir.Value) -> int:
        return self._registers.setdefault(value, len(self._registers))

    def _type(self, kind: ir.Type) -> ValueType:
        if kind not in self._types:
            lanes = kind.shape[0] if isinstance(kind, ir.VectorType) else 0
            text = str(kind.element_type if lanes else kind)
            space = int(text[-2]) if text.startswith("!llvm.ptr<") else 0
            self._types[kind] = ValueType(BY_MLIR.get(text, int64).numpy, lanes, space)
        return self._types[kind]

    def _region(self, region: ir.Region) -> Instructions:
        if not len(region.blocks):
            return Instructions([], [], [])
        block = region.blocks[0]
        arguments = [self._register(value) for value in block.arguments]
        body = [self._instruction(op.operation) for op in block.operations]
        return Instructions(
            arguments, body, body.pop().operands if body[-1].name in ("scf.yield", "gpu.return") else []
        )

    def _instruction(self, op: ir.Operation) -> Instruction:
        operands, results = list(op.operands), list(op.results)
        instruction = Instruction(
            op.name,
            [self._register(value) for value in operands],
            [self._register(value) for value in results],
            [self._type(value.type) for value in operands],
            [self._type(value.type) for value in results],
            attributes(op),
            Diagnostic.at(op.location, "").place,
        )
        instruction.pure = _pure_function(instruction)
        if op.name == "llvm.mlir.addressof":  # shared memory begins at 0
            name = op.attributes["global_name"].value
            start = next((table.start for table in self._tables if table.name == name), 0)
            instruction.pure = lambda: np.array([start], np.int64)
        instruction.attributes = {
            k: v if isinstance(v, int | str) else str(v) for k, v in instruction.attributes.items()
        }
        instruction.regions = [self._region(region) for region in op.regions]
        self._barriers += op.name == "nvvm.mbarrier.init"
        return instruction


def _pure_function(instruction: Instruction) -> Callable[..., Any] | None:
    """What an instruction computes, if that depends on nothing but its operands."""
    name, marks = instruction.name, instruction.attributes
    if not instruction.results:
        return None
    result = instruction.result_types[0]
    if name == "arith.select" and result.lanes and not instruction.operand_types[0].lanes:
        return lambda condition, a, b: np.where(condition[:, None], a, b)
    if name in ELEMENTWISE_OPS:
        return meaning_of(name, result.dtype, marks.get("predicate"))
    match name:
        case "arith.constant" | "llvm.mlir.constant":
            value = _constant(marks["value"], result)
            return lambda: value
        case "vector.broadcast":
            return lambda a: np.repeat(a.reshape(len(a), -1), result.lanes // a[0].size, axis=1)
        case "vector.to_elements":
            return lambda a: list(a.T) if a.shape[1] > 1 else a[:, 0]
        case "vector.from_elements":
            return lambda *scalars: np.stack(np.broadcast_arrays(*scalars), axis=1)
        case "vector.shuffle":
            return partial(_shuffle, np.array(marks["mask"]))
        # Canonicalization rewrites shuffles and chains of elements into the next five ops.
        case "vector.interleave":
            return lambda a, b: np.stack(np.broadcast_arrays(a, b), axis=2).reshape(-1, result.lanes)
        case "vector.extract" if len(instruction.operands) == len(marks["static_position"]) == 1:
            return lambda a: a[:, marks["static_position"][0]]
        case "vector.extract_strided_slice":
            return lambda a: a[:, marks["offsets"][0] : marks["offsets"][0] + result.lanes]
        case "vector.shape_cast" | "llvm.addrspacecast":
            return lambda a: a
        case "vector.step":
            return lambda: np.arange(result.lanes, dtype=result.dtype)[None]
        case "ub.poison" | "llvm.mlir.undef":
            return lambda: _constant([0] * result.lanes if result.lanes else 0, result)
        case "llvm.bitcast" | "arith.bitcast" | "vector.bitcast":
            shape = (-1, result.lanes) if result.lanes else (-1,)
            return lambda a: np.ascontiguousarray(a).reshape(-1).view(result.dtype).reshape(shape)
        case "llvm.intr.fshr":
            return _funnel_shift
        case "llvm.getelementptr" if str(marks["elem_type"]) == "i8" and len(marks["rawConstantIndices"]) == 1:
            fixed = marks["rawConstantIndices"][0]
            return lambda base, offset=fixed: base + offset
        case "llvm.ptrtoint":
            return lambda a: a.astype(result.dtype)
        case "llvm.mlir.poison":
            return dict
        case "llvm.insertvalue":
            return lambda struct, value: struct | {marks["position"]: value}
        case "llvm.extractvalue":
            return lambda struct: struct[marks["position"]]
        case "nvvm.mapa":
            return lambda address, rank: address + (rank.astype(np.int64) + 1) * CLUSTER_WINDOW
        case "llvm.call_intrinsic":
            return _INTRINSICS.get(marks["intrin"])
        case "llvm.inline_asm" if marks["asm_string"] == ptx.TANH:
            return np.tanh
        case "llvm.inline_asm":
            kind = next((kind for kind, text in ptx.TO_FP8.items() if text == marks["asm_string"]), None)
            return partial(_to_fp8_pair, kind) if kind else None
    return None


def _constant(value: Any, shape: ValueType) -> Array:
    if isinstance(value, ir.DenseElementsAttr):
        value = [to_python(value.get_splat_value())] * shape.lanes if value.is_splat else list(value)
    with np.errstate(all="ignore"):
        return np.array([value]).astype(shape.dtype)


def _shuffle(mask: Array, a: Array, b: Array) -> Array:
    if mask.max() >= a.shape[1]:
        threads = max(len(a), len(b))
        a = np.concatenate([np.broadcast_to(each, (threads, each.shape[1])) for each in (a, b)], axis=1)
    return a.take(mask, axis=1)


def _funnel_shift(high: Array, low: Array, distance: Array) -> Array:
    both = (high.astype(np.int64) << 32) | low.astype(np.uint32)
    return (both >> (distance & 31)).astype(np.int32)


def _flushed_exp2(a: Array) -> Array:
    return np.where(a < -126, np.float32(0), np.exp2(a))


def _flushed_inverse(a: Array) -> Array:
    return np.where(abs(a) > 2.0**126, np.float32(0), 1 / a)


def _to_fp8_pair(kind: str, high: Array, low: Array) -> Array:
    return as_dtype(kind).round(np.stack(np.broadcast_arrays(low, high), axis=1)).view(np.int16)[:, 0]


_INTRINSICS: dict[str, Callable[..., Any]] = {
    ptx.EXP2: np.exp2,
    ptx.EXP2_FLUSHED: _flushed_exp2,
    ptx.INVERSE_FLUSHED: _flushed_inverse,
    ptx.SQRT: np.sqrt,
    ptx.DIVIDE: np.divide,
}
