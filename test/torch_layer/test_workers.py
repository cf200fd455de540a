"""The processes that run generated programs."""

import os
import time

import workers


def misbehave(job, announce):
    announce(job)
    if job == "abort":
        os._exit(3)
    time.sleep(1000 * (job == "hang"))
    return 1 / len(job.removeprefix("raise"))


def test_a_job_that_crashes_or_hangs_stops_no_other():
    results = dict(workers.run_jobs(misbehave, ["abort", "hang", "raise", "ok"], 2, seconds_each=2, seconds=300))
    assert results["abort"] == workers.Lost("crashed", "abort", "exit status 3")
    assert results["hang"] == workers.Lost("ran out of time", "hang")
    assert "ZeroDivisionError" in results["raise"].details and results["ok"] == 0.5
