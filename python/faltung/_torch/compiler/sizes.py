"""Moves all arithmetic on sizes to the top of a graph, where it cannot cut a network in two."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from faltung._torch.compiler.nodes import example_of, name_of, tensors_of

# Dynamo guards the answers to these queries of a tensor. It does not guard an address, an offset or
# an operator's result.
_QUERIES = ("size", "numel", "nelement", "dim", "ndimension", "stride", "getattr", "len", "item")


def hoist_sizes(graph: Any) -> None:
    """Makes each size a function of the inputs' sizes, and each float a guarded constant."""
    hoister = _Hoister(graph)
    for node in reversed(hoister.body):
        value = example_of(node)
        if not isinstance(value, torch.Size | torch.SymInt | torch.SymFloat | int | float):
            continue
        if any(map(tensors_of, node.all_input_nodes)) and name_of(node) not in _QUERIES:
            continue
        if node.users and not hoister.can_replace(value):
            continue
        for user in list(node.users):
            replacement = hoister.replacement_for(value)
            user.args, user.kwargs = map_arg(
                (user.args, user.kwargs),
                lambda one, old=node, new=replacement: new if one is old else one,
            )
        if hoister.can_replace(value):
            graph.erase_node(node)
    graph.erase_node(hoister.top)


class _Hoister:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.body = [node for node in graph.nodes if node.op != "placeholder"]
        # This maps each symbol to the input and the axis that give its value.
        self.sources: dict[Any, tuple[Any, int | None]] = {}
        self.made: dict[Any, Any] = {}
        self.top = next(node for node in graph.nodes if node.op != "placeholder")
        with graph.inserting_before(self.top):
            self.top = graph.call_function(tuple)  # The sizes go before this mark.
        for node in graph.nodes:
            if node is self.top:
                break
            value = example_of(node)
            node.meta["is_size"] = isinstance(value, torch.SymInt)
            sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for axis, size in sizes:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self.sources.setdefault(size.node.expr, (node, axis))

    def can_replace(self, value: Any) -> bool:
        if isinstance(value, torch.Size):
            return all(map(self.can_replace, value))
        # A float that depends on the sizes must not become a constant.
        if isinstance(value, torch.SymFloat):
            return (
                bool(value.node.has_hint())
                and not value.node.expr.free_symbols & self.sources.keys()
            )
        return (
            not isinstance(value, torch.SymInt)
            or value.node.expr.free_symbols <= self.sources.keys()
        )

    def replacement_for(self, value: Any) -> Any:
        if isinstance(value, torch.Size):
            return tuple(map(self.replacement_for, value))
        if isinstance(value, torch.SymFloat):
            return float(value)
        if not isinstance(value, torch.SymInt):
            return value
        return int(value.node.expr) if value.node.expr.is_number else self.node_for(value.node.expr)

    def node_for(self, expression: Any) -> Any:
        if expression in self.made:
            return self.made[expression]
        if expression.is_Symbol:
            source, axis = self.sources[expression]
            with self.graph.inserting_before(self.top):
                node = source if axis is None else self.graph.call_method("size", (source, axis))
        else:
            symbols = list(expression.free_symbols)
            arguments = tuple(map(self.node_for, symbols))
            with self.graph.inserting_before(self.top):
                node = self.graph.call_function(_function_of(expression, symbols), arguments)
        node.meta["is_size"] = True
        self.made[expression] = node
        return node


def _function_of(expression: Any, symbols: list[Any]) -> Callable[..., Any]:
    def evaluate(*values: Any) -> Any:
        known = dict(zip(symbols, values, strict=True))
        return sympy_interp(PythonReferenceAnalysis, known, expression)

    remembered = lru_cache(maxsize=4096)(evaluate)

    def size(*values: Any) -> Any:
        # The sizes are symbolic again while AOTAutograd traces the graph.
        return (remembered if all(isinstance(one, int) for one in values) else evaluate)(*values)

    return size
