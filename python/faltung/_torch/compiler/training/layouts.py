"""Chooses the order of each tensor's axes in memory, whatever the program's own memory format is.

Faltung's operations take any strides, so for them an order only has to be a good guess. A tensor
that the program gets, or an operator that may depend on its strides, is pinned to the order that
was traced.
"""

from __future__ import annotations

import operator
from collections import Counter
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
from faltung._torch.compiler.training.formulas import formula_of
from faltung._torch.compiler.training.frozen import SUBGRAPH
from faltung._torch.compiler.training.memory import Order, Placement, order_by_strides, strides_in
from faltung._torch.compiler.training.operators import own
from faltung._torch.geometry import is_channels_last

# With so many channels, a convolution and the loops around it are faster with the lanes along them.
_MIN_CHANNELS_LAST = 16

# The position of the argument `channels_last`, in the operators whose results are feature maps.
_FORMAT_ARGUMENT = {own.conv.default: 6, own.conv_grad_input.default: 3}

# These views depend on where their operand's elements lie.
_STRIDED_VIEWS = (aten.as_strided, aten._reshape_alias, aten.view_as_complex)

# Like the element-wise ones, these operators of PyTorch's take any strides. Others may need dense
# operands, or have derivatives that were traced for one layout, as the determinant's is.
_TAKING_ANY_STRIDES = """
    _log_softmax _log_softmax_backward_data _softmax _softmax_backward_data _to_copy amax amin cat
    constant_pad_nd copy copy_ flip index index_select mean new_empty new_empty_strided new_zeros
    pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad1d_backward reflection_pad2d
    reflection_pad2d_backward replication_pad1d replication_pad1d_backward replication_pad2d
    replication_pad2d_backward roll select_backward select_scatter slice_backward slice_scatter sum
    sym_numel sym_size zeros_like
"""
_INDIFFERENT = {getattr(aten, name) for name in _TAKING_ANY_STRIDES.split()}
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
    """Whether the program, or an operator from outside ATen, gets the node's memory."""
    return bool(node.meta.get("faltung_is_visible"))


def placement_of(node: Any) -> Placement:
    return Placement(order_for(node), value_of(node).dtype, is_visible(node))


def choose_layouts(graph: Any) -> None:
    """Notes the orders in the nodes."""
    for node in filter(_reads_strides, graph.nodes):
        is_seen = getattr(node.target, "namespace", "") != "aten"
        for base in map(base_of, filter(is_tensor, node.all_input_nodes)):
            base.meta.update(faltung_is_pinned=True, faltung_is_visible=is_seen or is_visible(base))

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
                shadows[node] = torch.empty_strided(
                    shape, strides, dtype=value_of(node).dtype, device="meta"
                )
            if isinstance(shadow := shadows.get(node), torch.Tensor):
                node.meta["faltung_order"] = order_by_strides(shadow.shape, shadow.stride())
    for node in graph.find_nodes(op="call_function", target=own.unpack_bits.default):
        if not is_pinned(node):  # Its first user is the product of dropout.
            node.meta["faltung_order"] = order_for(next(iter(node.users)))


def _is_strided(value: Any) -> bool:
    return bool(value.layout == torch.strided and has_elements(value))


def _reads_strides(node: Any) -> bool:
    target = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return node.op == "output" or isinstance(target, torch._ops.HigherOrderOperator)
    if is_view(node):
        return target is aten.view.dtype or target.overloadpacket in _STRIDED_VIEWS
    is_elementwise = torch.Tag.pointwise in target.tags and target.namespace == "aten"
    is_random = torch.Tag.nondeterministic_seeded in target.tags  # It draws in the order of memory.
    is_ours = target.namespace == "faltung" or formula_of(node) is not None
    return is_random or not (is_ours or is_elementwise or target.overloadpacket in _INDIFFERENT)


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
    except (RuntimeError, IndexError):  # A size depends on the data.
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
    if source.target is SUBGRAPH or _reads_strides(source):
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
