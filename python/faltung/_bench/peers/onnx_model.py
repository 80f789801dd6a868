"""Writes a convolution as an ONNX model with constant weights, for the runtimes that read one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from faltung._bench.implementation import Unsupported
from faltung._bench.problem import Array, Convolution

_OPSET = 20  # This is the first opset with Gelu.
_IR_VERSION = 9
_PADDING_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_ACTIVATIONS = {
    "relu": "Relu",
    "gelu": "Gelu",
    "hardswish": "HardSwish",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
}


@dataclass(frozen=True)
class Model:
    serialized: bytes
    inputs: dict[str, Array]
    output_name: str
    output: Array  # The runtime writes here, so that it allocates and copies nothing.
    result: Array  # A view of `output` with the channels on the second axis.


def make_model(conv: Convolution, *, channels_last: bool = False) -> Model:
    if conv.dtype != "float32":
        raise Unsupported("only float32")
    graph = _Graph(conv.rank, channels_last)
    y = _convolve(graph, graph.input("input", conv.input), conv)
    if conv.residual is not None:
        y = graph.node("Add", y, graph.input("residual", conv.residual))
    y = _activate(graph, y, conv)
    if pool := conv.pool:
        window = {"kernel_shape": pool.kernel_size, "strides": pool.stride}
        y = graph.node("MaxPool", y, **window, pads=pool.padding * 2, ceil_mode=pool.ceil_mode)
    return graph.finish(y, conv.out_shape)


def _convolve(graph: _Graph, x: str, conv: Convolution) -> str:
    lows, highs = zip(*conv.padding, strict=True)
    attributes = {"strides": conv.stride, "dilations": conv.dilation, "group": conv.groups}
    if conv.padding_mode == "zeros":
        attributes["pads"] = lows + highs
    else:
        widths = np.array([0, 0, *lows, 0, 0, *highs], np.int64)
        x = graph.node("Pad", x, widths, mode=_PADDING_MODES[conv.padding_mode])
    if conv.transposed:
        attributes["output_padding"] = conv.output_padding
    bias = conv.bias_vector(conv.out_channels)
    constants = [conv.weight] if bias is None else [conv.weight, bias]
    return graph.node("ConvTranspose" if conv.transposed else "Conv", x, *constants, **attributes)


def _activate(graph: _Graph, y: str, conv: Convolution) -> str:
    match conv.activation:
        case None:
            return y
        case "relu6":
            return graph.node("Clip", y, np.array(0, np.float32), np.array(6, np.float32))
        case "leaky_relu":
            return graph.node("LeakyRelu", y, alpha=conv.slope)
        case "silu":
            return graph.node("Mul", y, graph.node("Sigmoid", y))
        case name:
            return graph.node(_ACTIVATIONS[name], y)


def _aligned(shape: tuple[int, ...]) -> Array:
    """Returns an array that starts on a cache line, as the runtime's own allocator's would."""
    size = int(np.prod(shape))
    memory = np.empty(size + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size].reshape(shape)


def _declare(name: str, array: Array) -> Any:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


class _Graph:
    """Builds an ONNX graph.

    Channels-last data is transposed at both ends, which a runtime can fold into its layout.
    """

    def __init__(self, rank: int, channels_last: bool) -> None:
        self._channels_last = channels_last
        spatial = range(2, 2 + rank)
        self._to_memory = [0, *spatial, 1] if channels_last else [0, 1, *spatial]
        self._from_memory = np.argsort(self._to_memory).tolist()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, Array] = {}

    def input(self, name: str, array: Array) -> str:
        stored = array.transpose(self._to_memory)
        self._inputs[name] = _aligned(stored.shape)
        self._inputs[name][...] = stored
        return self._transpose(name, self._from_memory)

    def node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def finish(self, y: str, shape: tuple[int, ...]) -> Model:
        y = self._transpose(y, self._to_memory)
        output = _aligned(tuple(shape[axis] for axis in self._to_memory))
        inputs = [_declare(name, array) for name, array in self._inputs.items()]
        graph = helper.make_graph(
            self._nodes, "row", inputs, [_declare(y, output)], self._constants
        )
        opset = helper.make_opsetid("", _OPSET)
        model = helper.make_model(graph, opset_imports=[opset], ir_version=_IR_VERSION)
        result = output.transpose(self._from_memory)
        return Model(model.SerializeToString(), self._inputs, y, output, result)

    def _constant(self, array: Array) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _transpose(self, value: str, order: list[int]) -> str:
        return self.node("Transpose", value, perm=order) if self._channels_last else value
