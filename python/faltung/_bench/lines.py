"""Splits and writes the text of problem lines, and of the FALTUNG_VERBOSE log that holds them.

This module knows no word's meaning or default. Those come from the native parser, through
`problem.parse`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

_KINDS = ("conv", "conv_transpose", "conv_grad_weight", "matmul")
_LOG_PREFIX = "faltung:"
_LOGGED_OPTIONS = ("accuracy", "workspace_limit")


@dataclass(frozen=True)
class Line:
    """The words of a problem line, in their order. `str` gives the line back."""

    kind: str  # The line's first word, such as "conv".
    flags: tuple[str, ...]  # The other words that have no value, such as "f32".
    values: dict[str, str]

    @classmethod
    def of(cls, text: str) -> Line:
        """Takes a bare line or one of the log, and checks nothing."""
        kind, *words = without_log(text).split() or [""]
        return cls(kind, tuple(word for word in words if "=" not in word), _values(words))

    def with_values(self, **values: object) -> Line:
        """Replaces these words' values, and appends the words that the line lacks."""
        changes = {key: _written(value) for key, value in values.items()}
        return Line(self.kind, self.flags, self.values | changes)

    def __str__(self) -> str:
        return " ".join([self.kind, *self.flags, *map("=".join, self.values.items())])


def _values(words: list[str]) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in words if "=" in word)


def _written(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _log_fields(text: str) -> list[str]:
    """Splits a line of the log at its bars, and drops what a launcher has put before it."""
    return [field.strip() for field in text.rpartition(f"{_LOG_PREFIX} ")[2].split("|")]


def without_log(text: str) -> str:
    """Returns the problem in a line of the log. A bare problem line comes back as it is."""
    return _log_fields(text)[0]


def is_line(argument: str) -> bool:
    """Whether a command's argument is meant as a problem line, and not as a name."""
    return "=" in argument or " " in argument


def holds_problem(text: str) -> bool:
    """Whether a line of a program's output names a problem."""
    line = Line.of(text)
    return line.kind in _KINDS and bool(line.values)


def device_of(text: str) -> str | None:
    """Returns the device that a line names, or None."""
    return Line.of(text).values.get("device")


def rejoined(arguments: list[str]) -> list[str]:
    """Makes one argument of a problem line that was typed without quotes."""
    is_split = len(arguments) > 1 and arguments[0] in (*_KINDS, _LOG_PREFIX)
    return [" ".join(arguments)] if is_split else arguments


def logged_options(text: str) -> dict[str, Any]:
    """Returns the keywords of `faltung.options` that a line of the log gives for its call."""
    fields = _log_fields(text)
    if len(fields) < 5:  # They are the problem, algorithm, instruction set, options and time.
        return {}
    words = _values(fields[3].split())
    options: dict[str, Any] = {key: words[key] for key in _LOGGED_OPTIONS if key in words}
    if device_of(text) != "cuda":
        options["isa"] = fields[2]
        if words.get("thread_limit", "").isdecimal():
            options["threads"] = int(words["thread_limit"])
    return options
