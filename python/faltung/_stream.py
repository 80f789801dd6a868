"""A model or a layer that takes its signal in chunks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from faltung import _arguments, _calls, _tensors
from faltung._native import Stream as NativeStream
from faltung._options import options


class Stream:
    """Takes a signal in chunks, and keeps its own history. It comes from `stream()`.

    Joined, the results of all chunks and of `flush()` equal one call on the whole signal. A stream
    shares its model's weights, keeps the options under which it was made, and can be copied and
    pickled. One thread may use it at a time.
    """

    __slots__ = ("__weakref__", "_axis", "_is_plain", "_names", "_native", "_source", "_tensor")
    _source: Any
    _axis: int
    _names: Sequence[str]
    _native: NativeStream
    _is_plain: bool
    _tensor: Any  # An empty tensor stands for the last chunk, if that was a tensor.

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("a Stream comes from the stream() of a Model or a Conv")

    @classmethod
    def _of(cls, source: Any, axis: int, names: Sequence[str], outputs: int) -> Stream:
        stream = cls.__new__(cls)
        stream._source, stream._axis, stream._names = source, _checked_axis(axis), names
        stream._native = source._native.stream(stream._axis)
        stream._is_plain = len(names) == outputs == 1
        stream._tensor = None
        return stream

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Takes the next chunk of each input, and returns the outputs that they complete.

        Chunks and results may have any length, 0 included. Otherwise they are as in a call of the
        model.
        """
        if self._is_plain and len(arrays) == 1 and not named:
            result = self._native.push_plain(arrays[0])
            if result is not None:
                self._tensor = None
                return _tensors.as_results([result], None) if result.itemsize == 2 else result
        given = _tensors.in_order(self._names, arrays, named)
        tensor = _tensors.tensor_among(self._names, given, "Stream")
        usable = list(map(_tensors.as_tensor, self._names, given))
        results = _calls.on_callers_threads(given, self._native.push, usable)
        self._tensor = None if tensor is None else tensor.new_empty(0)
        return _tensors.as_results(results, tensor)

    def flush(self) -> Any:
        """Returns the remaining outputs, with the padding at the signal's end, and starts anew."""
        results = _calls.on_callers_threads([self._tensor], self._native.flush)
        return _tensors.as_results(results, self._tensor)

    def reset(self) -> None:
        """Drops the history, and starts anew."""
        self._native.reset()

    @property
    def delay(self) -> int:
        """By how many positions of the input an output may lag behind its own time."""
        return self._native.delay()

    def explain(self) -> str:
        """Returns a line for each stage, with its window and its algorithm."""
        return self._native.explain()

    def __copy__(self) -> Stream:
        twin = Stream.__new__(Stream)
        for name in self.__slots__[1:]:
            setattr(twin, name, getattr(self, name))
        twin._native = self._native.copy()
        return twin

    def __deepcopy__(self, _memo: Any) -> Stream:
        return self.__copy__()  # The weights never change, so they stay shared.

    # Every later release must read this state. src/streams/flow.hpp describes the arrays.
    def __getstate__(self) -> dict[str, Any]:
        return {
            "source": self._source,
            "axis": self._axis,
            "accuracy": self._native.accuracy(),
            "arrays": self._native.save(),
            "tensor": self._tensor,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        with options(accuracy=state["accuracy"]):
            fresh = state["source"].stream(state["axis"])
        fresh._native.restore([_tensors.as_tensor("the state", one) for one in state["arrays"]])
        fresh._tensor = state["tensor"]
        for name in self.__slots__[1:]:
            setattr(self, name, getattr(fresh, name))

    def __repr__(self) -> str:
        return f"{self._source!r}.stream(axis={self._axis})"


def _checked_axis(axis: Any) -> int:
    number = _arguments.integer("axis", axis)
    if abs(number) > 64:
        raise ValueError(f"axis is {number}; no array has such an axis")
    return number
