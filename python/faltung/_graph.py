"""Building a network from operators that have the names, operands and attributes of ONNX's."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from faltung import _native, _tensors
from faltung._model import Model, Port, Shape


@dataclass(frozen=True)
class Value:
    """A tensor of one graph."""

    graph: Graph = field(repr=False)
    number: int


class Graph:
    """A network under construction. A call that raises an error has added no node."""

    def __init__(self) -> None:
        self._native = _native.Graph()
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []

    def input(self, name: str, shape: Shape | None = None, dtype: Any = "float32") -> Value:
        """In `shape`, None or a name stands for a size that each call chooses."""
        port = Port(name, _tensors.type_name(dtype), shape)
        number = self._native.input(name, port.dtype or "", port.sizes())
        self._inputs.append(port)
        return Value(self, number)

    def constant(self, array: Any) -> Value:
        """Copies the array."""
        return Value(self, self._native.constant(_tensors.as_tensor("the constant", array)))

    def add(self, op: str, /, *operands: Any, name: str = "", **attributes: Any) -> Value:
        """Adds a node. An operand is a Value, an array, or None if it is left out.

        A Python float counts as float32, and whole numbers as int64.
        """
        return self.add_many(op, 1, *operands, name=name, **attributes)[0]

    def add_many(
        self, op: str, results: int, /, *operands: Any, name: str = "", **attributes: Any
    ) -> list[Value]:
        """The same, for a node with several results."""
        given = [self._number_of(operand) for operand in operands]
        numbers = self._native.add(op, results, given, _plain(attributes), name)
        return [Value(self, number) for number in numbers]

    def output(self, name: str, value: Any, shape: Shape | None = None, dtype: Any = None) -> None:
        """`shape` and `dtype` are only passed on to `Model.outputs`."""
        port = Port(name, None if dtype is None else _tensors.type_name(dtype), shape)
        self._native.output(name, self._number_of(value))
        self._outputs.append(port)

    def compile(self) -> Model:
        """The graph stays as it is, and the model does not need it."""
        return Model(self._native.compile(), self._inputs, self._outputs)

    @staticmethod
    def operators() -> list[str]:
        return _native.Graph.operators()

    @staticmethod
    def missing(op: str, results: int, attributes: Mapping[str, Any]) -> list[str]:
        """All that keeps such a node from being added."""
        return _native.Graph.missing(op, results, _plain(attributes))

    def _number_of(self, operand: Any) -> int:
        if operand is None:
            return -1
        if isinstance(operand, Value):
            if operand.graph is not self:
                raise ValueError("an operand is a Value of another graph")
            return operand.number
        if type(operand) in (float, list, tuple):
            operand = np.asarray(operand)
            operand = operand.astype(np.float32) if operand.dtype.kind == "f" else operand
        return self.constant(operand).number


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    def plain(key: str, value: Any) -> Any:
        if isinstance(value, str):
            return value
        if isinstance(value, Real):
            return int(value) if isinstance(value, Integral) else float(value)
        if isinstance(value, Sequence) and all(isinstance(one, Integral) for one in value):
            return list(map(operator.index, value))
        return _tensors.as_tensor(f"the attribute {key}", value)

    return {key: plain(key, value) for key, value in attributes.items() if value is not None}


def rebuild(inputs: list[Port], outputs: list[Port], contents: tuple[Any, ...]) -> Model:
    """What a pickle of a model calls. Its name and arguments must stay as they are."""
    graph = Graph()
    input_numbers, constants, nodes, output_numbers = contents
    values = {number: graph.constant(array) for number, array in constants.items()}
    for port, number in zip(inputs, input_numbers, strict=True):
        values[number] = graph.input(port.name, port.shape, port.dtype)
    for op, name, operands, results, attributes in nodes:
        made = graph.add_many(op, len(results), *map(values.get, operands), name=name, **attributes)
        values.update(zip(results, made, strict=True))
    for port, number in zip(outputs, output_numbers, strict=True):
        graph.output(port.name, values[number], port.shape, port.dtype)
    return graph.compile()
