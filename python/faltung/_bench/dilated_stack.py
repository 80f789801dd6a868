"""A causal stack of dilated layers, as in WaveNet: its definition, and its ONNX models.

Each layer computes x + relu(conv(x) + bias). One model takes a whole signal. The others take one
chunk and each layer's history, and return the new histories too, as is done by hand for a runtime
that has no streams.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from faltung._bench.problem import Array, Shape

_TAPS = 3
_DILATIONS = tuple(2**level for level in range(10))
_OPSET, _IR_VERSION = 20, 9


@dataclass(frozen=True)
class Layer:
    weight: Array
    bias: Array
    dilation: int

    @property
    def history(self) -> int:
        """The number of earlier samples that an output reads."""
        return (_TAPS - 1) * self.dilation


def draw(channels: int) -> list[Layer]:
    rng, scale = np.random.default_rng(0), 0.5 * (_TAPS * channels) ** -0.5
    return [
        Layer(
            scale * rng.standard_normal((channels, channels, _TAPS), np.float32),
            0.1 * rng.standard_normal(channels, np.float32),
            dilation,
        )
        for dilation in _DILATIONS
    ]


def by_definition(layers: list[Layer], signal: Array) -> Array:
    x, length = signal.astype(np.float64), signal.shape[-1]
    for layer in layers:
        padded = np.pad(x, [(0, 0), (0, 0), (layer.history, 0)])
        sums = sum(
            layer.weight[..., tap] @ padded[..., tap * layer.dilation :][..., :length]
            for tap in range(_TAPS)
        )
        x += np.maximum(sums + layer.bias[:, None], 0)
    return x


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def window(self, x: str, start: int, length: int) -> str:
        return self.node("Slice", x, *np.array([[start], [start + length], [-1]], np.int64))

    def _constant(self, array: Array) -> str:
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return str(self._constants[-1].name)

    def serialized(self, *ports: Mapping[str, Sequence[int | str]]) -> bytes:
        """Takes the shapes of the inputs, and then those of the outputs."""
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, side[name]) for name in side]
            for side in ports
        )
        graph = helper.make_graph(self._nodes, "stack", inputs, outputs, self._constants)
        opset = helper.make_opsetid("", _OPSET)
        model = helper.make_model(graph, opset_imports=[opset], ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())


def whole_model(layers: list[Layer]) -> bytes:
    graph, x = _Graph(), "signal"
    for layer in layers:
        geometry = {"dilations": [layer.dilation], "pads": [layer.history, 0]}
        sums = graph.node("Conv", x, layer.weight, layer.bias, **geometry)
        x = graph.node("Add", x, graph.node("Relu", sums))
    shape: tuple[int | str, ...] = (1, layers[0].bias.size, "time")
    return graph.serialized({"signal": shape}, {x: shape})


def _dilated(graph: _Graph, joined: str, layer: Layer, chunk: int) -> str:
    return graph.node("Conv", joined, layer.weight, layer.bias, dilations=[layer.dilation])


def _windows(graph: _Graph, joined: str, layer: Layer, chunk: int) -> str:
    """Stacks the taps' windows as channels, for a kernel of one tap."""
    windows = (graph.window(joined, tap * layer.dilation, chunk) for tap in range(_TAPS))
    weight = layer.weight.transpose(0, 2, 1).reshape(layer.bias.size, -1, 1)
    return graph.node("Conv", graph.node("Concat", *windows, axis=1), weight, layer.bias)


# Each form computes a layer's sums from its history joined with the chunk. Neither always wins.
FORMS = {"dilated": _dilated, "windows": _windows}


def model_with_state(layers: list[Layer], chunk: int, form: str) -> bytes:
    """The first input and output are the chunk's. The others are the histories, in like order."""
    graph, x, channels = _Graph(), "chunk", layers[0].bias.size
    old: dict[str, Shape] = {}
    new: dict[str, Shape] = {}
    for number, layer in enumerate(layers):
        history = f"history{number}"
        joined = graph.node("Concat", history, x, axis=2)
        kept = graph.window(joined, chunk, layer.history)
        old[history] = new[kept] = (1, channels, layer.history)
        x = graph.node("Add", x, graph.node("Relu", FORMS[form](graph, joined, layer, chunk)))
    shape = (1, channels, chunk)
    return graph.serialized({"chunk": shape} | old, {x: shape} | new)
