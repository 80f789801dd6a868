"""Chooses an algorithm by timing, ahead of the calls."""

from __future__ import annotations

from dataclasses import dataclass

from faltung import _arguments, _native


@dataclass(frozen=True)
class Tuning:
    """The outcome of `tune`.

    Attributes:
        problem: The canonical problem line.
        algorithm: The algorithm that calls use from now on.
        untuned: The algorithm that the cost model chooses.
        timings: The seconds of a call, by algorithm. It is empty if nothing was timed.
        known: Whether a stored result matched.
        saved: Whether a new result reached the file.
    """

    problem: str
    algorithm: str
    untuned: str
    timings: dict[str, float]
    known: bool
    saved: bool


def tune(line: str, /, *, again: bool = False) -> Tuning:
    """Times a problem's candidates under the present options, and stores the result.

    `line` is a problem line, such as an explanation's `problem`. If a stored result matches,
    nothing is timed unless `again` is true. The option `tune_seconds` limits the time.
    """
    if not isinstance(line, str):
        raise _arguments.mismatch("line", line, "a problem line, such as explain(...).problem")
    return Tuning(**_native.tune_line(line, _arguments.flag("again", again)))
