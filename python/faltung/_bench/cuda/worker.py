"""Keeps the GPU's work in a process of its own, which is replaced when it fails.

One bad address ruins the GPU for the rest of a process, and a kernel that hangs cannot be
interrupted. Neither should cost the other rows, or the table.
"""

from __future__ import annotations

import math
import multiprocessing
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

import faltung
from faltung import _options
from faltung._bench.cuda import jobs
from faltung._bench.cuda.results import Machine, Outcome

if TYPE_CHECKING:
    from faltung._bench.cuda.runner import Runner

NOT_REACHED = "not reached"

_GRACE_SECONDS = 10.0  # The job that is under way when the time is up gets this much longer.
# A job may take this long, or a third of the whole time if that is more.
_MIN_TIMEOUT_SECONDS = 45.0
_START_SECONDS = 180.0  # From a cold disk, PyTorch and cuDNN take long to load.


def open_runner(rounds: int) -> Runner:
    try:
        from faltung._bench.cuda.runner import Runner
    except ModuleNotFoundError as error:
        message = f"--device cuda needs PyTorch ({error}); install the extra faltung[bench]"
        raise faltung.DeviceError(message) from error
    return Runner(rounds)


class _NoAnswer(Exception):
    """The process gave no answer."""


class Worker:
    """Runs jobs in a child process, under this thread's options, for about `seconds` from now."""

    def __init__(self, start: Callable[[], Runner], seconds: float = math.inf) -> None:
        self._start = start
        self._deadline = time.monotonic() + seconds
        self._timeout = max(_MIN_TIMEOUT_SECONDS, seconds / 3)
        self._child: tuple[BaseProcess, Connection] | None = None

    def open(self) -> Machine:
        """Starts the child process and opens the GPU. A DeviceError says what is missing."""
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        ours, theirs = context.Pipe()
        arguments = (_options.snapshot(), _serve, self._start, theirs)
        process = context.Process(target=_options.call_under, args=arguments, daemon=True)
        process.start()
        theirs.close()
        self._child = (process, ours)
        try:
            answer = self._receive(_START_SECONDS)
        except _NoAnswer as reason:
            answer = f"the GPU could not be opened: {reason}"
        if not isinstance(answer, Machine):
            self.close()
            raise faltung.DeviceError(answer)
        return answer

    def close(self) -> None:
        if self._child:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()

    def do(self, job: jobs.Job) -> list[Outcome]:
        def unmeasured(**why: Any) -> list[Outcome]:
            return [replace(empty, **why) for empty in job.empty_outcomes()]

        if reason := jobs.refusal(job):
            return unmeasured(skipped=reason)
        if time.monotonic() >= self._deadline:
            return unmeasured(skipped=NOT_REACHED)
        try:
            if not self._child:
                self.open()
            left = self._deadline + _GRACE_SECONDS - time.monotonic()
            self._send(job)
            answer: tuple[list[Outcome], bool] = self._receive(min(left, self._timeout))
        except (_NoAnswer, faltung.DeviceError) as error:
            self.close()
            if time.monotonic() >= self._deadline + _GRACE_SECONDS:
                return unmeasured(skipped="not finished in time")
            return unmeasured(fault=str(error))
        outcomes, is_usable = answer
        if not is_usable:
            self.close()
        return outcomes

    def _send(self, job: jobs.Job) -> None:
        assert self._child
        try:
            self._child[1].send(job)
        except OSError as error:
            raise _NoAnswer(f"the process has ended: {error}") from error

    def _receive(self, seconds: float) -> Any:
        assert self._child
        process, pipe = self._child
        if not pipe.poll(None if math.isinf(seconds) else max(seconds, 0)):
            raise _NoAnswer(f"no answer in {seconds:.0f} s")
        try:
            return pipe.recv()
        except (EOFError, OSError) as error:
            process.join(_GRACE_SECONDS)
            raise _NoAnswer(f"the process ended with status {process.exitcode}") from error


def _serve(start: Callable[[], Runner], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    try:
        runner = start()
    except Exception as error:  # The user gets any error in one line.
        pipe.send(" ".join(str(error).split()))
        return
    pipe.send(runner.machine)
    while True:
        try:
            job = pipe.recv()
        except EOFError:
            return
        pipe.send(runner.do(job))
