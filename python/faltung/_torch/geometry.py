"""The shapes and memory formats of a convolution. Sizes may be symbolic."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

Tensor: TypeAlias = Any
Shape: TypeAlias = Sequence[int]


class Geometry(NamedTuple):
    """The geometry of a convolution: the first fields of `ConvSettings`, in any of their forms."""

    stride: Any
    padding: Any
    dilation: Any
    groups: int
    padding_mode: str
    transposed: bool
    output_padding: Any

    def explicit(self, weight_shape: Shape) -> Geometry:
        """Returns a copy with a number for each spatial axis, and (low, high) pairs of padding."""
        kernel = weight_shape[2:]
        stride = _for_each_axis("stride", self.stride, len(kernel), least=1)
        dilation = _for_each_axis("dilation", self.dilation, len(kernel), least=1)
        extra = _for_each_axis("output_padding", self.output_padding, len(kernel), least=0)
        if not isinstance(self.padding, str):
            parts = _repeated("padding", self.padding, len(kernel))
            padding = tuple(_for_each_axis("padding", part, 2, least=0) for part in parts)
        elif self.padding == "valid":
            padding = ((0, 0),) * len(kernel)
        elif self.padding == "same" and all(step == 1 for step in stride):
            spans = [gap * (size - 1) for gap, size in zip(dilation, kernel, strict=True)]
            padding = tuple((span // 2, span - span // 2) for span in spans)
        else:
            raise ValueError(
                f"padding is '{self.padding}'; it must be 'valid', numbers, "
                "or 'same', which needs a stride of 1"
            )
        return Geometry(
            stride, padding, dilation, self.groups, self.padding_mode, self.transposed, extra
        )

    def output_shape(self, input_shape: Shape, weight_shape: Shape) -> tuple[int, ...]:
        rank = len(weight_shape) - 2
        if rank < 1 or len(input_shape) - rank not in (1, 2):
            raise ValueError(
                f"input has the shape {tuple(input_shape)}, "
                f"which does not go with a weight of {tuple(weight_shape)}"
            )
        stride, padding, dilation, groups, _, transposed, extra = self.explicit(weight_shape)
        channels = weight_shape[0] if transposed else weight_shape[1] * groups
        if input_shape[-rank - 1] != channels:
            raise ValueError(f"input has {input_shape[-rank - 1]} channels; weight has {channels}")
        shape = [*input_shape[: -rank - 1]]
        shape.append(weight_shape[1] * groups if transposed else weight_shape[0])
        for axis, size in enumerate(input_shape[-rank:]):
            span, margin = dilation[axis] * (weight_shape[2 + axis] - 1), sum(padding[axis])
            if transposed:
                shape.append((size - 1) * stride[axis] + span + extra[axis] - margin + 1)
            else:
                shape.append((size + margin - span - 1) // stride[axis] + 1)
            if shape[-1] < 1:
                raise ValueError(f"the result would have no elements on spatial axis {axis}")
        return tuple(shape)


def _repeated(name: str, value: Any, count: int) -> tuple[Any, ...]:
    is_sequence = isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0
    values = tuple(value) if is_sequence else (value,)
    if len(values) not in (1, count):
        raise ValueError(f"{name} has {len(values)} values; it must have 1 or {count}")
    return values * count if len(values) == 1 else values


def _for_each_axis(name: str, value: Any, count: int, least: int) -> tuple[int, ...]:
    numbers = tuple(
        one if isinstance(one, (int, torch.SymInt)) else operator.index(one)
        for one in _repeated(name, value, count)
    )
    if any(number < least for number in numbers):
        raise ValueError(f"{name} is {value}; it must be at least {least}")
    return numbers


def dense_strides(shape: Shape, rank: int, channels_last: bool) -> tuple[int, ...]:
    """Returns the strides of a dense array that ends in its channels and `rank` spatial axes."""
    inwards = list(range(len(shape)))
    if channels_last:
        inwards.append(inwards.pop(-rank - 1))
    strides, stride = [0] * len(shape), 1
    for axis in reversed(inwards):
        strides[axis], stride = stride, stride * torch.sym_max(shape[axis], 1)
    return tuple(strides)


def is_channels_last(tensor: Tensor, rank: int) -> bool:
    """Whether the channels lie closer together than the pixels, which is Faltung's rule."""
    if tensor.ndim <= rank:
        return False
    shape, strides = tensor.shape, tensor.stride()
    channel = strides[-rank - 1]
    pixels = [strides[axis] for axis in range(-rank, 0) if shape[axis] != 1]
    if not pixels or shape[-rank - 1] <= 1 or channel == 0:
        return False
    return all(pixel > channel for pixel in pixels)


def suggests_channels_last(tensor: Tensor) -> bool:
    """Whether a batch is channels-last by PyTorch's rule, which also reads strides of unit axes."""
    shape, strides = tensor.shape, tensor.stride()
    least = strides[1] * shape[1]
    if least == 0:
        return False
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return bool(shape[0] > 0 and strides[0] >= least and least != strides[1])
