"""What a run on a GPU measured, as plain data that `dataclasses.asdict` turns into JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from faltung._bench.metrics import Figures
from faltung._bench.results import FALTUNG, Entry

# PyTorch counts as two libraries, by its flag cudnn.benchmark.
UNTUNED = "pytorch, benchmark off"
TUNED = "pytorch, benchmark on"


@dataclass(frozen=True)
class Machine:
    version: str
    gpu: str
    libraries: str  # The CUDA libraries that Faltung has loaded, with their versions.
    pytorch: str
    accuracy: str
    cache_bytes: int
    bandwidth_gbps: float  # The rate at which a large copy reads and writes.


@dataclass(frozen=True)
class Outcome:
    """The result of a job, or of a part of one, which is one line of the table."""

    name: str
    line: str = ""
    entries: tuple[Entry, ...] = ()
    measured: str = ""
    figures: Figures = field(default_factory=dict)
    fault: str | None = None  # Faltung raised an error, crashed, or gave a wrong result.
    skipped: str | None = None  # The reason that the job was not run.


def fastest(entries: Sequence[Entry], library: str) -> Entry | None:
    timed = (entry for entry in entries if entry.library == library and entry.seconds)
    return min(timed, key=lambda entry: entry.seconds or 0, default=None)


def own_fault(entries: Sequence[Entry]) -> str | None:
    faulty = (entry for entry in entries if entry.library == FALTUNG and entry.fault)
    return next((f"{entry.fault} ({entry.variant})" for entry in faulty), None)
