"""An implementation is one library's way of computing one problem, ready to be timed."""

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
    call: Callable[[], Any]  # Only this call is timed.
    # This turns the call's result into an array with the usual axes.
    to_numpy: Callable[[Any], Array] = np.asarray
    # This context is entered around the calls, and is not timed.
    scope: Scope = contextlib.nullcontext
    algorithm: str | None = None


# A library's ways of running a problem, by name. Each is built apart, so that it can fail alone.
Variants = dict[str, Callable[[], Implementation]]


class Unsupported(Exception):
    """The library has no way to compute the problem. That is no failure."""
