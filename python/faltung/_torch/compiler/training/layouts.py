"""Chooses the order of each tensor's axes in memory, whatever the program's own memory format is.

Every operation takes any strides, so an order only has to be a good guess. The exception is a
tensor whose strides the program or a foreign operator can see: it is pinned to PyTorch's order.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from faltung._torch.compiler.layouts import has_elements, hint
from faltung._torch.compiler.training.aten import (
    aten,
    base_of,
    is_tensor,
    is_view,
    shape_of,
    value_of,
)
from faltung._torch.compiler.training.frozen import SUBGRAPH
from faltung._torch.compiler.training.memory import Order, Placement, order_by_strides, strides_in
from faltung._torch.compiler.training.operators import own
from faltung._torch.geometry import is_channels_last

# With so many channels, a convolution and the loops around it are faster with the lanes along them.
_MIN_CHANNELS_LAST = 16

# The position of the argument `channels_last`, in the operators whose results are feature maps.
_FORMAT_ARGUMENT = {own.conv.default: 6, own.conv_grad_input.default: 3}

# What these operators compute depends on where their operand's elements lie.
_READING_STRIDES = (
    *(aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten._reshape_alias),
    *(aten.view_as_complex, aten.resize, aten.resize_as, aten.set_, aten.sym_stride),
    aten.sym_storage_offset,
)
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def traced_order(node: Any) -> Order:
    value = value_of(node)
    return order_by_strides([*map(hint, value.shape)], [*map(hint, value.stride())])


def was_dense(node: Any) -> bool:
    """Whether the traced tensor has elements, and no gaps between them."""
    value = value_of(node)
    if not (value.is_cpu and _is_strided(value)):
        return False
    shape = [*map(hint, value.shape)]
    axes = zip(shape, value.stride(), strides_in(traced_order(node), shape), strict=True)
    return all(size == 1 or hint(stride) == dense for size, stride, dense in axes)


def order_for(node: Any) -> Order:
    order: Order = node.meta.get("faltung_order") or traced_order(node)
    return order


def is_pinned(node: Any) -> bool:
    return bool(node.meta.get("faltung_is_pinned"))


def is_visible(node: Any) -> bool:
    """Whether the program or a foreign operator gets the node's result, or a view of it."""
    return bool(node.meta.get("faltung_is_visible"))


def placement_of(node: Any) -> Placement:
    return Placement(order_for(node), value_of(node).dtype, is_visible(node))


def choose_layouts(graph: Any, pinned_count: int | None = None) -> None:
    """Notes the orders in the nodes. The first so many outputs are pinned, or else all."""
    outputs = graph.output_node().args[0]
    for node in filter(is_tensor, outputs):
        base_of(node).meta["faltung_is_visible"] = True
    _pin(outputs[:pinned_count])
    for node in filter(_reads_strides, graph.nodes):
        _pin(node.all_input_nodes)

    # A shadow is a tensor without memory that has the strides that the node's result will have.
    shadows: dict[Any, Any] = {}
    with _disable_current_modes():
        for node in graph.nodes:
            if is_view(node) and node.args[0] in shadows:
                shadows[node] = _view_of(node, shadows)
            elif is_tensor(node) and _is_strided(value_of(node)):
                shape = [*map(hint, value_of(node).shape)]
                strides = [*map(hint, value_of(node).stride())]
                if order := _choose(node, shadows):
                    strides = [*strides_in(order, shape)]
                shadows[node] = torch.empty_strided(shape, strides, device="meta")
            if isinstance(shadow := shadows.get(node), torch.Tensor):
                node.meta["faltung_order"] = order_by_strides(shadow.shape, shadow.stride())
    for node in graph.find_nodes(op="call_function", target=own.unpack_bits.default):
        if not is_pinned(node):  # Its first user is the product of dropout.
            node.meta["faltung_order"] = order_for(next(iter(node.users)))
            node.update_arg(2, list(order_for(node)))


def _is_strided(value: Any) -> bool:
    return bool(value.layout == torch.strided and has_elements(value))


def _pin(nodes: Iterable[Any]) -> None:
    for node in filter(is_tensor, nodes):
        base_of(node).meta.update(faltung_is_pinned=True, faltung_is_visible=True)


def _reads_strides(node: Any) -> bool:
    if not isinstance(node.target, torch._ops.OperatorBase):
        return False
    if node.target.namespace not in ("aten", "prims", "faltung"):
        return True
    return node.target is aten.view.dtype or node.target.overloadpacket in _READING_STRIDES


def _view_of(node: Any, shadows: dict[Any, Any]) -> Any:
    if _reads_strides(node) or shadows[node.args[0]] is None:
        return None
    target = aten.reshape.default if node.target in _RESHAPES else node.target
    args, kwargs = map_arg(
        (node.args, node.kwargs),
        lambda one: shadows[one] if one in shadows else hint(value_of(one)),
    )
    try:
        return target(*args, **kwargs)
    except (RuntimeError, IndexError):  # A size depends on the data, or the type matters.
        return None


def _choose(node: Any, shadows: dict[Any, Any]) -> Order | None:
    """Returns None to keep the traced strides."""
    if node.op != "call_function" or is_pinned(node):
        return None
    value = value_of(node)
    if (position := _FORMAT_ARGUMENT.get(node.target)) is not None:
        channels = value.ndim - value_of(node.args[1]).ndim + 1
        order = [*range(value.ndim)]
        is_last = hint(value.shape[channels]) >= _MIN_CHANNELS_LAST
        node.update_arg(position, is_last)
        order.append(order.pop(channels if is_last else -1))
        return tuple(order)
    if node.target in (own.conv_grad_weight.default, own.matmul.default):
        return None
    # A copy that is made for a reshape must allow it.
    if node.target is aten.clone.default and any(one.target in _RESHAPES for one in node.users):
        return None
    source = node.args[0] if node.target is operator.getitem else node
    if source.target is SUBGRAPH:
        return None
    operands = [one for one in source.all_input_nodes if is_tensor(one)]
    if source.target is own.attention_gradients.default:
        operands = [source.args[1 + node.args[1]]]
    elif source.target is own.attention.default:
        operands = operands[:1]
    elif alike := [one for one in operands if shape_of(one) == shape_of(node)]:
        operands = alike
    return _vote(
        [shadows.get(one) for one in operands if one.target != own.unpack_bits.default], value.ndim
    )


def _vote(shadows: list[Any], rank: int) -> Order | None:
    """Returns the commonest order among the operands that are not broadcast."""
    voters = [
        one for one in shadows if one is not None and one.ndim == rank and 0 not in one.stride()
    ]
    # A tie goes to channels-last, which a convolution is likely to follow.
    voters.sort(key=lambda one: not is_channels_last(one, max(rank - 2, 0)))
    orders = Counter(order_by_strides(one.shape, one.stride()) for one in voters)
    return orders.most_common(1)[0][0] if orders else None
