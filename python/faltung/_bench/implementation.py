"""One way of computing one problem, ready to be called again and again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from faltung._bench.problem import Array

Scope = Callable[[], contextlib.AbstractContextManager[object]]


@dataclass(frozen=True)
class Implementation:
    call: Callable[[], Any]  # All that is timed.
    to_numpy: Callable[[Any], Array] = np.asarray  # From the call's result, with the usual axes.
    scope: Scope = contextlib.nullcontext  # Entered around calls, outside the clock.
    algorithm: str | None = None


# A library's ways of running a problem, by name. Each is built apart, so that it can fail alone.
Variants = dict[str, Callable[[], Implementation]]


class Unsupported(Exception):
    """The library has no way to compute the problem. That is no failure."""
