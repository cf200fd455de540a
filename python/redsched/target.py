"""A description of a GPU, which is all that the compiler knows of it."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, fields, replace
from functools import lru_cache

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute, to_attribute
from redsched.dialect.verifier import suggest
from redsched.errors import ArgumentError, at_user
from redsched.machine import MACHINES, Machine

WARP = 32
MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65535, 65535)
REGISTERS_PER_SM = 65536


@dataclass(frozen=True)
class Target:
    """A description of a GPU. `dataclasses.replace` makes variations."""

    chip: str
    sms: int
    shared_per_block: int  # bytes, with the opt-in
    max_cluster: int
    threads_per_sm: int = 2048
    most_sms: int = 0  # if more than `sms`, a card with more of them gets a compilation of its own, for so many
    gigabytes_per_second: int = 0  # of its memory, unless that is as on the best-known card with this chip

    def __post_init__(self) -> None:
        if self.chip not in _CHIPS:
            raise ArgumentError(at_user(f"unknown target {self.chip!r}; {_advice(str(self.chip))}"))
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            if type(value) is not int or not (field.default != 0) <= value < 2**31:
                raise ArgumentError(
                    at_user(f"a target's {field.name} must be a positive 32-bit integer, not {value!r}")
                )

    @classmethod
    def named(cls, chip: str) -> Target:
        """Returns the description of a typical GPU with that chip, such as an H100 SXM for "sm_90a"."""
        return cls(chip, *_CHIPS.get(chip, (1, 1, 1)))

    @classmethod
    def of_device(
        cls, capability: int, sms: int, shared_per_block: int, max_cluster: int, threads: int, speed: int = 0
    ) -> Target:
        """Describes a GPU that is present. One that LLVM does not know gets the newest portable PTX that it can run."""
        exact = [chip for chip in (f"sm_{capability}a", f"sm_{capability}") if chip in _CHIPS]
        chip = exact[0] if exact else _portable_chip(capability) or f"sm_{capability}"
        card = cls(chip, sms, shared_per_block, max_cluster, threads)
        is_usual = abs(speed - card.machine.gigabytes_per_second) < speed / 20
        return card if is_usual else replace(card, gigabytes_per_second=speed)

    @property
    def capability(self) -> int:
        """The compute capability as one number: 90 for sm_90a."""
        return int(self.chip[3:].removesuffix("a"))

    @property
    def is_hopper_or_later(self) -> bool:
        """Whether it has clusters and bulk copies."""
        return self.capability >= 90

    @property
    def machine(self) -> Machine:
        """The rates and latencies of this card."""
        usual = MACHINES[self.capability]
        return _with_memory(usual, self.gigabytes_per_second) if self.gigabytes_per_second else usual

    @property
    def ptx_feature(self) -> str:
        """The PTX version, as LLVM names it."""
        return "+ptx87" if self.capability >= 100 else "+ptx83"

    def smaller_cards(self) -> list[Target]:
        """Returns ever smaller GPUs on which its PTX runs. A kernel for the last fits any."""
        shared = self.shared_per_block if self.chip.endswith("a") else min(self.shared_per_block, _LEAST_SHARED)
        cards = [
            replace(self, sms=sms, max_cluster=min(cluster, self.max_cluster), most_sms=0)
            for sms, cluster in _SMALLER
            if sms < self.sms
        ]
        return cards[:-1] + [replace(last, shared_per_block=shared) for last in cards[-1:]]

    def store(self, module: ir.Operation) -> None:
        """Writes this as the module's `red.target`."""
        module.attributes["red.target"] = to_attribute({name: value for name, value in asdict(self).items() if value})

    @classmethod
    def load(cls, module: ir.Operation) -> Target:
        """The module's `red.target`: a chip's name, or a dictionary of a chip and any fields that differ."""
        value = attribute(module, "red.target", DEFAULT_CHIP)
        given = value if isinstance(value, dict) else {"chip": value}
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                raise refuse(module, f"'red.target' has no field '{name}'; {suggest(name, known)}")
        try:
            return replace(cls.named(str(given.get("chip", DEFAULT_CHIP))), **given)
        except ArgumentError as error:
            raise refuse(module, str(error).partition(": ")[2]) from None


class AnyCard(Target):
    """A chip that was asked for by its name alone, so that the card is not known."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and asdict(self) == asdict(other)

    __hash__ = Target.__hash__

    @property
    def common(self) -> Target:
        """The smallest full card with this chip. For sm_90 that is an H100 PCIe, which has fewer SMs than an SXM."""
        sms = _SMALLER[0][0] if self.capability == 90 else self.sms
        return Target(self.chip, sms, self.shared_per_block, self.max_cluster, self.threads_per_sm, self.sms)


DEFAULT_CHIP = "sm_90a"

# The SMs and the largest cluster of an H100 PCIe, of an H20, of a middling MIG slice, and of less than any.
_SMALLER = ((114, 16), (78, 8), (28, 4), (8, 1))
_LEAST_SHARED = 101376

_CHIPS = {
    "sm_80": (108, 166912, 1, 2048),
    "sm_86": (84, 101376, 1, 1536),
    "sm_89": (128, 101376, 1, 1536),
    "sm_90": (132, 232448, 16, 2048),
    "sm_90a": (132, 232448, 16, 2048),
    "sm_100": (148, 232448, 16, 2048),
    "sm_100a": (148, 232448, 16, 2048),
    "sm_120": (170, 101376, 8, 1536),
}


@lru_cache(maxsize=16)
def _with_memory(machine: Machine, gigabytes_per_second: int) -> Machine:
    return replace(machine, gigabytes_per_second=gigabytes_per_second)


def as_target(value: Target | str) -> Target:
    return value if isinstance(value, Target) else AnyCard.named(str(value))


def _portable_chip(capability: int) -> str | None:
    """Returns the newest chip whose PTX a GPU of that capability can run."""
    return next((chip for chip in reversed(_CHIPS) if chip[3:].isdigit() and int(chip[3:]) <= capability), None)


def _advice(chip: str) -> str:
    """Returns what to write in place of an unknown chip. It goes by the number, since a like name may not run there."""
    if not (found := re.fullmatch(r"(?:sm|compute)?_?(\d+\.?\d)[af]?", chip.strip().lower())):
        return f"known: {', '.join(_CHIPS)}"
    if portable := _portable_chip(int(found[1].replace(".", ""))):
        return f"use '{portable}', whose PTX runs on that chip"
    return f"redsched needs {next(iter(_CHIPS))} or later"
