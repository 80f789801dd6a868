"""Finds the partitions of a graph that the engine can run, and puts a subgraph in place of each."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import cache
from typing import Any

from faltung._torch.compiler import mutation, translation
from faltung._torch.compiler.constants import constants_of
from faltung._torch.compiler.nodes import example_of, name_of
from faltung._torch.compiler.subgraph import Subgraph

# A partition without one of these would gain too little to pay for its copies.
_HEAVY_OPERATORS = ("conv", "linear", "matmul", "mm", "bmm", "scaled_dot_product_attention")


def is_heavy(node: Any) -> bool:
    return node.op.startswith("call") and name_of(node).startswith(_HEAVY_OPERATORS)


def find_partitions(graph: Any) -> Iterator[list[Any]]:
    """Yields partitions as runs of neighbouring nodes, so that side effects keep their order."""
    reshaped = mutation.find_reshaped(graph)

    @cache
    def is_convertible(node: Any) -> bool:
        touched = map(mutation.storages_of, (node, *node.all_input_nodes))
        return all(map(reshaped.isdisjoint, touched)) and translation.is_convertible(node)

    def is_write(node: Any) -> bool:
        is_alias = is_convertible(node) and bool(mutation.aliased_operands(node))
        return is_alias and not translation.is_view(node)

    visible = mutation.find_visible_writes(graph, is_write)
    nodes: list[Any] = []
    for node in graph.nodes:
        # A subgraph takes only tensors, so a split must be in the partition that takes it apart.
        lists = [one for one in node.all_input_nodes if isinstance(example_of(one), list | tuple)]
        if is_convertible(node) and node not in visible and all(one in nodes for one in lists):
            nodes.append(node)
            continue
        if any(map(is_heavy, nodes)):
            yield nodes
        nodes = []


def replace_partition(
    module: Any, name: str, nodes: list[Any], weights: set[Any], is_frozen: bool
) -> None:
    """Replaces the nodes by a call of one Subgraph.

    The views that later nodes read stay in the graph, to share memory and to have PyTorch's
    strides.
    """
    graph, leaving = module.graph, set(nodes)
    for node in reversed(nodes):
        if translation.is_view(node) and not leaving.issuperset(node.users):
            leaving.remove(node)
    outputs = [node for node in nodes if node in leaving and not leaving.issuperset(node.users)]
    if outputs:
        needed = _needed_for(outputs, nodes)
        members = set(needed)
        read = {one: None for node in needed for one in node.all_input_nodes if one not in members}
        held = constants_of(needed, weights, is_frozen)
        constants = [one for one in read if one in held]
        inputs = [one for one in read if one not in held]
        module.add_submodule(name, Subgraph(needed, constants, inputs, outputs, is_frozen))
        with graph.inserting_before(nodes[0]):
            call = graph.call_module(name, (*constants, *inputs))
            for at, node in enumerate(outputs):
                result = graph.call_function(operator.getitem, (call, at))
                result.meta.update(example_value=example_of(node), is_ours=True)
                node.replace_all_uses_with(result, lambda user: user not in leaving)
    for node in reversed(nodes):
        if node in leaving:
            graph.erase_node(node)


def _needed_for(outputs: list[Any], nodes: list[Any]) -> list[Any]:
    needed = set(outputs)
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in nodes if node in needed]
