"""What a run measured, as plain data that `dataclasses.asdict` turns into JSON."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from faltung._bench.metrics import Figures, Metric

FALTUNG = "faltung"


@dataclass(frozen=True)
class Entry:
    """One implementation's result on one row: a time, or the reason that there is none."""

    library: str
    variant: str
    seconds: float | None = None  # The median time of its best round.
    rounds: tuple[float, ...] = ()  # The median time of each round that it ran in.
    algorithm: str | None = None
    fault: str | None = None  # The error that it raised, or what was wrong with its result.
    unsupported: str | None = None

    @property
    def name(self) -> str:
        return f"{self.library} {self.variant}".strip()


@dataclass(frozen=True)
class RowResult:
    suite: str
    name: str
    line: str
    flops: int
    peak_gflops: float
    counted: tuple[str, ...]  # The best of these variants is Faltung's figure.
    entries: tuple[Entry, ...]

    def fastest(self, admit: Callable[[Entry], bool]) -> Entry | None:
        timed = [entry for entry in self.entries if entry.seconds and admit(entry)]
        return min(timed, key=lambda entry: entry.seconds or 0, default=None)

    def entry(self, library: str, variant: str) -> Entry | None:
        return self.fastest(lambda entry: (entry.library, entry.variant) == (library, variant))

    @property
    def failed(self) -> bool:
        return any(entry.fault for entry in self.entries if entry.library == FALTUNG)

    @property
    def ours(self) -> Entry | None:
        """Faltung's fastest counted entry, or None if any of its variants failed."""
        if self.failed:
            return None
        return self.fastest(lambda e: e.library == FALTUNG and e.variant in self.counted)

    @property
    def fastest_peer(self) -> Entry | None:
        return self.fastest(lambda entry: entry.library != FALTUNG)

    @property
    def ratio(self) -> float | None:
        return speedup(self.ours, self.fastest_peer)

    @property
    def function_ratio(self) -> float | None:
        """The plain function's lead over PyTorch's, on the same arrays."""
        return speedup(self.entry(FALTUNG, "function"), self.entry("pytorch", ""))

    @property
    def gflops(self) -> float | None:
        ours = self.ours
        return self.flops / ours.seconds / 1e9 if ours and ours.seconds else None

    @property
    def share_of_peak(self) -> float | None:
        return self.gflops / self.peak_gflops if self.gflops else None


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"


def speedup(ours: Entry | None, theirs: Entry | None) -> float | None:
    return (
        theirs.seconds / ours.seconds
        if ours and ours.seconds and theirs and theirs.seconds
        else None
    )


@dataclass(frozen=True)
class Measurement:
    """A line of results beside the rows: a summary, a network, or Faltung against itself."""

    name: str
    measured: str  # The figures as text, for people.
    figures: Figures = field(default_factory=dict)
    wrong: bool = False  # Whether the measurement found a wrong result.


def error_measurement(name: str, metric: Metric, error: float, tolerance: float) -> Measurement:
    """Reports a relative error. One that is above the tolerance, or NaN, is a wrong result."""
    measured = f"{error:.1e}, of {tolerance:.0e} allowed"
    return Measurement(name, measured, {metric: error}, wrong=not error <= tolerance)


@dataclass(frozen=True)
class SweepResult:
    """The times of one random problem of a sweep."""

    line: str
    algorithm: str
    fault: str | None
    larger: str  # The line of a strictly larger problem.
    seconds: float
    pytorch_seconds: float
    larger_seconds: float

    @property
    def ratio(self) -> float:
        return self.pytorch_seconds / self.seconds


@dataclass(frozen=True)
class Machine:
    version: str
    cpu: str
    isa: str
    threads: int
    accuracy: str
    peers: dict[str, str]  # The version of each peer.
    missing: dict[str, str]  # The reason that each other peer could not be imported.
    blas: str | None  # NumPy's BLAS, with the kernel that it chose.


@dataclass
class Run:
    machine: Machine
    rows: list[RowResult] = field(default_factory=list)
    checks: list[Measurement] = field(default_factory=list)
    sweep: list[SweepResult] = field(default_factory=list)
