"""Reads the nodes of AOTAutograd's graphs, which call ATen's operators."""

from __future__ import annotations

import operator
from typing import Any

import torch

aten = torch.ops.aten

# These give a view although their schemas do not say so.
_UNMARKED_VIEWS = (aten._unsafe_view.default, aten.unsafe_split.Tensor)


def value_of(node: Any) -> Any:
    """Returns a node's value in fake tensors, or a symbolic number."""
    return node.meta.get("val")


def is_tensor(node: Any) -> bool:
    return isinstance(node, torch.fx.Node) and isinstance(value_of(node), torch.Tensor)


def is_number(node: Any) -> bool:
    return isinstance(value_of(node), torch.SymInt | torch.SymFloat)


def shape_of(node: Any) -> tuple[Any, ...]:
    """Returns a shape that can be compared with others and adds no guard by that."""
    return tuple(n if isinstance(n, int) else n.node.expr for n in value_of(node).shape)


def is_view(node: Any) -> bool:
    """Whether a node's result shares the memory of its first operand."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target in _UNMARKED_VIEWS or bool(getattr(node.target, "is_view", False))


def base_of(node: Any) -> Any:
    while is_view(node):
        node = node.args[0]
    return node


def results_of(node: Any) -> dict[int, Any]:
    """Returns the nodes that take a tuple apart, by their positions."""
    return {user.args[1]: user for user in node.users}
