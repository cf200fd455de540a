"""What the choice of a schedule is for rows of either orientation."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute
from redsched.kernels.phase import Phase
from redsched.schedule.classes import ROW_CLASSES, row_class
from redsched.schedule.options import Schedule, triple
from redsched.target import MAX_THREADS, REGISTERS_PER_SM, Target

KIB = 1024
COOPERATIVE_BLOCKS_PER_SM = 2  # kernels with a grid barrier are compiled so that this many fit, up to 512 threads
THREADS_PER_SM_ALONG_ROWS = 512  # kernels with vectors across rows are compiled so that this many fit
WIDENED_VALUES = 32  # the most that a thread may keep in fp32 from one sweep to the next
RUNS = (2, 4, 8, 16)
LIGHT_OPS = 4  # with no more than this for each element, a kernel only waits for memory
MEMORY_REASONS = {
    "registers": "the row fits in registers, which cost the least latency",
    "shared": "a bulk copy keeps the whole slab in flight without taking registers",
    "cached": "the first sweep leaves in shared memory what fits there",
    "ring": "a ring of bulk copies loads ahead without taking registers",
    "streamed": "",
}
_SPECIAL_FUNCTIONS = ("math.exp", "math.log", "math.tanh", "math.erf", "math.sin", "math.cos", "math.pow", "math.rsqrt")


def expected_rows(phase: Phase) -> int:
    batch: int = attribute(phase.function.op, "red.batch", ROW_CLASSES[-1]) if phase.rows.symbols else 1
    return phase.rows.factor * batch


def cached_stages(phase: Phase, schedule: Schedule, room: int) -> int:
    """Returns how many iterations along a row fit in so many bytes of shared memory. It is at least 1."""
    reread = sum(access.buffer.dtype.itemsize for access in phase.reread_loads())
    threads, unroll, vector = math.prod(triple(schedule.threads or 1)), schedule.unroll or 1, schedule.vector or 1
    blocks = triple(schedule.cluster or 1)[0] * (schedule.spread or 1)
    columns = 1 if schedule.along == "rows" else vector
    iterations = math.ceil(math.ceil((phase.width + columns - 1) / columns) / (threads * blocks * unroll))
    return max(
        1, min(iterations, room // (threads * (schedule.rows_per_block or 1) * unroll * vector * max(1, reread)))
    )


def has_special_functions(phase: Phase) -> bool:
    """Whether each element takes an exponential, a logarithm or the like."""
    running = any(node.detail.has_special_functions for node in phase.reductions)
    return running or any(node.by_column and node.op.startswith(_SPECIAL_FUNCTIONS) for node in phase.nodes)


class Chooser(ABC):
    def __init__(self, phase: Phase, target: Target, given: Schedule) -> None:
        self.phase, self.target, self.given = phase, target, given
        self.reasons: list[str] = []
        self.expected_rows = expected_rows(phase)
        self.rows = ROW_CLASSES[-1] if given.batch_invariant else row_class(self.expected_rows)

    @abstractmethod
    def _choose(self) -> Schedule:
        """Every choice, made to suit those that are given."""

    def complete(self, is_users: bool) -> tuple[Schedule, str]:
        """Returns the schedule and the reasons for it. `is_users` says whose the given choices are."""
        given = self.given
        self._refuse_contradictions()
        schedule = given.overriding(self._choose())
        if schedule.memory == "cached" and not given.stages:
            schedule = replace(schedule, stages=cached_stages(self.phase, schedule, self.target.shared_per_block // 3))
        if (run := schedule.run or 1) > 1 and (
            schedule.along != "rows" or run not in RUNS or (schedule.unroll or 1) % run
        ):
            raise self._refuse("a run is 2, 4, 8 or 16 columns, divides unroll, and goes with along='rows'")
        cooperative = (schedule.spread or 1) > 1 and bool(self.phase.reductions)
        if given.cooperative not in (None, cooperative) and not self.phase.partials:
            cause = "its reductions cross the grid" if cooperative else "this kernel has no grid barrier"
            raise self._refuse(f"{cause}, so cooperative must be {cooperative}")
        if is_users and (fixed := given.given()):
            self.reasons.insert(0, "the user fixed " + ", ".join(fixed))
        return replace(schedule, tma=schedule.memory in ("shared", "ring")), "; ".join(self.reasons)

    def _refuse(self, message: str) -> Exception:
        return refuse(self.phase.location, f"cannot honour {self.given}: {message}")

    @property
    def _is_reread(self) -> bool:
        return bool(self.phase.reread_loads())

    @property
    def _is_light(self) -> bool:
        """Such a kernel is fastest as few blocks with deep rings, which keep fewer streams open in DRAM."""
        work = [node for node in self.phase.nodes if node.by_column and node.op not in ("column", "load")]
        plain = all(node.detail.is_fold for node in self.phase.reductions) and not self.phase.groups
        return (
            plain and len(work) <= LIGHT_OPS and not has_special_functions(self.phase) and len(self.phase.sweeps) == 1
        )

    def _refuse_contradictions(self) -> None:
        given = self.given
        if given.vector and (given.vector & (given.vector - 1) or given.vector > 32):
            raise self._refuse("a vector is a power of two up to 32")
        if self.given.wants_copies and (given.tma is False or given.memory in ("registers", "cached", "streamed")):
            raise self._refuse("stages, tma and memory='shared' or 'ring' go together: bulk copies fill shared memory")
        if self.given.wants_copies and not self.target.is_hopper_or_later:
            raise self._refuse(f"{self.target.chip} has no bulk copies; they need sm_90 or later")
        if self.given.wants_copies and (not self.phase.matrices or given.along == "rows"):
            raise self._refuse("bulk copies need an input that is contiguous along the reduced axes")
        is_order_open = None in (given.threads, given.cluster, given.unroll)
        if given.batch_invariant and given.along == "rows" and self.phase.reductions and is_order_open:
            raise self._refuse("along rows, the order of a sum follows the row count; fix threads, cluster and unroll")
        threads = math.prod(triple(given.threads or 1)) * (given.rows_per_block or 1)
        if threads > MAX_THREADS:
            raise self._refuse(f"a block would have {threads} threads, and the limit is {MAX_THREADS}")

    def _share(self, cluster: int, spread: int) -> tuple[int, int]:
        """The blocks of a cluster and of the grid that share a row, from what the heuristic would like."""
        given = self.given
        if given.spread or (given.cooperative and self.phase.reductions):
            return triple(given.cluster or 1)[0], given.spread or max(2, spread)
        if given.cluster or given.preferred_cluster:
            return triple(given.cluster or 1)[0], 1
        may_spread = not self.phase.reductions or not (given.cooperative is False or given.batch_invariant)
        limit = self.target.max_cluster if given.cluster is None and self.target.is_hopper_or_later else 1
        if may_spread and spread > limit:
            return 1, spread
        return min(cluster, limit), 1

    def _unroll(self, memory: str, per_thread: int, most: int) -> int:
        if memory != "registers":
            return min(per_thread, most)
        if self.given.unroll not in (None, per_thread):
            raise self._refuse(f"a row in registers is unrolled whole, {per_thread} times, not {self.given.unroll}")
        return per_thread

    def _fits_registers(self, vectors: int, vector_bytes: int, block: int) -> bool:
        fits = vectors * max(4, vector_bytes) // 4 <= min(255, REGISTERS_PER_SM // block) * 5 // 8
        if self.given.memory == "registers" and not fits:
            raise self._refuse(f"{vectors} vectors a thread do not fit in registers; use more threads or blocks")
        return fits

    def _explain_memory(self, memory: str) -> None:
        once = "each sweep loads the row again" if self._is_reread else "each element is used once"
        reason = MEMORY_REASONS[memory]
        self.reasons.append({"ring": f"{once}, and {reason}", "streamed": once}.get(memory, reason))
