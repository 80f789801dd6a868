"""Summarises a run's rows: the mean and the worst lead over the peers in each group of them."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from faltung._bench.lines import Line
from faltung._bench.metrics import Figures, Metric
from faltung._bench.results import FALTUNG, Measurement, RowResult, Run, speedup
from faltung._bench.workloads import BACKWARD, Row, all_rows, backward_rows

_MAX_LEAD = 5.0  # No row counts for more in a mean, so that one big win cannot carry it.


@dataclass(frozen=True)
class Group:
    title: str
    members: tuple[str, ...]  # The names of the suites or rows that the group covers.
    has_peer: Callable[[str], bool] = lambda library: True
    has_line: Callable[[Line], bool] = lambda line: True

    def covers(self, row: Row | RowResult) -> bool:
        is_member = row.suite in self.members or row.name in self.members
        return is_member and self.has_line(Line.of(row.line))

    def lead_on(self, row: RowResult) -> float | None:
        peer = row.fastest(lambda entry: entry.library != FALTUNG and self.has_peer(entry.library))
        return speedup(row.ours, peer)


GROUPS = (
    Group("headline", ("headline",)),
    Group("stem", ("stem",)),
    Group("dense", ("dense",)),
    Group("transform, ncnn apart", ("transform",), has_peer=lambda library: library != "ncnn"),
    Group(
        "3x3, against ncnn",
        ("transform",),
        has_peer=lambda library: library == "ncnn",
        has_line=lambda line: line.values["kernel"] == "3x3",
    ),
    Group("grouped and transposed", ("grouped", "transposed")),
    Group("cliffs", ("cliffs",)),
    Group("square", ("square",)),
    Group("skinny and batched", ("skinny", "batched")),
    Group("giant", ("giant",)),
    Group("input gradient", (BACKWARD,), has_line=lambda line: line.kind == "conv_transpose"),
    Group("weight gradient", (BACKWARD,), has_line=lambda line: line.kind == "conv_grad_weight"),
)
# This group is reported only under the accuracy "fast".
FAST_GROUP = Group("5000x40000, fast", ("5000x40000",))

# The suites over which the plain function's worst lead over PyTorch's is reported.
_FUNCTION_SUITES = ("headline", "dense", "square", "skinny", "batched", "giant")


def summarise(run: Run) -> Iterator[Measurement]:
    for group in (*GROUPS, FAST_GROUP) if run.machine.accuracy == "fast" else GROUPS:
        yield from _of_group(run.rows, group)

    plain = [row for row in run.rows if row.suite in _FUNCTION_SUITES]
    if leads := {row.name: row.function_ratio for row in plain if row.function_ratio}:
        name, worst = min(leads.items(), key=lambda item: item[1])
        measured = f"worst {worst:.2f}x ({name})"
        yield Measurement(
            "function against PyTorch's", measured, {Metric.WORST_FUNCTION_LEAD: worst}
        )
    for row in run.rows:
        if row.suite == "giant" and (share := row.share_of_peak):
            yield Measurement(
                f"{row.name}, share of peak", f"{share:.0%}", {Metric.SHARE_OF_PEAK: share}
            )
        if row.name == "tiny-call" and row.ours and (seconds := row.ours.seconds):
            figures = {Metric.TINY_CALL_SECONDS: seconds, Metric.TINY_CALL_LEAD: row.ratio}
            yield Measurement(row.name, f"{seconds * 1e6:.2f} µs", figures)


def _of_group(rows: list[RowResult], group: Group) -> Iterator[Measurement]:
    leads = [lead for lead in map(group.lead_on, filter(group.covers, rows)) if lead]
    return of_leads(group.title, leads, sum(map(group.covers, all_rows() + backward_rows())))


def of_leads(title: str, leads: list[float], size: int) -> Iterator[Measurement]:
    """Yields the summary of `size` rows. Its figures are None unless all of them were raced."""
    if not leads:
        return
    mean, worst = statistics.geometric_mean(min(lead, _MAX_LEAD) for lead in leads), min(leads)
    measured = f"mean {mean:.2f}x, worst {worst:.2f}x"
    figures: Figures = {Metric.MEAN_LEAD: mean, Metric.WORST_LEAD: worst}
    if len(leads) != size:
        measured, figures = f"{measured}, on {len(leads)} of {size} rows", dict.fromkeys(figures)
    yield Measurement(title, measured, figures)
