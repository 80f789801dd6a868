"""Turns a group of nodes into the instructions and the results of a fused loop."""

from __future__ import annotations

from typing import Any

import torch

from faltung import _native
from faltung._tensors import type_name
from faltung._torch.compiler.training.aten import results_of, value_of
from faltung._torch.compiler.training.formulas import Bits, Term, Unpooled, needs_rounding
from faltung._torch.compiler.training.fusion import Group
from faltung._torch.compiler.training.layouts import order_for, placement_of
from faltung._torch.compiler.training.loops import FusedLoop, Result
from faltung._torch.compiler.training.memory import Placement


class Program:
    """Holds the loop, its arguments, and the node of each of its results, or None."""

    def __init__(self, group: Group, spent: list[Any]) -> None:
        """`spent` has the inputs that the loop may write over."""
        self._group, self._spent = group, spent
        self._inputs = sorted(group.inputs, key=lambda one: not isinstance(one, Unpooled))
        self._values = {one: at for at, one in enumerate(self._inputs)}
        self._instructions: list[tuple[str, str, str, list[int]]] = []
        self._last_readers: dict[int, int] = {}
        for node, formula in group.members.items():
            if formula.kind == "elements":
                self._values[node] = self._compute(node)

        self._order = self._walking_order()
        self._outputs: list[tuple[int, str]] = []
        self._results: list[Result] = []
        self.nodes: list[Any] = []
        stored = sorted(group.stored, key=lambda node: group.members[node].kind != "pooled")
        windows = [formula.window for formula in group.members.values() if formula.window]
        self._is_pooled = group.members[stored[0]].kind == "pooled"
        for node in stored:
            self._store(node)
        if self._is_pooled:
            self.nodes.append(results_of(stored[0]).get(1))

        is_double, count = bool(group.first.is_double), len(self._inputs)
        loop = _native.Loop(is_double, self._order, count, self._instructions, self._outputs)
        masks = {at: one.order for at, one in enumerate(self._inputs) if isinstance(one, Bits)}
        self.loop = FusedLoop(loop, self._results, masks, next(iter(windows), None))
        self.arguments = [self._shape(), *map(_argument, self._inputs)]

    def _shape(self) -> Any:
        if all(isinstance(size, int) for size in self._group.first.shape):
            return self._group.first.shape
        formulas = self._group.members.values()
        return next((formula.sizes for formula in formulas if formula.sizes is not None), None)

    def _walking_order(self) -> tuple[int, ...]:
        """Returns the order of the first member, which follows its largest operands."""
        node, formula = next(iter(self._group.members.items()))
        return order_for(node if formula.kind == "elements" else formula.value)

    def _compute(self, node: Any) -> int:
        value = self._group.members[node].value
        if not needs_rounding(node):
            return self._value_of(value, self._may_join(node))
        term = value if isinstance(value, Term) else Term("identity", (value,))
        return self._append(term, type_name(value_of(node).dtype))

    def _may_join(self, node: Any) -> bool:
        """Whether the node is all that reads the last instruction's result."""
        value = self._group.members[node].value
        source: Any = value.operands[0] if isinstance(value, Term) else None
        if source not in self._group.members or source in self._group.stored:
            return False
        is_own = isinstance(self._group.members[source].value, Term)
        return is_own and [user for user in source.users if user in self._group.members] == [node]

    def _value_of(self, operand: Any, may_join: bool = False) -> int:
        if not isinstance(operand, Term):
            return self._values[operand]
        if may_join and operand.function == "identity":
            # An activation costs nothing in the instruction before it.
            value = self._values[operand.operands[0]]
            function, activation, rounding, operands = self._instructions[value - len(self._inputs)]
            if activation == "none" and not rounding:
                joined = function, operand.activation, rounding, operands
                self._instructions[value - len(self._inputs)] = joined
                return value
        return self._append(operand, "")

    def _append(self, term: Term, rounding: str) -> int:
        operands = [self._value_of(operand) for operand in term.operands]
        value = len(self._inputs) + len(self._instructions)
        self._last_readers.update(dict.fromkeys(operands, value))
        padded = operands + operands[:1] * (3 - len(operands))
        self._instructions.append((term.function, term.activation, rounding, padded))
        return value

    def _store(self, node: Any) -> None:
        formula = self._group.members[node]
        value = self._values[node if formula.kind == "elements" else formula.value]
        if formula.kind == "elements":
            self._add(node, value, Result(placement_of(node), replaces=self._replaced(node, value)))
        elif formula.kind == "mask":
            self._add(
                node, value, Result(Placement(tuple(node.args[1]), torch.uint8, False), "mask")
            )
        elif formula.kind == "pooled":
            pooled = results_of(node).get(0)
            unused = Placement(self._order, value_of(formula.value).dtype)
            self._add(pooled, value, Result(placement_of(pooled) if pooled else unused, "pooled"))
        else:
            keeps_axes = node.args[2:] == (True,) or node.kwargs.get("keepdim", False)
            # All sums of a loop have one layout. Where the program sees another, they are copied.
            order = tuple(range(len(formula.shape)))
            placement = Placement(order, value_of(formula.value).dtype)
            result = Result(placement, "reduced", formula.axes, keeps_axes)
            if formula.kind == "sum":
                self._add(node, value, result, "sum")
            else:
                self._add(results_of(node).get(1), value, result, "mean")
                self._add(results_of(node).get(0), value, result, "variance")

    def _add(self, node: Any, value: int, result: Result, kind: str = "elements") -> None:
        self.nodes.append(node)
        self._outputs.append((value, kind))
        self._results.append(result)

    def _replaced(self, node: Any, value: int) -> int | None:
        """Returns an input to write the result over, which saves fetching the result's memory."""
        placement = placement_of(node)
        if self._is_pooled or placement.is_visible or value < len(self._inputs):
            return None
        for one in self._spent:
            number = self._values[one]
            if placement_of(one) == placement and self._last_readers.get(number, 0) <= value:
                self._spent.remove(one)
                return number
        return None


def _argument(input: Any) -> Any:
    if isinstance(input, Bits):
        return input.node
    return (input.gradient, input.winners) if isinstance(input, Unpooled) else input
