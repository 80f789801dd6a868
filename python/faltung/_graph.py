"""Builds a network from operators that have the names, operands and attributes of ONNX's."""

from __future__ import annotations

import difflib
from typing import Any, NoReturn

import numpy as np

from faltung import _arguments, _native, _tensors
from faltung._model import Model
from faltung._ports import Port, Shape, checked_port


class Value:
    """A tensor of one `Graph`, whose methods make it and take it."""

    def __init__(self, graph: Graph, number: int, origin: str, /) -> None:
        self._graph, self._number, self._origin = graph, number, origin

    def __repr__(self) -> str:
        return f"<faltung.Value of {self._origin}>"


class Graph:
    """A network under construction, of operators with the operands and attributes of ONNX's.

    Declare each `input`, `add` the nodes, name each `output`, and `compile` it. A call that raises
    an error has added no node.
    """

    def __init__(self) -> None:
        self._native = _native.Graph()
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []

    def input(self, name: str, shape: Shape | None = None, dtype: Any = "float32") -> Value:
        """Declares an input. In `shape`, a number binds each call; None or a name is any size."""
        port = checked_port(name, shape, _tensors.type_name(dtype))
        number = self._native.input(name, port.dtype, port.shape)
        self._inputs.append(port)
        return Value(self, number, f"the input {name!r}")

    def constant(self, array: Any) -> Value:
        """Copies the array into the graph.

        `add` does so by itself; this is for one that nodes share.
        """
        return Value(self, self._constant("the constant", array), "a constant")

    def add(self, op: str, /, *operands: Any, name: str = "", **attributes: Any) -> Value:
        """Adds a node, and returns its result.

        Args:
            op: One of `Graph.operators()`.
            operands: Each is a Value, an array, or None if it is left out. A Python float counts
                as float32, and integers as int64.
            name: What profiles and errors call the node.
            attributes: The attributes of the ONNX operator, as in `pads=[1, 1, 1, 1]`. The body
                of an If, a Loop or a Scan is a Model.
        """
        return self.add_many(op, 1, *operands, name=name, **attributes)[0]

    def add_many(
        self, op: str, results: int, /, *operands: Any, name: str = "", **attributes: Any
    ) -> list[Value]:
        """Adds a node with that many results, and returns them. The other arguments are `add`'s."""
        op, name = _arguments.string("op", op), _arguments.string("name", name)
        results = _arguments.integer("results", results)
        given = [self._number_of(f"operand {at} of {op}", one) for at, one in enumerate(operands)]
        plain = {
            key: value._native if isinstance(value, Model) else value
            for key, value in attributes.items()
        }
        try:
            numbers = self._native.add(op, results, given, _tensors.as_attributes(plain), name)
        except ValueError:
            _check_operator(op)
            raise
        return [Value(self, number, op) for number in numbers]

    def output(self, name: str, value: Any, shape: Shape | None = None, dtype: Any = None) -> None:
        """Makes the value an output. `shape` and `dtype` are only passed on to `Model.outputs`."""
        port = checked_port(name, shape, None if dtype is None else _tensors.type_name(dtype))
        number = self._number_of(f"the output {name!r}", value)
        self._native.output(number, name, port.dtype, port.shape)
        self._outputs.append(port)

    def compile(self) -> Model:
        """Makes a model. The graph stays as it is, and the model does not need it."""
        return Model._of(self._native.compile())

    @staticmethod
    def operators() -> list[str]:
        """Returns the names of the operators that `add` takes."""
        return _native.Graph.operators()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Graph cannot be copied or pickled; the Model of its compile() can")

    def __repr__(self) -> str:
        return f"<faltung.Graph with the inputs {self._inputs} and the outputs {self._outputs}>"

    def _constant(self, role: str, array: Any) -> int:
        return self._native.constant(_tensors.as_tensor(role, array))

    def _number_of(self, role: str, operand: Any) -> int:
        if operand is None:
            return -1
        if isinstance(operand, Value):
            if operand._graph is not self:
                raise ValueError(f"{role} is a Value of another graph")
            return operand._number
        is_list = isinstance(operand, list | tuple)
        if isinstance(operand, str) or (is_list and any(isinstance(x, Value) for x in operand)):
            raise _arguments.mismatch(role, operand, "one Value, as `input` and `add` return it")
        if is_list or type(operand) is float:
            operand = np.asarray(operand)
            operand = operand.astype(np.float32) if operand.dtype.kind == "f" else operand
        return self._constant(role, operand)


def _check_operator(op: str) -> None:
    known = {name.lower(): name for name in Graph.operators()}
    if op not in known.values():
        close = difflib.get_close_matches(op.lower(), known, n=1)
        hint = f"did you mean '{known[close[0]]}'? " if close else ""
        raise ValueError(
            f"Faltung does not have the operator {op}; {hint}Graph.operators() lists all"
        ) from None
