"""Gives the engine's dense results the strides that PyTorch's would have.

They must be exactly those: Dynamo has written them into the graph wherever the program asked for
them, and they decide whether a later `reshape` is a view.
"""

from __future__ import annotations

from typing import Any


def order_of(example: Any) -> list[int] | None:
    """Returns the axes from the outermost in memory to the innermost.

    Returns None unless the tensor is a dense one with its axes in that order.
    """
    shape, strides = ([*map(hint, numbers)] for numbers in (example.shape, example.stride()))
    order = sorted(range(example.ndim), key=lambda axis: (-strides[axis], -shape[axis]))
    dense = 1
    for axis in reversed(order):
        if strides[axis] != dense:
            return None
        dense *= shape[axis]
    return order


def has_elements(example: Any) -> bool:
    """Whether a tensor has elements in every call. Dynamo makes another graph for a size of 0."""
    return all(map(hint, example.shape))


def fills_its_storage(example: Any) -> bool:
    """Whether a tensor is dense and fills its storage, so that a new one can stand for it."""
    stored = hint(example.untyped_storage().nbytes())
    return order_of(example) is not None and stored == hint(example.numel()) * example.itemsize


def unpermuted(tensor: Any, order: list[int]) -> Any:
    """Moves the axes, which are in that order, back in place. The tensor does not become a view."""
    if order != sorted(order):
        places = list(map(order.index, range(len(order))))
        shape, strides = tensor.shape, tensor.stride()
        tensor.as_strided_([shape[at] for at in places], [strides[at] for at in places])
    return tensor


def hint(number: Any) -> int:
    """Returns a size's value in the call that was traced, or 0 if that depended on the data."""
    return int(number if isinstance(number, int) else number.node.hint or 0)
