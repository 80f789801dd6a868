"""Sets how calls run. `options` overrides `configure`, which overrides the environment."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from numbers import Integral
from typing import Any

from faltung import _arguments, _native

MAX_THREADS = 1024


class _Scopes(threading.local):
    """This thread's open `options` blocks. Generators and coroutines close them in any order."""

    def __init__(self) -> None:
        self.open: dict[object, dict[str, Any]] = {}

    def apply(self) -> None:
        merged = {name: value for scope in self.open.values() for name, value in scope.items()}
        _native.set_thread_options(merged)


_scopes = _Scopes()


class _Block(ContextDecorator):
    """The context that `options` returns. It may be entered again, also by several threads."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given
        # Each entry of the block has a key, which maps to the open scopes of the thread that
        # entered.
        self._entries: dict[object, dict[object, Any]] = {}

    def __enter__(self) -> None:
        key = object()
        self._entries[key], _scopes.open[key] = _scopes.open, self._given
        try:
            _scopes.apply()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        # A generator may be resumed by another thread than the one that entered.
        keys = list(self._entries)[::-1]
        key = next((key for key in keys if key in _scopes.open), keys[0])
        del self._entries.pop(key)[key]
        _scopes.apply()

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._given.items())
        return f"<options({given}), for a `with` block; `configure` sets them for the process>"


def configure(
    *,
    threads: int | None = None,
    accuracy: str | None = None,
    workspace_limit: int | str | None = None,
    algorithm: str | None = None,
    isa: str | None = None,
    tune: bool | None = None,
    tune_seconds: float | None = None,
) -> None:
    """Sets options for the whole process. None leaves one as it is.

    Args:
        threads: The most threads that a call uses. An untuned result does not depend on it.
        accuracy: "strict", "standard" or "fast".
        workspace_limit: The scratch of one call, in bytes or as in "64MiB".
        algorithm: The name of a candidate in an explanation, or "auto".
        isa: One of `info().available_isas`, or "auto".
        tune: Whether a call times its candidates if no stored result matches.
        tune_seconds: The time limit of that tuning, for each problem.
    """
    _native.configure(
        _checked(threads, accuracy, workspace_limit, algorithm, isa, tune, tune_seconds)
    )


def options(
    *,
    threads: int | None = None,
    accuracy: str | None = None,
    workspace_limit: int | str | None = None,
    algorithm: str | None = None,
    isa: str | None = None,
    tune: bool | None = None,
    tune_seconds: float | None = None,
) -> _Block:
    """Sets the options of `configure` for this thread's calls within a `with` block.

    Blocks nest, and None leaves an option as it is. It also serves as a decorator.
    """
    return _Block(_checked(threads, accuracy, workspace_limit, algorithm, isa, tune, tune_seconds))


def set_num_threads(n: int) -> None:
    """Does the same as `configure(threads=n)`."""
    configure(threads=_thread_count("the number of threads", n))


def get_num_threads() -> int:
    """Returns the largest number of threads that this thread's next call may use."""
    return _native.get_num_threads()


def process_threads() -> int:
    """Returns the largest number of threads that a call may use outside of any `options` block."""
    _native.set_thread_options({})
    try:
        return _native.get_num_threads()
    finally:
        _scopes.apply()


def snapshot() -> dict[str, Any]:
    """Returns this thread's options, for `call_under`.

    Only an `options` block fixes the threads.
    """
    present = _native.current_options()
    for scope in _scopes.open.values():
        if "threads" in scope:
            present["threads"] = scope["threads"]
    return present


def call_under(saved: dict[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function with the options of a snapshot in place of this thread's."""
    if saved == snapshot():
        return function(*arguments)
    before, _scopes.open = _scopes.open, {None: saved}
    try:
        _scopes.apply()
        return function(*arguments)
    finally:
        _scopes.open = before
        _scopes.apply()


def forces_algorithm() -> bool:
    return _native.current_options().get("algorithm") not in (None, "", "auto")


def _checked(
    threads: Any,
    accuracy: Any,
    workspace_limit: Any,
    algorithm: Any,
    isa: Any,
    tune: Any,
    tune_seconds: Any,
) -> dict[str, Any]:
    """Returns the options that are not None, in the types that the native module takes."""
    given = {
        "threads": (threads, _thread_count),
        "accuracy": (accuracy, _arguments.string),
        "workspace_limit": (workspace_limit, _size),
        "algorithm": (algorithm, _arguments.string),
        "isa": (isa, _arguments.string),
        "tune": (tune, _arguments.flag),
        "tune_seconds": (tune_seconds, _arguments.real),
    }
    return {name: read(name, value) for name, (value, read) in given.items() if value is not None}


def _thread_count(name: str, value: Any) -> int:
    if not 1 <= (count := _arguments.integer(name, value)) <= MAX_THREADS:
        raise ValueError(f"{name} is {count}; it must be from 1 to {MAX_THREADS}")
    return count


def _size(name: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # A size may be written as 1e9.
        value = int(value)
    if not isinstance(value, str | Integral):
        raise _arguments.mismatch(name, value, "a number of bytes, or text such as '64MiB'")
    return str(value)
