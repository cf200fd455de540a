"""The names that a code object mentions, and what it does next with the value of each.

Soundness rests only on the list of names. What follows a name can narrow the part of its value that is watched, as
`table["scale"]` does. Wherever the next instruction is not understood, the path ends and all of the value is watched.
"""

from __future__ import annotations

import dis
import functools
import sys
import types
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Local(NamedTuple):
    """An operand that is a local variable."""

    name: str


class Use(NamedTuple):
    """One thing done to a value.

    Its kind is "attribute" with a name, "item" with a key, "call" with operands, "compare", or "write".
    """

    kind: str
    detail: Any = None


Path = tuple[Use, ...]  # the value that the last step gives may be used in any way
COMPUTED = object()  # an operand that is neither a constant nor a local variable
WRITE, COMPARE = Use("write"), Use("compare")
CALLED: Path = (Use("call", None),)  # a call whose operands are not known

_VARIABLES = {
    "LOAD_GLOBAL": "global",
    "LOAD_NAME": "global",
    "LOAD_FROM_DICT_OR_GLOBALS": "global",
    "LOAD_DEREF": "cell",
    "LOAD_CLASSDEREF": "cell",
    "LOAD_FROM_DICT_OR_DEREF": "cell",
}
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_NO_EFFECT = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL")
_UPDATE = [("COPY", 2), ("COPY", 2)]  # how `table[key] += 1` goes on after the key
# Instructions that replace the top of the stack by one result, and touch nothing below their operands.
_EXPRESSIONS = ("LOAD_", "BINARY_", "UNARY_", "BUILD_", "FORMAT_", "CONVERT_", "COMPARE_", "LIST_", "CALL")


class Mention(NamedTuple):
    """A read of a name in a scope, which is "global", "cell" or "attribute"."""

    scope: str
    name: str
    path: Path
    line: int


class Origin(NamedTuple):
    """The name under which a value was reached and the line that mentions it. Both are for a refusal's message."""

    name: str
    place: str
    is_guess: bool = False  # whether it was reached only because any attribute might be read


@dataclass
class Mentions:
    """All that a code object and those nested in it mention."""

    reads: list[Mention] = field(default_factory=list)
    imports: list[tuple[str, int]] = field(default_factory=list)  # each module's name, and its number of leading dots
    # The operands of the code's own calls, and what is done with the result, by the call's offset.
    calls: dict[int, tuple[tuple[Any, ...], Path]] = field(default_factory=dict)
    unsteady: set[str] = field(default_factory=set)  # variables that may have a value seen at neither entry nor return


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> Mentions:
    """Returns what a code object mentions."""
    program = [each for each in dis.get_instructions(code) if each.opname not in _NO_EFFECT]
    stores = [each for each in program if each.opname.startswith("STORE_")]
    # In `count += 1` the load has the store's source position. It feeds nothing but the store, so it is not a read.
    updated = {(each.argval, each.positions) for each in stores if each.positions and each.positions.col_offset}
    found = Mentions()
    for at, each in enumerate(program):
        line = (each.positions and each.positions.lineno) or code.co_firstlineno
        scope = "attribute" if each.opname in _ATTRIBUTES else _VARIABLES.get(each.opname)
        if scope and (each.opname == "IMPORT_FROM" or (each.argval, each.positions) not in updated):
            found.reads.append(Mention(scope, each.argval, _path(program, at, found), line))
        elif each.opname.startswith("LOAD_FAST"):
            _path(program, at, found)  # for the calls that it notes
        elif each.opname == "IMPORT_NAME":
            found.imports.append((each.argval, program[at - 2].argval))
        elif each.opname == "MATCH_CLASS":
            names = "__match_args__", *program[at - 1].argval
            found.reads += [Mention("attribute", name, (), line) for name in names]
    assigned = [name for each in stores for name in _names(each)]
    has_loop = any("JUMP_BACKWARD" in each.opname for each in program)
    found.unsteady = {name for name in assigned if has_loop or assigned.count(name) > 1}
    for nested in (mentions(each) for each in code.co_consts if isinstance(each, types.CodeType)):
        # A nested function that runs is read in its turn. Only the closure that it inherits must be known here.
        found.reads += [read for read in nested.reads if read.scope == "cell"]
    return found


def _names(instruction: dis.Instruction) -> tuple[Any, ...]:
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _path(program: list[dis.Instruction], at: int, found: Mentions) -> Path:
    """Returns the steps that are taken from the value that instruction `at` pushes, and notes its calls in `found`."""
    following = program[at + 1]
    if following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return Use("attribute", following.argval), *_path(program, at + 1, found)
    if following.opname == "STORE_ATTR":
        return (WRITE,)
    if following.opname == "CONTAINS_OP" and program[at - 1].opname in _CONSTANTS:
        is_joined = program[at].is_jump_target or following.is_jump_target or program[at].opname in _ATTRIBUTES
        return () if is_joined else (Use("item", program[at - 1].argval), WRITE)
    # A call has one more slot on the stack, which since Python 3.13 lies above the function.
    has_slot = following.opname == "PUSH_NULL" and sys.version_info >= (3, 13)
    operands: list[Any] = []  # the stack above the value
    for index in range(at + 1 + has_slot, len(program)):
        each = program[index]
        if each.opname == "CALL" and each.arg == len(operands):
            rest = _path(program, index, found)
            found.calls[program[index].offset] = tuple(operands), rest
            return Use("call", tuple(operands)), *rest
        if each.opname == "COMPARE_OP" and len(operands) <= 1:
            return (COMPARE,)
        if len(operands) == 1:
            if each.opname == "STORE_SUBSCR" or [(it.opname, it.arg) for it in program[index : index + 2]] == _UPDATE:
                return (WRITE,)
            if each.opname == "BINARY_SUBSCR" or (each.opname == "BINARY_OP" and each.argrepr == "[]"):
                return (Use("item", operands[0]), *_path(program, index, found)) if is_constant(operands[0]) else ()
        if not _push(operands, each):
            break
    return ()


def _pushes_method(instruction: dis.Instruction) -> bool:
    is_method = instruction.opname == "LOAD_METHOD"
    return is_method or (instruction.opname.startswith("LOAD_") and "NULL" in instruction.argrepr)


def _push(operands: list[Any], instruction: dis.Instruction) -> bool:
    """Applies an instruction to the operands. Returns False if it may touch what lies below them."""
    name = instruction.opname
    if name in _CONSTANTS:
        operands.append(instruction.argval)
    elif name.startswith("LOAD_FAST") or name == "LOAD_DEREF":
        operands += map(Local, _names(instruction))
    elif name in ("LOAD_GLOBAL", "LOAD_NAME", "PUSH_NULL"):
        operands += [COMPUTED] * dis.stack_effect(instruction.opcode, instruction.arg)
    elif name == "KW_NAMES":  # The operands' places no longer tell which parameter each is for.
        operands[:] = [COMPUTED] * len(operands)
    elif name.startswith(_EXPRESSIONS):
        growth = -1 - instruction.argval if name == "CALL" else dis.stack_effect(instruction.opcode, instruction.arg)
        results = 2 if _pushes_method(instruction) else 1
        if (kept := len(operands) + growth - results) < 0:
            return False
        operands[kept:] = [COMPUTED] * results
    else:
        return False
    return True


def is_constant(operand: Any) -> bool:
    """Returns whether an operand of a call is a constant."""
    return operand is not COMPUTED and not isinstance(operand, Local)
