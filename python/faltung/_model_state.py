"""A model as plain data, which is what its pickle holds. Every later release must read it.

Only operators and weights are stored, since the packed forms belong to one kind of CPU. Each value
of the graph is a number, and the state has these entries:

    inputs, outputs: A list of (number, name, shape, dtype).
    constants: A dict from numbers to arrays.
    nodes: A list of (operator, name, operands, results, attributes). An attribute that is a
        dict is the state of a body.
"""

from __future__ import annotations

import itertools
from typing import Any, TypeAlias

import numpy as np

from faltung import _native, _tensors

State: TypeAlias = dict[str, Any]

_LEFT_OUT = -1  # This number stands for an optional operand that a node does not have.


def state_of(model: _native.Model) -> State:
    input_numbers, constants, nodes, output_numbers = model.contents()
    constants, views = _as_dense_arrays(constants)
    for *_, attributes in nodes:
        attributes |= _with_bodies(attributes, _native.Model, state_of)
    return {
        "inputs": _described(model.inputs(), input_numbers),
        "constants": constants,
        "nodes": views + nodes,
        "outputs": _described(model.outputs(), output_numbers),
    }


def compile_state(state: State) -> _native.Model:
    graph = _native.Graph()
    values = {_LEFT_OUT: _LEFT_OUT}  # This maps the state's numbers to those of the new graph.
    for number, array in state["constants"].items():
        values[number] = graph.constant(_tensors.as_tensor("the constant", array))
    for number, name, shape, dtype in state["inputs"]:
        values[number] = graph.input(name, dtype, shape)
    for op, name, operands, results, attributes in state["nodes"]:
        given = [values[number] for number in operands]
        plain = _tensors.as_attributes(_with_bodies(attributes, dict, compile_state))
        values.update(zip(results, graph.add(op, len(results), given, plain, name), strict=True))
    for number, name, shape, dtype in state["outputs"]:
        graph.output(values[number], name, dtype, shape)
    return graph.compile()


def _with_bodies(attributes: dict[str, Any], kind: type, convert: Any) -> dict[str, Any]:
    return {key: convert(one) if isinstance(one, kind) else one for key, one in attributes.items()}


def _described(ports: list[tuple[Any, ...]], numbers: list[int]) -> list[tuple[Any, ...]]:
    return [
        (number, name, None if shape is None else tuple(shape), dtype)
        for number, (name, dtype, shape) in zip(numbers, ports, strict=True)
    ]


def _as_dense_arrays(constants: dict[int, Any]) -> tuple[dict[int, Any], list[tuple[Any, ...]]]:
    """Returns dense arrays, and the nodes that make the other constants as views of those.

    A pickle drops an array's strides, and a weight's strides decide the order of a sum.
    """
    dense, nodes = {}, []
    unused = itertools.count(_LEFT_OUT - 1, -1)
    for number, array in constants.items():
        if array.flags.c_contiguous:
            dense[number] = array
            continue
        stored, turned, sizes = itertools.islice(unused, 3)
        once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        order = np.argsort(-np.abs(once.strides), kind="stable")
        dense[stored], dense[sizes] = once.transpose(order), np.array(array.shape, np.int64)
        nodes.append(("Transpose", "", [stored], [turned], {"perm": np.argsort(order).tolist()}))
        nodes.append(("Expand", "", [turned, sizes], [number], {}))
    return dense, nodes
