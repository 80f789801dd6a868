"""What is measured on a GPU, against which target, and in which order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from faltung._bench import lines, workloads
from faltung._bench.cuda.results import Outcome
from faltung._bench.problem import parse
from faltung._bench.workloads import CHECKS, CUSTOM, Row

NETWORK = "fcn32s"
NO_FLOAT64 = "no float64 on a GPU"

# Over PyTorch with cudnn.benchmark on.
THIN_LEAD = 2.0
OWN_KERNEL_LEAD = 1.5
PARITY = 0.97
NETWORK_LEAD = 1.1

BANDWIDTH_SHARE = 0.7  # For a thin row whose data exceeds the cache.
SPELLINGS_APART = 0.1
TIGHT_WORKSPACE = "256MiB"
TIGHT_LOSS = 0.15
STALL = 3.0  # A call at a new size that takes this many times as long as its repetition.

_POOLS = {"thin-1d": "2", "thin-row": "1x2", "thin-column": "2x1"}
_LARGE_BYTES = 512 << 20  # Ten times an H100's L2 cache.


@dataclass(frozen=True)
class Race:
    """One row against PyTorch."""

    row: Row
    lead: float | None = None
    streams: bool = False  # Whether it is also held to the bandwidth.

    @property
    def name(self) -> str:
        return self.row.name

    def blanks(self) -> list[Outcome]:
        """Its lines of the table, with nothing measured yet."""
        return [Outcome(self.name, f"{self.lead:g}x" if self.lead else "", self.row.line)]


@dataclass(frozen=True)
class Spellings:
    """A kernel of (5, 1) against its 1-D form."""

    name: str
    column: Row
    flat: Row

    def blanks(self) -> list[Outcome]:
        return [Outcome(self.name, f"within {SPELLINGS_APART:.0%}", self.column.line)]


@dataclass(frozen=True)
class Network:
    """FCN32s under `accelerate`, and again with a tight workspace."""

    name: str = NETWORK

    def blanks(self) -> list[Outcome]:
        return [
            Outcome(self.name, f"{NETWORK_LEAD:g}x"),
            Outcome(f"{self.name}, {TIGHT_WORKSPACE}", f"within {TIGHT_LOSS:.0%}"),
        ]


@dataclass(frozen=True)
class NewSizes:
    """FCN32s with a new size at each call."""

    name: str = f"{NETWORK}-sizes"

    def blanks(self) -> list[Outcome]:
        return [
            Outcome(f"{self.name}, median", ""),
            Outcome(f"{self.name}, worst", f"under {STALL:g}x"),
        ]


Job = Race | Spellings | Network | NewSizes


def moved_bytes(line: str) -> int:
    """Each operand read once, and the result written once."""
    fields = parse(line)
    elements = sum(math.prod(shape) for shape, _ in fields["operands"].values())
    return int(elements * {"float64": 8, "float32": 4}.get(fields["dtype"], 2))


def refusal(job: Job) -> str | None:
    is_double = isinstance(job, Race) and parse(job.row.line)["dtype"] == "float64"
    return NO_FLOAT64 if is_double else None


def select(words: list[str]) -> list[Job]:
    """Each word is a job's name, a suite, a row or a problem line. None at all means every job."""
    known = _all_jobs()
    if not words:
        return known
    names = {job.name for job in known} - {row.name for row in workloads.all_rows()} - {NETWORK}
    others = [word for word in words if word not in names]
    selection = workloads.select(others) if others else workloads.Selection([], checks=False)
    if selection.planner or selection.training or set(selection.networks) - {NETWORK}:
        raise ValueError(
            f"on a GPU there are rows, problem lines, {CHECKS} and {NETWORK} (--list shows all)"
        )
    rows = {row.name for row in selection.rows}

    def is_wanted(job: Job) -> bool:
        if isinstance(job, Race):
            return job.name.removesuffix("-large") in rows
        return selection.checks if isinstance(job, Spellings) else bool(selection.networks)

    extra = [row for row in selection.rows if row.suite == CUSTOM or row.gradient]
    return [job for job in known if job.name in words or is_wanted(job)] + [
        Race(_on_gpu(row)) for row in extra
    ]


def _all_jobs() -> list[Job]:
    """The boldest targets first, and last the rows on which cuDNN's search may take long."""
    races = {row.name: _race(_on_gpu(row)) for row in workloads.all_rows()}
    thin = [race for race in races.values() if race.streams]
    large = {race.name: replace(race, row=_enlarged(race.row)) for race in thin}
    spellings = [
        Spellings(f"spellings{suffix}", rows["thin-column"].row, rows["thin-1d"].row)
        for suffix, rows in (("", races), ("-large", large))
    ]
    giant = races.pop("5000x40000")
    own = [race for race in races.values() if race.lead == OWN_KERNEL_LEAD]
    rest = [race for race in races.values() if race.lead == PARITY]
    rest.sort(key=lambda race: race.row.suite == "cliffs")
    return [*thin, *large.values(), *spellings, *own, giant, Network(), NewSizes(), *rest]


def _race(row: Row) -> Race:
    if row.name == "wide-1d":
        return Race(row.with_values(bias="scalar"), THIN_LEAD, streams=True)
    if row.name in _POOLS:
        return Race(
            row.with_values(activation="relu", pool=_POOLS[row.name]), THIN_LEAD, streams=True
        )
    if row.name == "5000x40000":
        return Race(row, PARITY)
    if row.is_product:
        return Race(row.with_values(bias="vector", activation="relu"), PARITY)
    if row.name == "fcn-upscore" or _is_depthwise(parse(row.line)):
        return Race(row, OWN_KERNEL_LEAD)
    return Race(row.with_values(activation="relu"), PARITY)


def _is_depthwise(fields: dict[str, Any]) -> bool:
    return bool(1 < fields["groups"] == fields["operands"]["input"][0][1])


def _on_gpu(row: Row) -> Row:
    if lines.device_of(row.line) or parse(row.line)["dtype"] == "float64":
        return row
    line = lines.Line.of(row.line)
    return replace(row, line=str(replace(line, values={"device": "cuda"} | line.values)))


def _enlarged(row: Row) -> Row:
    """With a batch that no cache holds."""
    factor = math.ceil(_LARGE_BYTES / moved_bytes(row.line))
    batch = parse(row.line)["operands"]["input"][0][0]
    return replace(row.with_values(batch=factor * batch), name=f"{row.name}-large")
