"""Makes the public names belong to their public module."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def publish(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Sets each object's `__module__` to the public module.

    A pickle stores that name, so it must not be one that may move.
    """
    for name in names:
        if callable(namespace[name]):
            namespace[name].__module__ = namespace["__name__"]
