"""The gradients of a convolution. The keywords describe the forward convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from faltung import _calls, _native
from faltung._arguments import flag
from faltung._arrays import Array
from faltung._dispatch import run_differentiable
from faltung._steps import Padding, PerAxis


def conv_grad_input(
    grad_output: Array,
    weight: Any,
    input_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    transposed: bool = False,
    output_padding: PerAxis = 0,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """Returns the input's gradient, as `torch.nn.grad.conv2d_input` does, for any rank.

    Args:
        grad_output: The gradient with respect to the convolution's result. The returned array is
            of its kind and type, and channels-last if it is.
        weight: The convolution's weight. Its shape gives the number of dimensions.
        input_shape: ([batch,] in, spatial...).
        transposed: Whether the convolution was one of the `conv_transpose` functions.
        out: Receives the result and is returned.
        accumulate: Adds the result to `out`, which is otherwise never read.
    """
    transposed, accumulate = flag("transposed", transposed), flag("accumulate", accumulate)
    geometry = (stride, padding, dilation, groups, padding_mode, transposed, output_padding)
    settings = (*geometry, None, None, input_shape, accumulate)
    arrays = (grad_output, weight, None, None, out)
    result: Array = run_differentiable(
        "conv_grad_input", _native.grad_input, _calls.GRAD_INPUT, arrays, settings
    )
    return result


def conv_grad_weight(
    grad_output: Array,
    input: Any,
    weight_shape: Sequence[int],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    transposed: bool = False,
    output_padding: PerAxis = 0,
    out: Array | None = None,
    accumulate: bool = False,
) -> Array:
    """Returns the weight's gradient, summed over the batch. A new array is in row order.

    `conv_grad_input` describes the arguments.
    """
    transposed, accumulate = flag("transposed", transposed), flag("accumulate", accumulate)
    geometry = (stride, padding, dilation, groups, padding_mode, transposed, output_padding)
    settings = (*geometry, None, None, weight_shape, accumulate)
    arrays = (grad_output, input, None, None, out)
    result: Array = run_differentiable(
        "conv_grad_weight", _native.grad_weight, _calls.GRAD_WEIGHT, arrays, settings
    )
    return result


def conv_grad_bias(
    grad_output: Array, *, channel_axis: int = 1, out: Array | None = None, accumulate: bool = False
) -> Array:
    """Returns the sum over all axes but `channel_axis`, which is 0 without a batch axis."""
    settings = (channel_axis, flag("accumulate", accumulate))
    arrays = (grad_output, None, None, None, out)
    result: Array = run_differentiable(
        "conv_grad_bias", _native.grad_bias, _calls.GRAD_BIAS, arrays, settings
    )
    return result
