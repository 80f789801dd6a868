"""Finds the writes in place and the views that the engine's immutable tensors cannot express."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from faltung._torch.compiler.nodes import name_of, tensors_of


def storages_of(node: Any) -> set[Any]:
    return {
        StorageWeakRef(one.untyped_storage())
        for one in tensors_of(node)
        if one.layout == torch.strided
    }


def aliased_operands(node: Any) -> list[Any]:
    """Returns the operands that a node is a view of, or that it writes in place."""
    own = storages_of(node)
    return [one for one in node.all_input_nodes if not own.isdisjoint(storages_of(one))]


def find_reshaped(graph: Any) -> set[Any]:
    """Returns the storages of tensors that are reshaped in place.

    Dynamo records only the last shape of such a tensor.
    """

    def reshapes(name: str) -> bool:
        packet = (
            getattr(torch.ops.aten, name, None) if name.endswith("_") and name[0] != "_" else None
        )
        overloads = [getattr(packet, one) for one in packet.overloads()] if packet else []
        return any(torch.Tag.inplace_view in overload.tags for overload in overloads)

    calls = (node for node in graph.nodes if node.op.startswith("call") and reshapes(name_of(node)))
    return set().union(*map(storages_of, calls))


def find_visible_writes(graph: Any, is_write: Callable[[Any], bool]) -> set[Any]:
    """Returns the writes in place that an input or another view would see.

    Any other is as good as an operation that makes a new tensor, once this has made the later
    readers of its operand read its result.
    """
    position = {node: at for at, node in enumerate(graph.nodes)}
    holders: dict[Any, list[Any]] = defaultdict(list)
    visible = set()
    for node in graph.nodes:
        if is_write(node):
            target, *_ = aliased_operands(node)
            sharing = [one for storage in storages_of(node) for one in holders[storage]]
            readers = (user for one in sharing if one is not target for user in one.users)
            is_outer = any(one.op in ("placeholder", "get_attr") for one in sharing)
            if is_outer or any(position[reader] > position[node] for reader in readers):
                visible.add(node)
            else:
                target.replace_all_uses_with(
                    node, lambda user, at=position[node]: position[user] > at
                )
        for storage in storages_of(node):
            holders[storage].append(node)
    return visible
