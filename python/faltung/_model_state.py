"""A model as plain data, which is what its pickle holds. Every later release must read it.

Only operators and weights are stored, since the packed forms belong to one kind of CPU. Each value
of the graph is a number, and the state has these entries:

    inputs, outputs: A list of (number, name, shape, dtype).
    constants: A dict from numbers to arrays.
    nodes: A list of (operator, name, operands, results, attributes).
"""

from __future__ import annotations

import itertools
from typing import Any, TypeAlias

import numpy as np

from faltung import _native, _tensors
from faltung._ports import Port, sizes_of

State: TypeAlias = dict[str, Any]
Ports: TypeAlias = tuple[Port, ...]

_LEFT_OUT = -1  # This number stands for an optional operand that a node does not have.


def state_of(model: _native.Model, inputs: Ports, outputs: Ports) -> State:
    input_numbers, constants, nodes, output_numbers = model.contents()
    constants, views = _as_dense_arrays(constants)
    return {
        "inputs": _described(inputs, input_numbers),
        "constants": constants,
        "nodes": views + nodes,
        "outputs": _described(outputs, output_numbers),
    }


def compile_state(state: State) -> tuple[_native.Model, Ports, Ports]:
    """Returns the native model that a state describes, with its inputs and its outputs."""
    graph, inputs, outputs = _native.Graph(), [], []
    values = {_LEFT_OUT: _LEFT_OUT}  # This maps the state's numbers to those of the new graph.
    for number, array in state["constants"].items():
        values[number] = graph.constant(_tensors.as_tensor("the constant", array))
    for number, name, shape, dtype in state["inputs"]:
        inputs.append(Port(name, dtype, shape))
        values[number] = graph.input(name, dtype, sizes_of(inputs[-1]))
    for op, name, operands, results, attributes in state["nodes"]:
        given = [values[number] for number in operands]
        made = graph.add(op, len(results), given, _tensors.as_attributes(attributes), name)
        values.update(zip(results, made, strict=True))
    for number, name, shape, dtype in state["outputs"]:
        outputs.append(Port(name, dtype, shape))
        graph.output(name, values[number])
    return graph.compile(), tuple(inputs), tuple(outputs)


def _described(ports: Ports, numbers: list[int]) -> list[tuple[Any, ...]]:
    return [(at, p.name, p.shape, p.dtype) for at, p in zip(numbers, ports, strict=True)]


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
