"""Runs a 1-D convolution as a 2-D one of height 1, for peers whose best kernels need images."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from faltung._bench.implementation import Implementation
from faltung._bench.problem import Convolution, Pool


def build_as_2d(
    build: Callable[[Convolution], Implementation], conv: Convolution
) -> Implementation:
    if conv.rank != 1:
        return build(conv)
    implementation = build(_with_unit_height(conv))
    return replace(implementation, to_numpy=lambda result: implementation.to_numpy(result)[:, :, 0])


def _with_unit_height(conv: Convolution) -> Convolution:
    pool = conv.pool
    if pool:
        pool = Pool((1, *pool.kernel_size), (1, *pool.stride), (0, *pool.padding), pool.ceil_mode)
    batch, channels, width = conv.out_shape
    return replace(
        conv,
        input=conv.input[:, :, None],
        weight=conv.weight[:, :, None],
        residual=None if conv.residual is None else conv.residual[:, :, None],
        out_shape=(batch, channels, 1, width),
        stride=(1, *conv.stride),
        padding=((0, 0), *conv.padding),
        dilation=(1, *conv.dilation),
        output_padding=(0, *conv.output_padding),
        pool=pool,
    )
