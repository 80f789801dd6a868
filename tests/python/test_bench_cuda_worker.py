"""The process that holds the GPU for `faltung bench`. It is played by one that starts quickly."""

import contextlib
import os
import signal
import time
from dataclasses import replace

import pytest

import faltung
from faltung._bench.cuda import jobs, worker
from faltung._bench.cuda.results import Machine
from faltung._bench.workloads import Row


class Actor:
    """It does what a job's name says, and answers with the number of its process."""

    def __init__(self):
        self.machine = Machine("", "", "", "", faltung.info().accuracy, 0, 0)

    def do(self, job):
        if job.name == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if job.name == "hang":
            time.sleep(60)
        return [replace(job.empty_outcomes()[0], measured=str(os.getpid()))], job.name != "ruin"


def without_a_driver():
    raise faltung.DeviceError("there is\nno driver")


def do(gpu, name, dtype="f32"):
    (outcome,) = gpu.do(jobs.Race(Row("", name, f"matmul {dtype} m=1 k=1 n=1")))
    return outcome


def test_a_failure_costs_only_its_own_row():
    with faltung.options(accuracy="fast"), contextlib.closing(worker.Worker(Actor)) as gpu:
        assert gpu.open().accuracy == "fast"
        assert do(gpu, "double", "f64").skipped == jobs.NO_FLOAT64
        first = do(gpu, "work").measured
        assert do(gpu, "ruin").measured == first
        assert do(gpu, "work").measured not in ("", first)
        assert do(gpu, "crash").fault == "the process ended with status -9"
        last = do(gpu, "work").measured
        gpu._timeout = 0.1
        assert do(gpu, "hang").fault.startswith("no answer")
        with pytest.raises(ProcessLookupError):
            os.kill(int(last), 0)


def test_it_keeps_to_the_time(monkeypatch):
    monkeypatch.setattr(worker, "_GRACE_SECONDS", 0.1)
    with contextlib.closing(worker.Worker(Actor)) as gpu:
        gpu.open()
        gpu._deadline = time.monotonic() + 0.5
        late, unreached = do(gpu, "hang"), do(gpu, "work")
    assert (late.fault, late.skipped) == (None, "not finished in time")
    assert unreached.skipped == worker.NOT_REACHED


def test_what_is_missing_comes_back_in_one_line():
    with pytest.raises(faltung.DeviceError, match=r"^there is no driver$"):
        worker.Worker(without_a_driver).open()
