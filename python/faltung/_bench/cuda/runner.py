"""Does the jobs, in the process that holds the GPU."""

from __future__ import annotations

from dataclasses import replace

from faltung._bench.cuda import device, jobs, network, rows
from faltung._bench.cuda.harness import Harness
from faltung._bench.cuda.results import Outcome
from faltung._bench.implementation import Unsupported
from faltung._bench.race import describe


class Runner:
    def __init__(self, rounds: int) -> None:
        self.machine = device.start()
        self._harness = Harness(rounds)
        self._network = network.Fcn32s(self._harness, self.machine.accuracy)

    def do(self, job: jobs.Job) -> tuple[list[Outcome], bool]:
        """Returns the outcomes, and whether this process can still use the GPU."""
        try:
            outcomes = self._measure(job)
        except Unsupported as reason:
            outcomes = [replace(empty, skipped=str(reason)) for empty in job.empty_outcomes()]
        except Exception as error:  # The error goes into the table, and the other jobs still run.
            outcomes = [replace(empty, fault=describe(error)) for empty in job.empty_outcomes()]
        return outcomes, device.is_usable()

    def _measure(self, job: jobs.Job) -> list[Outcome]:
        match job:
            case jobs.Race():
                return rows.race(job, self._harness, self.machine)
            case jobs.Spellings():
                return rows.spellings(job, self._harness, self.machine)
            case jobs.Network():
                return self._network.race(job)
            case jobs.NewSizes():
                return self._network.new_sizes(job)
