"""Choosing an algorithm by timing, ahead of the calls."""

from __future__ import annotations

from dataclasses import dataclass

from faltung import _native


@dataclass(frozen=True)
class Tuning:
    """The outcome of `tune`."""

    problem: str  # In canonical form.
    algorithm: str  # What calls use from now on.
    untuned: str  # What the cost model chooses.
    seconds: dict[str, float]  # Of a call, by algorithm. Empty if nothing was timed.
    known: bool  # Whether a stored result matched.
    saved: bool  # Whether a new result reached the file.


def tune(line: str, /, *, again: bool = False) -> Tuning:
    """Times a problem's candidates under the present options, and stores the result.

    `line` is a problem line, such as an explanation's `problem`. If a stored result matches,
    nothing is timed unless `again` is true. The option `tune_seconds` limits the time.
    """
    if not isinstance(line, str):
        raise TypeError(f"line is {line!r:.60}; it must be a problem line, as explain(...).problem")
    return Tuning(**_native.tune_line(line, bool(again)))
