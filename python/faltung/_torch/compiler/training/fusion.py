"""Groups a graph's element-wise nodes, reductions and max-pools into loops.

A *root* is a node whose result has to exist in memory. Any other element-wise node is computed
within each loop that needs it. The roots are taken in the order of the graph, and a root's loop
also takes every later root that reads the same data and has all of its operands by then.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from faltung import _native
from faltung._torch.compiler.training.aten import (
    aten,
    is_number,
    is_tensor,
    is_view,
    shape_of,
)
from faltung._torch.compiler.training.formulas import Bits, Formula, Term, Unpooled, formula_of

# A node becomes a root once it needs this many inputs or instructions. A node has at most three
# operands, so any one of them then fits into a loop.
_MAX_INPUTS = _native.MOST_LOOP_OPERANDS // 3 - 1
_MAX_INSTRUCTIONS = _native.MOST_LOOP_INSTRUCTIONS // 3 - 4

# Computing one of these again takes longer than reading it from memory.
_SLOW = {
    *("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "sqrt"),
    *("mish", "tanh_gelu", "gelu", "silu", "sigmoid", "tanh"),
}

_READ_ELEMENT = aten._local_scalar_dense.default


def parts_of(value: Any) -> Iterator[Any]:
    """Yields a formula's terms and their operands, each operand before its term."""
    if isinstance(value, Term):
        for operand in value.operands:
            yield from parts_of(operand)
    yield value


@dataclass
class Group:
    """The nodes of one loop, each after its operands."""

    first: Formula
    members: dict[Any, Formula] = field(default_factory=dict)
    stored: list[Any] = field(default_factory=list)
    inputs: dict[Any, None] = field(default_factory=dict)
    instruction_count: int = 0

    @property
    def operand_count(self) -> int:
        return len(self.inputs) + sum(1 + (self.members[n].kind == "moments") for n in self.stored)


class Fusion:
    def __init__(self, graph: Any) -> None:
        self.formulas = {node: found for node in graph.nodes if (found := formula_of(node))}
        is_double = any(formula.is_double for formula in self.formulas.values())
        for formula in self.formulas.values():
            formula.is_double = is_double if formula.is_double is None else formula.is_double
        self.computed: set[Any] = set()  # These have a value in memory, or had.
        self.finished: set[Any] = set()  # These no longer need their operands.
        self.roots = self._find_roots()
        self.inlined = self.formulas.keys() - self.roots
        self._nodes = [node for node in graph.nodes if not self._is_absorbed(node)]

    def steps(self) -> Iterator[Any]:
        """Yields each group, and each node that is in none, in an order in which they can run."""
        for node in self._nodes:
            if node in self.computed or node in self.finished or node in self.inlined:
                continue
            if node not in self.formulas:
                yield from self._emit(node)
                continue
            group = self._group_for(node)
            for one in group.inputs:
                for source in _nodes_in(one):
                    yield from self._emit(source)
            for stored in group.stored:
                self.computed.add(stored)
                if group.members[stored].kind in ("moments", "pooled"):
                    self.computed.update(stored.users)
            yield group

    def _is_absorbed(self, node: Any) -> bool:
        """Whether the node is a constant that all of its users take as a number."""
        return node.target is aten.scalar_tensor.default and all(
            user in self.formulas and node not in parts_of(self.formulas[user].value)
            for user in node.users
        )

    def _emit(self, node: Any) -> Iterator[Any]:
        """Yields a node that is in no group, after any views that it needs ahead of their turn."""
        if node not in self.computed:
            for operand in node.all_input_nodes:
                yield from self._emit(operand)
            self.computed.add(node)
            self.finished.add(node)
            yield node

    def _joins(self, node: Any, formula: Formula) -> bool:
        """Whether a loop that runs this formula can also run the node's."""
        other = self.formulas.get(node)
        return bool(other and (other.shape, other.is_double) == (formula.shape, formula.is_double))

    def _find_roots(self) -> set[Any]:
        # A pool's gradient is read at other positions than the loop's, even if it has its shape.
        values = [formula.value for formula in self.formulas.values()]
        roots = {value.gradient for value in values if isinstance(value, Unpooled)}
        needs: dict[Any, set[Any]] = {}
        for node, formula in self.formulas.items():
            parts = {node}.union(*(needs.get(part, [part]) for part in parts_of(formula.value)))
            # A node may need an instruction of its own, for its rounding.
            instructions = sum(isinstance(part, Term) or part in needs for part in parts)
            windowed = [one for one in parts if one in self.formulas and self.formulas[one].window]
            roots.update(windowed if len(windowed) > 1 else ())  # A loop can have only one pool.
            if (
                node in roots
                or formula.kind != "elements"
                or not all(self._joins(user, formula) for user in node.users)
                or instructions > _MAX_INSTRUCTIONS
                or len(parts) - instructions > _MAX_INPUTS
            ):
                roots.add(node)
            else:
                needs[node] = parts
        return roots

    def _is_ready(self, node: Any) -> bool:
        """Whether a node has its value, or can have it for nothing."""
        if node in self.computed:
            return True
        is_free = is_view(node) or (is_number(node) and node.target is not _READ_ELEMENT)
        return is_free and all(map(self._is_ready, node.all_input_nodes))

    def _gather(self, node: Any, group: Group, found: dict[Any, Formula]) -> bool:
        """Adds the node to `found`, after those of its operands that the group lacks.

        Returns False if the group cannot compute it yet.
        """
        if node in group.members or node in found:
            return True
        formula = self.formulas[node]
        for part in parts_of(formula.value):
            if self._is_inlined(part, group):
                if not self._gather(part, group, found):
                    return False
            elif not all(map(self._is_ready, _nodes_in(part))):
                return False
        found[node] = formula
        return True

    def _is_inlined(self, part: Any, group: Group) -> bool:
        is_pending = isinstance(part, torch.fx.Node) and part not in self.computed
        return (
            is_pending and self._joins(part, group.first) and self.formulas[part].kind == "elements"
        )

    def _add(self, found: dict[Any, Formula], group: Group) -> bool:
        """Adds the nodes, unless the loop would then be too long or of no kind that exists."""
        parts = [part for formula in found.values() for part in parts_of(formula.value)]
        inputs = [p for p in parts if not (isinstance(p, Term) or self._is_inlined(p, group))]
        grown = Group(
            group.first,
            group.members | found,
            group.stored + [node for node in found if node in self.roots],
            group.inputs | dict.fromkeys(inputs),
            group.instruction_count + len(found) + sum(isinstance(p, Term) for p in parts),
        )
        if group.members and not _is_possible(grown):
            return False
        vars(group).update(vars(grown))
        return True

    def _group_for(self, root: Any) -> Group:
        group, found = Group(self.formulas[root]), dict[Any, Formula]()
        if not self._gather(root, group, found):
            raise AssertionError(f"the operands of {root} come after it")
        self._add(found, group)
        seen: set[Any] = set()

        def news() -> list[Any]:
            """Returns the data that has joined the loop since the last call."""
            data = [*group.members, *group.inputs]
            fresh = [one for one in data if one not in seen and _is_whole(one, group)]
            seen.update(fresh)
            return fresh

        waiting = news()
        for node in waiting:
            for user in node.users:
                if user in seen or user in self.finished or not self._joins(user, group.first):
                    continue
                found = {}
                if not self._gather(user, group, found):
                    continue
                if user not in self.roots or self._add(found, group):
                    seen.add(user)
                    waiting += [user] if self.formulas[user].kind == "elements" else []
                    waiting += news()
        self._choose_stored(group)
        return group

    def _choose_stored(self, group: Group) -> None:
        """Stores the members that later loops need, unless they are cheap to compute again."""
        for node in reversed(group.members):
            later = [user for user in node.users if user not in self.finished]
            if not later and node in group.stored and group.members[node].kind == "elements":
                group.stored.remove(node)  # It became a root only to bound the loops.
            elif later and node not in group.stored:
                if self._is_cheap(node, len(later), group):
                    continue
                group.stored.append(node)
                if not _is_possible(group):
                    group.stored.pop()
                    continue
            self.finished.add(node)

    def _is_cheap(self, node: Any, user_count: int, group: Group) -> bool:
        parts, waiting = {node}, [node]
        for member in waiting:
            for part in parts_of(group.members[member].value):
                if part in group.members and part not in parts and part not in group.stored:
                    waiting.append(part)
                parts.add(part)
        terms = [part for part in parts if isinstance(part, Term)]
        if any(term.function in _SLOW or term.activation in _SLOW for term in terms):
            return False
        if any(isinstance(part, Unpooled) for part in parts):
            return False
        read = [part for part in parts if part not in waiting and _is_whole(part, group)]
        # Storing it costs a write, and then each user has one read in place of these.
        return (len(read) - 1) * user_count <= 1


def _nodes_in(part: Any) -> list[Any]:
    if isinstance(part, Bits):
        return [part.node]
    if isinstance(part, Unpooled):
        return [part.gradient, part.winners]
    return [part] if isinstance(part, torch.fx.Node) else []


def _is_whole(part: Any, group: Group) -> bool:
    return is_tensor(part) and shape_of(part) == group.first.shape


def _is_possible(group: Group) -> bool:
    if group.operand_count > _native.MOST_LOOP_OPERANDS:
        return False
    if group.instruction_count > _native.MOST_LOOP_INSTRUCTIONS:
        return False
    formulas = group.members.values()
    reduced = {formula.axes for formula in formulas if formula.axes}
    windowed = [formula for formula in formulas if formula.window is not None]
    if len(reduced) > 1 or len(windowed) > 1:
        return False
    if windowed and windowed[0].kind == "pooled" and windowed[0].window is not None:
        return not reduced and (len(group.stored) == 1 or not windowed[0].window.overlaps())
    return True
