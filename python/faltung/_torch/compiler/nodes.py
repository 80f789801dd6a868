"""Reads the names and example values of the nodes of Dynamo's graph."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def name_of(node: Any) -> str:
    """Returns the name of the function or method that a node calls."""
    target = node.target
    return target if isinstance(target, str) else str(getattr(target, "__name__", ""))


def example_of(node: Any) -> Any:
    """Returns a node's value in fake tensors, which have strides and storages but no elements."""
    return node.meta.get("example_value")


def tensors_of(node: Any) -> list[Any]:
    return [one for one in tree_leaves(example_of(node)) if isinstance(one, torch.Tensor)]


def per_axis(value: Any, count: int) -> list[Any]:
    """Returns an argument such as a stride, of which one value may stand for all axes."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    return values * count if len(values) == 1 else values
