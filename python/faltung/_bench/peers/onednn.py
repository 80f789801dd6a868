"""Runs oneDNN with weights packed beforehand, through the operators of PyTorch's compiler."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from faltung._bench.implementation import Implementation, Unsupported, Variants
from faltung._bench.peers.as_2d import build_as_2d
from faltung._bench.peers.pytorch import bias_tensor, chain, channels_last_tensor, steps_after
from faltung._bench.problem import Convolution, Product

if not torch.backends.mkldnn.is_available():
    raise ImportError("this build of PyTorch has no oneDNN")

VERSION = f"of PyTorch {torch.__version__}"

_OPERATORS = torch.ops.mkldnn


def variants(problem: Convolution | Product, threads: int) -> Variants:
    if isinstance(problem, Product):
        return {}
    torch.set_num_threads(threads)
    return {
        "channels-last": partial(build_as_2d, _channels_last, problem),
        "blocked": partial(build_as_2d, _blocked, problem),
    }


def _geometry(conv: Convolution) -> list[Any]:
    if conv.dtype != "float32":
        raise Unsupported("only float32")
    if not conv.evenly_zero_padded:
        raise Unsupported("only even padding with zeros")
    padding = [low for low, _ in conv.padding]
    output_padding = [conv.output_padding] if conv.transposed else []
    return [padding, *output_padding, conv.stride, conv.dilation, conv.groups]


def _channels_last(conv: Convolution) -> Implementation:
    geometry = _geometry(conv)
    if conv.transposed:
        pack = _OPERATORS._reorder_convolution_transpose_weight
        run = _OPERATORS._convolution_transpose_pointwise.default
    else:
        pack = _OPERATORS._reorder_convolution_weight
        run = _OPERATORS._convolution_pointwise.default
    weight = pack(torch.from_numpy(conv.weight), *geometry, conv.input.shape)
    fused = conv.activation == "relu" and conv.residual is None
    arguments: list[Any] = [
        weight,
        bias_tensor(conv),
        *geometry,
        "relu" if fused else "none",
        [],
        None,
    ]
    rest = steps_after(replace(conv, activation=None) if fused else conv, channels_last_tensor)
    steps = [lambda x: run(x, *arguments), *rest]
    return Implementation(chain(channels_last_tensor(conv.input), steps))


def _blocked(conv: Convolution) -> Implementation:
    """Input and output stay in oneDNN's own layout, as between two layers of a network."""
    geometry = _geometry(conv)
    if conv.transposed or conv.activation or conv.pool or conv.residual is not None:
        raise Unsupported("only forward convolutions without fused steps")
    pack = getattr(torch._C._nn, f"mkldnn_reorder_conv{conv.rank}d_weight")
    weight = pack(torch.from_numpy(conv.weight).to_mkldnn(), *geometry, conv.input.shape)
    bias = bias_tensor(conv)
    arguments: list[Any] = [weight, None if bias is None else bias.to_mkldnn(), *geometry]
    call = partial(torch.mkldnn_convolution, _as_layer_output(conv), *arguments)
    return Implementation(call, to_numpy=lambda result: result.to_dense().numpy())


def _as_layer_output(conv: Convolution) -> Any:
    """Only a layer's result gets the blocked layout, so the input goes through an identity."""
    x = torch.from_numpy(conv.input).to_mkldnn()
    channels, ones = conv.input.shape[1], [1] * conv.rank
    if channels % 8:  # The kernels of a first layer read plain channels.
        return x
    identity = torch.ones(channels, 1, *ones).to_mkldnn()
    return torch.mkldnn_convolution(x, identity, None, [0] * conv.rank, ones, ones, channels)
