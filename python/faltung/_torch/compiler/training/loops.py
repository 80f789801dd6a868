"""Runs fused loops on tensors. src/training/loop.hpp tells what a loop is."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils.dlpack import to_dlpack

from faltung import _native
from faltung._torch.compiler.training.memory import Order, Placement, mask_bytes
from faltung._torch.geometry import Tensor
from faltung._torch_interop.threads import on_torch_threads

Sizes = tuple[int, ...]


class Window(NamedTuple):
    """The windows of a max-pool, along the last axes."""

    kernel: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    ceil_mode: bool

    def overlaps(self) -> bool:
        return any((kernel - 1) * gap >= stride for kernel, stride, _, gap in self.axes(0))

    def axes(self, rank: int) -> list[tuple[int, int, int, int]]:
        return [(1, 1, 0, 1)] * (rank - len(self.kernel)) + [*zip(*self[:4], strict=True)]

    def pooled(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        """Returns the shape of the result. The sizes may be symbolic."""
        sizes, first = [], len(shape) - len(self.kernel)
        for size, (kernel, stride, padding, gap) in zip(shape[first:], self.axes(0), strict=True):
            last = size + 2 * padding - (kernel - 1) * gap - 1
            if self.ceil_mode:  # The last window must start before the padding does.
                last = torch.sym_min(last + stride - 1, size + padding - 1)
            sizes.append(last // stride + 1)
        return (*shape[:first], *sizes)


class Result(NamedTuple):
    """An output of a loop."""

    placement: Placement
    kind: str = "elements"  # It may also be "mask", "pooled" or "reduced".
    axes: Sizes = ()  # These are reduced.
    keeps_axes: bool = True
    replaces: int | None = None  # The result is written over the input of this number.


def exported(tensor: Tensor) -> Any:
    return to_dlpack(tensor.resolve_neg() if tensor.is_neg() else tensor)


def _broadcast(values: Sequence[Any]) -> Sizes:
    shapes = [value.shape for value in values if isinstance(value, torch.Tensor)]
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(s)) + tuple(s) for s in shapes), strict=True)))


@dataclass(eq=False)
class FusedLoop:
    """Takes a shape, or None for that of the inputs, and then the inputs. Returns a list.

    If the first result is pooled, the pool's winners follow all results. With a window but no such
    result, the first input is a pair: the gradient of the pool's result, and its winners.
    """

    loop: _native.Loop
    results: Sequence[Result]
    masks: dict[int, Order] = field(default_factory=dict)  # These inputs are bits.
    window: Window | None = None

    def __call__(self, shape: Any, *values: Any) -> list[Tensor]:
        shape = _broadcast(values) if shape is None else tuple(shape)
        inputs = [exported(one) if isinstance(one, torch.Tensor) else one for one in values]
        for at, order in self.masks.items():
            inputs[at] = inputs[at], order
        tensors: list[Tensor] = []
        outputs: list[Any] = []
        for result in self.results:
            tensor, output = self._allocate(result, shape, values)
            tensors.append(tensor)
            outputs.append(output)
        if self.window is None:
            on_torch_threads(self.loop.run, shape, inputs, outputs)
            return tensors
        if self.results[0].kind == "pooled":
            hidden = self.results[0].placement._replace(dtype=torch.uint8, is_visible=False)
            tensors.append(hidden.empty(tuple(tensors[0].shape)))
            run, pool = self.loop.run_and_pool, (tensors[0], tensors[-1])
        else:
            run, pool, inputs[0] = self.loop.unpool_and_run, values[0], None
        axes = self.window.axes(len(shape))
        on_torch_threads(run, shape, inputs, outputs, axes, *map(exported, pool))
        return tensors

    def _allocate(self, result: Result, shape: Sizes, values: Sequence[Any]) -> tuple[Tensor, Any]:
        """Returns a result's tensor, and the operand that the loop takes for it."""
        placement, kind, axes, keeps_axes, replaces = result
        if kind == "elements":
            tensor = placement.empty(shape) if replaces is None else values[replaces]
            return tensor, to_dlpack(tensor)
        if kind == "reduced":
            tensor = placement.empty(tuple([1 if at in axes else n for at, n in enumerate(shape)]))
            return tensor if keeps_axes else tensor.squeeze(axes), to_dlpack(tensor)
        if kind == "mask":
            tensor = placement.allocate((mask_bytes(math.prod(shape)),), (1,), torch.uint8)
            return tensor, (to_dlpack(tensor), placement.order)
        assert self.window is not None
        return placement.empty(self.window.pooled(shape)), None


@cache
def copying_loop(order: Order, is_double: bool) -> _native.Loop:
    return _native.Loop(is_double, order, 1, [], [(0, "elements")])


def copy_into(to: Tensor, source: Tensor, order: Order) -> None:
    loop = copying_loop(order, to.dtype == torch.float64)
    on_torch_threads(loop.run, to.shape, [exported(source)], [to_dlpack(to)])
