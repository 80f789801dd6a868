"""Lists the jobs that the benchmark runs on a GPU, in their order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from faltung._bench import lines, workloads
from faltung._bench.cuda.results import Outcome
from faltung._bench.metrics import Metric
from faltung._bench.problem import parse
from faltung._bench.workloads import CHECKS, CUSTOM, Row

NETWORK = "fcn32s"
NO_FLOAT64 = "no float64 on a GPU"

TIGHT_WORKSPACE = "256MiB"

_POOLS = {"thin-1d": "2", "thin-row": "1x2", "thin-column": "2x1"}
_LARGE_BYTES = 512 << 20  # A large row moves ten times an H100's L2 cache.


@dataclass(frozen=True)
class Race:
    """A job that races one row against PyTorch."""

    row: Row
    lead: Metric | None = None  # The metric of its lead also tells the kind of kernel that runs.

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def is_memory_bound(self) -> bool:
        return self.lead is Metric.GPU_THIN_LEAD

    def empty_outcomes(self) -> list[Outcome]:
        """Returns the job's lines of the table, with nothing measured yet."""
        return [Outcome(self.name, self.row.line, figures={self.lead: None} if self.lead else {})]


@dataclass(frozen=True)
class Spellings:
    """A job that times a kernel of (5, 1) against the same convolution in 1-D."""

    name: str
    column: Row
    flat: Row

    def empty_outcomes(self) -> list[Outcome]:
        return [Outcome(self.name, self.column.line, figures={Metric.SPELLING_SPREAD: None})]


@dataclass(frozen=True)
class Network:
    """A job that races FCN32s under `accelerate`, and again with a tight workspace."""

    name: str = NETWORK

    def empty_outcomes(self) -> list[Outcome]:
        return [
            Outcome(self.name, figures={Metric.GPU_NETWORK_LEAD: None}),
            Outcome(
                f"{self.name}, {TIGHT_WORKSPACE}",
                figures={Metric.GPU_TIGHT_WORKSPACE_OVERHEAD: None},
            ),
        ]


@dataclass(frozen=True)
class NewSizes:
    """A job that races FCN32s with a new size at each call."""

    name: str = f"{NETWORK}-sizes"

    def empty_outcomes(self) -> list[Outcome]:
        return [
            Outcome(f"{self.name}, median"),
            Outcome(f"{self.name}, worst", figures={Metric.GPU_FIRST_CALL_RELATIVE_TIME: None}),
        ]


Job = Race | Spellings | Network | NewSizes


def moved_bytes(line: str) -> int:
    """Returns the bytes that move if each operand is read once and the result written once."""
    fields = parse(line)
    elements = sum(math.prod(shape) for shape, _ in fields["operands"].values())
    return int(elements * {"float64": 8, "float32": 4}.get(fields["dtype"], 2))


def refusal(job: Job) -> str | None:
    is_double = isinstance(job, Race) and parse(job.row.line)["dtype"] == "float64"
    return NO_FLOAT64 if is_double else None


def select(words: list[str]) -> list[Job]:
    """Returns the jobs that the words name or, without words, all of them.

    Each word is a job's name, a suite, a row or a problem line.
    """
    known = _all_jobs()
    if not words:
        return known
    names = {job.name for job in known} - {row.name for row in workloads.all_rows()} - {NETWORK}
    others = [word for word in words if word not in names]
    selection = workloads.select(others) if others else workloads.Selection([], checks=False)
    on_cpu = selection.planner or selection.training or selection.streams or selection.filters
    if on_cpu or set(selection.networks) - {NETWORK}:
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
    """Faltung's own kernels come first, and the rows on which cuDNN may search long come last."""
    races = {row.name: _race(_on_gpu(row)) for row in workloads.all_rows()}
    thin = [race for race in races.values() if race.is_memory_bound]
    large = {race.name: replace(race, row=_enlarged(race.row)) for race in thin}
    spellings = [
        Spellings(f"spellings{suffix}", rows["thin-column"].row, rows["thin-1d"].row)
        for suffix, rows in (("", races), ("-large", large))
    ]
    giant = races.pop("5000x40000")
    own = [race for race in races.values() if race.lead is Metric.GPU_OWN_KERNEL_LEAD]
    rest = [race for race in races.values() if race.lead is Metric.GPU_VENDOR_KERNEL_LEAD]
    rest.sort(key=lambda race: race.row.suite == "cliffs")
    return [*thin, *large.values(), *spellings, *own, giant, Network(), NewSizes(), *rest]


def _race(row: Row) -> Race:
    if row.name == "wide-1d":
        return Race(row.with_values(bias="scalar"), Metric.GPU_THIN_LEAD)
    if row.name in _POOLS:
        return Race(row.with_values(activation="relu", pool=_POOLS[row.name]), Metric.GPU_THIN_LEAD)
    if row.name == "5000x40000":
        return Race(row, Metric.GPU_VENDOR_KERNEL_LEAD)
    if row.is_product:
        return Race(
            row.with_values(bias="vector", activation="relu"), Metric.GPU_VENDOR_KERNEL_LEAD
        )
    if row.name == "fcn-upscore" or _is_depthwise(parse(row.line)):
        return Race(row, Metric.GPU_OWN_KERNEL_LEAD)
    return Race(row.with_values(activation="relu"), Metric.GPU_VENDOR_KERNEL_LEAD)


def _is_depthwise(fields: dict[str, Any]) -> bool:
    return bool(1 < fields["groups"] == fields["operands"]["input"][0][1])


def _on_gpu(row: Row) -> Row:
    if lines.device_of(row.line) or parse(row.line)["dtype"] == "float64":
        return row
    line = lines.Line.of(row.line)
    return replace(row, line=str(replace(line, values={"device": "cuda"} | line.values)))


def _enlarged(row: Row) -> Row:
    """Returns the row with a batch that no cache holds."""
    factor = math.ceil(_LARGE_BYTES / moved_bytes(row.line))
    batch = parse(row.line)["operands"]["input"][0][0]
    return replace(row.with_values(batch=factor * batch), name=f"{row.name}-large")
