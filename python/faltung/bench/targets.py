"""What Faltung aims for against the peers, at two threads, and how a run compares."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from faltung.bench.results import Check, RowResult
from faltung.bench.workloads import all_rows

_CAP = 5.0  # No row counts for more in a mean, so that one big win cannot carry it.
_TINY_CALL_SECONDS = 3e-6
_GIANT_SHARE_OF_PEAK = 0.9


@dataclass(frozen=True)
class _Target:
    suites: tuple[str, ...]
    mean: float
    worst: float


_TARGETS = (
    _Target(("headline",), 1.5, 1.0),
    _Target(("dense",), 1.15, 0.9),
    _Target(("square",), 1.05, 0.95),
    _Target(("skinny", "batched"), 1.5, 1.0),
    _Target(("giant",), 1.0, 0.97),
)


def compare(rows: list[RowResult]) -> Iterator[Check]:
    """A target is judged only if all of its rows were raced."""
    aimed = {suite for target in _TARGETS for suite in target.suites}
    for target in _TARGETS:
        yield from _judge([row for row in rows if row.suite in target.suites], target)
    for suite in dict.fromkeys(row.suite for row in rows if row.suite not in aimed):
        if ratios := [row.ratio for row in rows if row.suite == suite and row.ratio]:
            yield Check(suite, _summary(ratios), "", None)

    if plain := {r.name: r.function_ratio for r in rows if r.suite in aimed and r.function_ratio}:
        name, worst = min(plain.items(), key=lambda item: item[1])
        yield Check("function against PyTorch's", f"worst {worst:.2f}x ({name})", "1x", worst >= 1)
    for row in rows:
        if row.suite == "giant" and (share := row.share_of_peak):
            met = share >= _GIANT_SHARE_OF_PEAK
            yield Check(
                f"{row.name}, share of peak", f"{share:.0%}", f"{_GIANT_SHARE_OF_PEAK:.0%}", met
            )
        if row.name == "tiny-call" and row.ours and (seconds := row.ours.seconds):
            met = seconds < _TINY_CALL_SECONDS or (row.ratio or 0) >= 2
            yield Check(row.name, f"{seconds * 1e6:.2f} µs", "3 µs, or half of the peer's", met)


def _mean(ratios: list[float]) -> float:
    return statistics.geometric_mean(min(ratio, _CAP) for ratio in ratios)


def _summary(ratios: list[float]) -> str:
    return f"mean {_mean(ratios):.2f}x, worst {min(ratios):.2f}x"


def _judge(rows: list[RowResult], target: _Target) -> Iterator[Check]:
    if not (ratios := [row.ratio for row in rows if row.ratio]):
        return
    whole = len(ratios) == sum(row.suite in target.suites for row in all_rows())
    met = _mean(ratios) >= target.mean and min(ratios) >= target.worst
    wanted = f"mean {target.mean:g}x, worst {target.worst:g}x"
    yield Check(" and ".join(target.suites), _summary(ratios), wanted, met if whole else None)
