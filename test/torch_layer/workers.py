"""Runs jobs in processes that may crash or hang without stopping the others."""

import multiprocessing
import os
import time
import traceback
from multiprocessing.connection import wait
from typing import NamedTuple

STARTING_SECONDS = 120  # on top of a job's own time, for a new process's imports


class Lost(NamedTuple):
    """Stands for the result of a job that gave none."""

    why: str  # "crashed", "ran out of time" or "was cut off by the end of the run"
    stage: str  # the last that the job announced
    details: str = ""


def _serve(work, pipe):
    while True:
        job = pipe.recv()
        pipe.send(("began", None))
        try:
            pipe.send(("result", work(job, lambda stage: pipe.send(("stage", stage)))))
        except Exception:  # its state may be spoilt, as a GPU's context is by a fault
            pipe.send(("error", traceback.format_exc()))
            os._exit(1)


class _Worker:
    def __init__(self, work):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(work, theirs))
        self.process.start()
        theirs.close()

    def give(self, job, seconds):
        self.job, self.seconds, self.stage = job, seconds, "starting"
        self.deadline = time.monotonic() + seconds + STARTING_SECONDS
        self.pipe.send(job)

    def poll(self):
        """The job's result, or None while it runs."""
        try:
            while self.pipe.poll():
                kind, content = self.pipe.recv()
                if kind == "began":
                    self.deadline = time.monotonic() + self.seconds
                elif kind == "stage":
                    self.stage = content
                else:
                    return content if kind == "result" else Lost("crashed", self.stage, content)
        except (EOFError, OSError):
            self.process.join(5)
            return Lost("crashed", self.stage, f"exit status {self.process.exitcode}")
        return Lost("ran out of time", self.stage) if time.monotonic() > self.deadline else None

    def stop(self):
        self.process.kill()
        self.process.join(5)
        self.pipe.close()


def run_jobs(work, jobs, processes, seconds_each, seconds):
    """Yields each job with the result of `work(job, announce)`, or with a `Lost`, as they end.

    A result is never None. Jobs that have not begun after `seconds` are left out.
    """
    jobs, end, busy, idle = iter(jobs), time.monotonic() + seconds, [], []
    try:
        while time.monotonic() < end:
            while len(busy) < processes and (job := next(jobs, None)) is not None:
                while idle and not idle[-1].process.is_alive():
                    idle.pop().stop()
                busy.append(idle.pop() if idle else _Worker(work))
                busy[-1].give(job, seconds_each)
            if not busy:
                return
            wait([worker.pipe for worker in busy], timeout=0.25)
            for worker, result in [(worker, worker.poll()) for worker in busy]:
                if result is None:
                    continue
                busy.remove(worker)
                if isinstance(result, Lost):
                    worker.stop()
                else:
                    idle.append(worker)
                yield worker.job, result
        for worker in busy:
            yield worker.job, Lost("was cut off by the end of the run", worker.stage)
    finally:
        for worker in busy + idle:
            worker.process.kill()
        for worker in busy + idle:
            worker.stop()
