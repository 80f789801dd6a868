"""Runs ncnn in float32, with input and output in its packed layout, as between two layers."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import ncnn
import numpy as np

from faltung._bench.implementation import Implementation, Unsupported, Variants
from faltung._bench.peers.as_2d import build_as_2d
from faltung._bench.problem import Array, Convolution, Product

VERSION = ncnn.__version__

_KEEP_PACKED = 1  # With this `type`, an extraction leaves its result in the packed layout.
_FLOAT32_TAG = bytes(4)  # This tag precedes the weights in a model file.
_ACTIVATIONS = {None: "", "relu": "9=1", "relu6": "9=3 -23310=2,0.0,6.0", "sigmoid": "9=4"}


def variants(problem: Convolution | Product, threads: int) -> Variants:
    if isinstance(problem, Product):
        return {}
    # ncnn's 2-D layers have Winograd and im2col kernels that the 1-D ones lack.
    build = partial(_implementation, threads=threads)
    ways: Variants = {"": partial(build, problem)}
    if problem.rank == 1:
        ways["as-2d"] = partial(build_as_2d, build, problem)
    return ways


def _implementation(conv: Convolution, threads: int) -> Implementation:
    if conv.dtype != "float32":
        raise Unsupported("only float32")
    if conv.padding_mode != "zeros":
        raise Unsupported("only padding with zeros")
    if conv.pool or conv.residual is not None or conv.activation not in _ACTIVATIONS:
        raise Unsupported("not these fused steps")
    network = _Network(conv, threads)
    return Implementation(network.run, network.unpack)


class _Network:
    """A network of the layer, after an identity that gives the input this CPU's packing."""

    def __init__(self, conv: Convolution, threads: int) -> None:
        self._images: list[Any] = []
        self._outputs: list[Any] = []
        # With pools of its own, a network copies each result out of them.
        self._pools = (ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator())
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads = threads
        options.blob_allocator, options.workspace_allocator = self._pools
        for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(options, f"use_{option}", False)
        self._load(conv)
        self._images = [self._extract("input", ncnn.Mat(x).clone(), "packed") for x in conv.input]

    def __del__(self) -> None:
        # All of these give memory back to the pools, so they must go first.
        self._outputs.clear()
        self._images.clear()
        self._net.clear()

    def run(self) -> None:
        self._outputs.clear()
        self._outputs.extend(self._extract("packed", image, "output") for image in self._images)

    def unpack(self, _: None) -> Array:
        return np.stack([np.array(ncnn.convert_packing(output, 1)) for output in self._outputs])

    def _load(self, conv: Convolution) -> None:
        layers = ["Input input 0 1 input", "Dropout pack 1 1 input packed", _layer(conv)]
        with tempfile.TemporaryDirectory() as folder:
            description, weights = Path(folder, "net.param"), Path(folder, "net.bin")
            description.write_text("\n".join(["7767517", "3 3", *layers, ""]))
            with weights.open("wb") as file:
                file.write(_FLOAT32_TAG)
                _outputs_first(conv).tofile(file)
                if (bias := conv.bias_vector(conv.out_channels)) is not None:
                    bias.tofile(file)
            if self._net.load_param(str(description)) or self._net.load_model(str(weights)):
                raise RuntimeError("ncnn could not load the layer")

    def _extract(self, source: str, value: Any, target: str) -> Any:
        extractor, result = self._net.create_extractor(), ncnn.Mat()
        extractor.input(source, value)
        if status := extractor.extract(target, result, _KEEP_PACKED):
            raise RuntimeError(f"ncnn returned {status}")
        return result


def _outputs_first(conv: Convolution) -> Array:
    if not conv.transposed:
        return conv.weight
    grouped = conv.weight.reshape(conv.groups, -1, *conv.weight.shape[1:])
    return np.ascontiguousarray(grouped.swapaxes(1, 2))


def _layer(conv: Convolution) -> str:
    """Returns the layer's line in ncnn's format, whose keys are numbers."""
    lows, highs = zip(*conv.padding, strict=True)
    per_axis = {  # Each triple holds ncnn's keys for width, height and depth.
        (1, 11, 21): conv.kernel,
        (2, 12, 22): conv.dilation,
        (3, 13, 23): conv.stride,
        (4, 14, 24): lows,
        (15, 16, 17): highs,
    }
    if conv.transposed:
        per_axis[18, 19, 20] = conv.output_padding
    values = {0: conv.out_channels, 5: int(conv.bias is not None), 6: conv.weight.size}
    values[7] = conv.groups
    for keys, sizes in per_axis.items():
        values.update(zip(keys, reversed(sizes), strict=False))
    kind = "Deconvolution" if conv.transposed else "Convolution"
    kind += "DepthWise" if conv.groups > 1 else ""
    kind += "" if conv.rank == 2 else f"{conv.rank}D"
    settings = " ".join(f"{key}={value}" for key, value in values.items())
    return f"{kind} layer 1 1 packed output {settings} {_ACTIVATIONS[conv.activation]}"
