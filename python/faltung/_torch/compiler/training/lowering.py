"""Turns a forward or a backward graph into a function that calls loops, kernels and PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_arg

from faltung._torch.compiler.training import operations
from faltung._torch.compiler.training.aten import (
    aten,
    is_number,
    is_tensor,
    is_view,
    results_of,
    shape_of,
    value_of,
)
from faltung._torch.compiler.training.formulas import Unpooled
from faltung._torch.compiler.training.fusion import Fusion, Group
from faltung._torch.compiler.training.layouts import (
    is_pinned,
    placement_of,
    traced_order,
    was_dense,
)
from faltung._torch.compiler.training.memory import Placement
from faltung._torch.compiler.training.operators import own
from faltung._torch.compiler.training.programs import Program
from faltung._torch.compiler.translation import is_supported_tensor
from faltung._torch.routes import FLOATS

_PLANNED = {
    getattr(own, name).default: name
    for name in ("conv", "conv_grad_input", "conv_grad_weight", "matmul")
}
_OPERATIONS: dict[Any, Callable[..., Any]] = {
    aten.cat.default: operations.concatenate,
    own.draw_bits.default: operations.draw_bits,
    own.resample.default: operations.resample,
    own.attention.default: operations.attention,
}


class Lowering:
    def __init__(self, module: Any, is_backward: bool) -> None:
        self.loop_count = 0
        self.left: list[str] = []  # The operators that stay with PyTorch.
        self._is_backward = is_backward
        self._graph = torch.fx.Graph()
        self._copies: dict[Any, Any] = {}
        self._ours: set[Any] = set()  # These nodes' results are neither inputs nor aliases.
        self._fusion = Fusion(module.graph)

        # The function empties its list of arguments, so that each is freed after its last use.
        arguments = self._graph.placeholder("arguments")
        for at, node in enumerate(module.graph.find_nodes(op="placeholder")):
            self._copies[node] = self._graph.call_function(operator.getitem, (arguments, at))
        self._graph.call_method("clear", (arguments,))
        for step in self._fusion.steps():
            if isinstance(step, Group):
                self._add_loop(step)
            elif step.op != "placeholder":
                self._add_node(step)
        self.function: Callable[..., Any] = torch.fx.GraphModule(module, self._graph).forward

    def _call(self, function: Callable[..., Any], name: str, arguments: Any) -> Any:
        def call(*values: Any) -> Any:
            return function(*values)

        call.__name__ = name
        return self._graph.call_function(call, map_arg(tuple(arguments), self._copies.__getitem__))

    def _note(self, node: Any, copy: Any) -> None:
        if is_pinned(node) and value_of(node).ndim > 1 and was_dense(node):
            copy = self._graph.call_function(operations.conform, (copy, traced_order(node)))
        self._copies[node] = copy

    def _add_loop(self, group: Group) -> None:
        program = Program(group, [one for one in group.inputs if self._is_spent(one, group)])
        results = self._call(program.loop, "loop", program.arguments)
        self.loop_count += 1
        for at, node in enumerate(program.nodes):
            if node is not None:
                self._note(node, self._graph.call_function(operator.getitem, (results, at)))
                if node in group.members and group.members[node].kind == "elements":
                    self._ours.add(node)

    def _is_spent(self, input: Any, group: Group) -> bool:
        """Whether nothing reads this input of a loop, or a view of it, after the loop."""
        fusion = self._fusion
        return (
            input in self._ours
            and not any(isinstance(one, Unpooled) and one.gradient is input for one in group.inputs)
            and shape_of(input) == group.first.shape
            and all(user in fusion.finished for user in input.users)
            and all(user in fusion.formulas or user in self._ours for user in input.users)
        )

    def _add_node(self, node: Any) -> None:
        if function := self._function_for(node):
            self._ours.add(node)
            return self._note(node, self._call(function, node.name, node.args))
        copy = self._graph.node_copy(node, self._copies.__getitem__)
        if node.target in (aten.view.default, aten._unsafe_view.default):
            copy.op, copy.target = "call_method", "reshape"  # Its operand may have other strides.
        elif _is_pytorchs_work(node):
            self.left.append(node.target.name().partition("::")[2].partition(".")[0] or node.name)
        return self._note(node, copy)

    def _function_for(self, node: Any) -> Callable[..., Any] | None:
        if node.target is own.attention_gradients.default:
            results = results_of(node)
            placements = [placement_of(results.get(at, node.args[1 + at])) for at in range(3)]
            return partial(operations.attention_gradients, placements)
        if not (is_tensor(node) and is_supported_tensor(value_of(node), (*FLOATS, torch.uint8))):
            return None
        placement = placement_of(node)
        if name := _PLANNED.get(node.target):
            return partial(operations.planned, placement, name, self._is_backward)
        if node.target is aten.cat.default and not _are_alike(node.args[0], placement):
            return None
        operation = _OPERATIONS.get(node.target)
        return operation and partial(operation, placement)


def _is_pytorchs_work(node: Any) -> bool:
    is_operator = isinstance(node.target, torch._ops.OperatorBase)
    return (
        is_operator
        and node.target.namespace != "faltung"
        and not (is_view(node) or is_number(node))
    )


def _are_alike(parts: list[Any], placement: Placement) -> bool:
    dtypes = (placement.dtype,) if placement.dtype in FLOATS else ()
    return all(is_supported_tensor(value_of(part), dtypes) for part in parts)
