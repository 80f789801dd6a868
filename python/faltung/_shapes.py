"""Declares other shapes for a model's inputs, on the caller's word."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from faltung import _arguments
from faltung._model_state import Ports, State
from faltung._ports import Port, Shape, checked_port, sizes_of


def redeclare(state: State, inputs: Ports, shapes: Mapping[str, Shape | None]) -> State:
    """Returns a copy of a model's state in which the inputs have these shapes."""
    if not isinstance(shapes, Mapping):
        raise _arguments.mismatch("shapes", shapes, "a dict from the names of inputs to shapes")
    if unknown := [name for name in shapes if name not in inputs]:
        raise ValueError(f"shapes names {unknown}, but the inputs are {list(inputs)}")
    ports = [_redeclared(port, shapes.get(port, port.shape)) for port in inputs]
    state = dict(state)
    state["inputs"] = [
        (number, name, port.shape, dtype)
        for (number, name, _, dtype), port in zip(state["inputs"], ports, strict=True)
    ]
    freed = [one for pair in zip(inputs, ports, strict=True) for one in _freed(*pair)]
    if freed:
        state["outputs"] = [
            (number, name, _without_numbers(shape), dtype)
            for number, name, shape, dtype in state["outputs"]
        ]
    state["nodes"] = _with_free_batch(state, {size for axis, size in freed if axis == 0})
    return state


def _redeclared(old: Port, shape: Shape | None) -> Port:
    new = checked_port(old.name, shape, old.dtype)
    if old.shape is not None and (new.shape is None or len(new.shape) != len(old.shape)):
        raise ValueError(
            f"shapes has {new.shape} for the input '{old}' of the shape {old.shape}; "
            f"it needs a size or None for each of the {len(old.shape)} axes"
        )
    if any(size < -1 for size in sizes_of(new) or ()):
        raise ValueError(f"shapes has {new.shape} for the input '{old}'; a size is negative")
    return new


def _freed(old: Port, new: Port) -> list[tuple[int, int]]:
    """Returns the axis and the old size of each fixed size that no longer binds."""
    pairs = enumerate(zip(sizes_of(old) or (), sizes_of(new) or (), strict=False))
    return [(axis, was) for axis, (was, now) in pairs if was not in (-1, now)]


def _without_numbers(shape: Shape | None) -> Shape | None:
    """Frees an output's declared sizes, which held only for the inputs' old ones."""
    return shape and [size if isinstance(size, str) else None for size in shape]


def _with_free_batch(state: State, batches: set[int]) -> list[Any]:
    """Returns the nodes with a Flatten for each Reshape to (batch, features) before a Linear.

    Exporters write the flattening that way, with the batch fixed. The layer's weight fixes the
    features, so a Flatten gives the only shape that can run, or fails.
    """
    rows = {operands[0] for op, _, operands, *_ in state["nodes"] if op == "Linear"}
    nodes: list[tuple[Any, ...]] = []
    for op, name, operands, results, attributes in state["nodes"]:
        sizes: Any = state["constants"].get(operands[1], ()) if op == "Reshape" else ()
        if results[0] in rows and np.shape(sizes) == (2,) and sizes[0] in batches:
            nodes.append(("Flatten", name, operands[:1], results, {}))
        else:
            nodes.append((op, name, operands, results, attributes))
    return nodes
