"""Registers the operators that only training graphs hold, in `torch.ops.faltung`.

A compiled step fuses them or calls `operations` itself. They also run by themselves, for tools such
as compiled autograd that take a graph before it is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from faltung._torch.compiler.layouts import hint
from faltung._torch.compiler.training import operations
from faltung._torch.compiler.training.loops import FusedLoop, Result, Window, copying_loop
from faltung._torch.compiler.training.memory import (
    Placement,
    mask_bytes,
    order_by_strides,
    strides_in,
)
from faltung._torch.geometry import Tensor

own = torch.ops.faltung

_WINDOW = "int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil_mode"
_ATTENTION = "Tensor q, Tensor k, Tensor v, Tensor? bias, float scale, bool is_causal"


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> None:
    name, arguments = schema.split("(", 1)
    torch.library.define(f"faltung::{name}", f"({arguments}", tags=torch.Tag.pt2_compliant_tag)
    torch.library.impl(f"faltung::{name}", "cpu", run)
    torch.library.register_fake(f"faltung::{name}", fake)


def _fake_like(tensor: Tensor, shape: Sequence[Any], dtype: Any = None) -> Tensor:
    order = order_by_strides([*map(hint, tensor.shape)], [*map(hint, tensor.stride())])
    return tensor.new_empty_strided(shape, strides_in(order, shape), dtype=dtype)


def _copying(result: Result, **more: Any) -> FusedLoop:
    placement = result.placement
    return FusedLoop(
        copying_loop(placement.order, placement.dtype == torch.float64), [result], **more
    )


def _max_pool(input: Tensor, *window: Any) -> tuple[Tensor, ...]:
    return (
        *_copying(Result(Placement.like(input), "pooled"), window=Window(*window))(None, input),
    )


def _fake_max_pool(input: Tensor, *window: Any) -> tuple[Tensor, ...]:
    shape = Window(*window).pooled(input.shape)
    return _fake_like(input, shape), _fake_like(input, shape, torch.uint8)


def _unpool(gradient: Tensor, winners: Tensor, shape: Sequence[int], *window: Any) -> Tensor:
    loop = _copying(Result(Placement.like(gradient)), window=Window(*window))
    return loop(shape, (gradient, winners))[0]


def _save_max_pool(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(output[1])
    ctx.settings = inputs[0].shape, *inputs[1:]


def _derive_max_pool(ctx: Any, gradient: Tensor, _: Any) -> tuple[Any, ...]:
    return own.unpool(gradient, *ctx.saved_tensors, *ctx.settings), *[None] * 5


def _pack_bits(mask: Tensor, order: Sequence[int]) -> Tensor:
    return _copying(Result(Placement(tuple(order), torch.uint8), "mask"))(None, mask)[0]


def _unpack_bits(bits: Tensor, shape: Sequence[int], order: Sequence[int]) -> Tensor:
    loop = _copying(Result(Placement(tuple(order), torch.bool)), masks={0: tuple(order)})
    return loop(shape, bits)[0]


def _fake_resample(input: Tensor, lengths: Any, sizes: Any, *settings: Any) -> Tensor:
    return _fake_like(input, (*input.shape[: -len(sizes)], *(lengths if settings[-1] else sizes)))


def _save_resample(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.settings = *inputs[1:-1], not inputs[-1]


def _derive_resample(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    return own.resample(gradient, *ctx.settings), *[None] * 5


define(f"max_pool(Tensor input, {_WINDOW}) -> (Tensor, Tensor)", _max_pool, _fake_max_pool)
define(
    f"unpool(Tensor gradient, Tensor winners, SymInt[] shape, {_WINDOW}) -> Tensor",
    _unpool,
    lambda gradient, _, shape, *__: _fake_like(gradient, shape),
)
define(
    "draw_bits(Tensor seed, SymInt count, float drop) -> Tensor",
    lambda *arguments: operations.draw_bits(Placement((0,), torch.uint8), *arguments),
    lambda seed, count, _: seed.new_empty(mask_bytes(count), dtype=torch.uint8),
)
define(
    "pack_bits(Tensor mask, int[] order) -> Tensor",
    _pack_bits,
    lambda mask, _: mask.new_empty(mask_bytes(mask.numel()), dtype=torch.uint8),
)
define(
    "unpack_bits(Tensor bits, SymInt[] shape, int[] order) -> Tensor",
    _unpack_bits,
    lambda bits, shape, order: bits.new_empty_strided(
        shape, strides_in(order, shape), dtype=torch.bool
    ),
)
define(
    "resample(Tensor input, SymInt[] lengths, SymInt[] sizes, str method, float[] settings, "
    "bool is_adjoint) -> Tensor",
    lambda input, *settings: operations.resample(Placement.like(input), input, *settings),
    _fake_resample,
)
define(
    f"attention({_ATTENTION}) -> Tensor",
    lambda q, *others: operations.attention(Placement.like(q), q, *others),
    lambda q, _, v, *__: _fake_like(q, (*q.shape[:-1], v.shape[-1])),
)
define(
    f"attention_gradients(Tensor gradient, {_ATTENTION}) -> (Tensor, Tensor, Tensor)",
    lambda *all: operations.attention_gradients([*map(Placement.like, all[1:4])], *all),
    lambda *all: tuple(_fake_like(one, one.shape) for one in all[1:4]),
)

torch.library.register_autograd("faltung::max_pool", _derive_max_pool, setup_context=_save_max_pool)
torch.library.register_autograd("faltung::resample", _derive_resample, setup_context=_save_resample)
