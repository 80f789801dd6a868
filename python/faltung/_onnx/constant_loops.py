"""Some exporters compute a constant, such as a list of indices, with a loop over sequences.

The engine has no control flow, so this follows it at load, and has the engine compute each node.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np

from faltung._onnx.structure import label_of

OPERATORS = frozenset(
    [
        "Loop",
        "If",
        "SequenceEmpty",
        "SequenceConstruct",
        "SequenceInsert",
        "SequenceAt",
        "SequenceLength",
        "ConcatFromSequence",
    ]
)
MOST_ELEMENTS = 1 << 20  # Of one tensor.
_MOST_STEPS = 5000

Known = MutableMapping[str, Any]


class Interpreter:
    def __init__(self, compute: Callable[[Any, Known], None], read: Callable[[Any], Any]) -> None:
        """`compute` adds an ordinary node's results to what is known, and `read` reads a tensor."""
        self._compute, self._read, self._steps = compute, read, 0

    def run(self, node: Any, known: Known) -> None:
        self._count_step()
        try:
            if node.op_type not in OPERATORS:
                return self._compute(node, known)
            operands = [known[name] if name else None for name in node.input]
            attributes = {one.name: one for one in node.attribute}
            results = self._results(node.op_type, operands, attributes, known)
        except (LookupError, AttributeError) as error:
            raise ValueError(f"{node.op_type} '{label_of(node)}' is malformed: {error!r}") from None
        return known.update(zip(node.output, results, strict=False))

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise ValueError(f"its constant loops take more than the limit of {_MOST_STEPS} steps")

    def _results(
        self, op: str, operands: list[Any], attributes: dict[str, Any], known: Known
    ) -> list[Any]:
        if op == "If":
            return self._call(
                attributes["then_branch" if operands[0] else "else_branch"].g, [], known
            )
        if op == "Loop":
            return self._loop(attributes["body"].g, operands, known)
        if op in ("SequenceEmpty", "SequenceConstruct"):
            return [operands]
        sequence = list(operands[0])
        if op == "SequenceInsert":
            position = operands[2] if len(operands) > 2 else None
            sequence.insert(len(sequence) if position is None else position.item(), operands[1])
            return [sequence]
        if op == "ConcatFromSequence":
            stacks = "new_axis" in attributes and attributes["new_axis"].i
            return [_joined(np.stack if stacks else np.concatenate, sequence, attributes["axis"].i)]
        return [sequence[operands[1].item()] if op == "SequenceAt" else np.array(len(sequence))]

    def _call(self, body: Any, arguments: list[Any], outer: Known) -> list[Any]:
        own = {tensor.name: self._read(tensor) for tensor in body.initializer}
        known = ChainMap(
            own | {port.name: arguments[at] for at, port in enumerate(body.input)}, outer
        )
        for node in body.node:
            self.run(node, known)
        return [known[port.name] for port in body.output]

    def _loop(self, body: Any, operands: list[Any], known: Known) -> list[Any]:
        trips, condition, *carried = operands
        going, scans = np.array(True) if condition is None else condition, list[list[Any]]()
        while (trips is None or len(scans) < trips) and (condition is None or going):
            self._count_step()
            going, *results = self._call(body, [np.array(len(scans)), going, *carried], known)
            scans.append(results[len(carried) :])
            carried = results[: len(carried)]
        return [*carried, *(_joined(np.stack, list(scan), 0) for scan in zip(*scans, strict=True))]


def _joined(join: Callable[..., Any], parts: list[Any], axis: int) -> Any:
    check_size(sum(part.size for part in parts))
    return join(parts, axis)


def check_size(elements: int) -> None:
    if elements > MOST_ELEMENTS:
        raise ValueError(
            f"a tensor of a constant loop is past the limit of {MOST_ELEMENTS} elements"
        )
