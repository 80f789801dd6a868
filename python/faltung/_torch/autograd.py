"""Defines the convolution, its three gradients and the product, each with its derivatives.

A convolution and its gradients with respect to input and weight are the three partial derivatives
of one trilinear form, so each is differentiated by the other two, to any order. Autograd itself
sums a gradient over the axes along which its operand was broadcast.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from faltung import _options
from faltung._steps import Activation
from faltung._torch import kernels, operators, portable, routes
from faltung._torch.geometry import Tensor, is_channels_last

Gradients = tuple[Tensor | None, ...]

# These activations stay fused where a gradient is needed, since their result gives their slope.
_FROM_RESULT: dict[Activation, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda gradient, result: torch.ops.aten.threshold_backward(gradient, result, 0),
    "sigmoid": torch.ops.aten.sigmoid_backward,
    "tanh": torch.ops.aten.tanh_backward,
}


def stays_fused(activation: Activation) -> bool:
    return activation is None or (isinstance(activation, str) and activation in _FROM_RESULT)


class Operation:
    """A differentiable operation.

    It takes the arguments of the function of its name in `kernels`, and runs by the cheapest route
    that is right.
    """

    def __init__(
        self, name: str, save: Callable[..., None], derive: Callable[[Any, Tensor], Gradients]
    ) -> None:
        self.kernel = kernel = getattr(kernels, name)
        self.operator, self.portable = getattr(operators, name), getattr(portable, name)

        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
            ctx.options = _options.snapshot()
            save(ctx, output, *inputs)

        def forward(ctx: Any, *inputs: Any) -> Tensor:
            ctx.set_materialize_grads(False)  # An optimiser treats zeros and None differently.
            setup_context(ctx, inputs, output := kernel(*inputs))
            return output

        def backward(ctx: Any, gradient: Tensor) -> Gradients:
            gradients: Gradients = ()
            if gradient is not None:
                gradients = _options.call_under(ctx.options, derive, ctx, gradient)
            return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))

        # In eager mode an autograd Function costs a fraction of what the dispatcher does.
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        title = "Faltung" + name.title().replace("_", "")
        self.function: Any = type(title, (torch.autograd.Function,), methods)
        torch.library.register_autograd(
            f"faltung::{name}",
            backward,
            setup_context=lambda ctx, inputs, output: setup_context(
                ctx, operators.unflatten[name](*inputs), output
            ),
        )

    def __call__(self, *arguments: Any) -> Tensor:
        operands = arguments[:4]  # The tensors come first.
        if routes.is_direct(operands):
            return self.direct(*arguments)
        return (self.operator if routes.takes_operators(operands) else self.portable)(*arguments)

    def direct(self, *arguments: Any) -> Tensor:
        if routes.wants_gradient(arguments[:4]):
            return self.function.apply(*arguments)
        return self.kernel(*arguments)

    def as_gradient(self, *arguments: Any) -> Tensor:
        """Runs the operation in a backward pass, even if a forced algorithm refuses it.

        An algorithm that was forced on the forward pass need not suit its gradients.
        """
        try:
            return self(*arguments)
        except ValueError:
            if not _options.forces_algorithm():
                raise
        with _options.options(algorithm="auto"):
            return self(*arguments)


def _save_factors(ctx: Any, first: Tensor, second: Tensor, result: Tensor | None = None) -> None:
    """Saves each factor only if the gradient of the other is needed."""
    needs = ctx.needs_input_grad
    ctx.save_for_backward(first if needs[1] else None, second if needs[0] else None, result)
    ctx.shapes = first.shape, second.shape


def _save_fused(
    ctx: Any, first: Tensor, second: Tensor, result: Tensor, activation: Activation
) -> None:
    if not stays_fused(activation):
        raise NotImplementedError(
            f"the operator keeps too little to differentiate the activation {activation!r}; "
            "apply it to the operator's result, as Faltung's functions do"
        )
    _save_factors(ctx, first, second, None if activation is None else result)
    ctx.activation = activation


def _before_activation(ctx: Any, gradient: Tensor, result: Tensor | None) -> Tensor:
    return gradient if result is None else _FROM_RESULT[ctx.activation](gradient, result)


def _prefers_channels_last(tensor: Tensor, rank: int) -> bool:
    """Whether the gradient of this operand should be channels-last.

    A gradient in its operand's format becomes its `.grad` without a copy.
    """
    return not tensor.is_contiguous() and is_channels_last(tensor, rank)


def _save_conv(ctx: Any, result: Tensor, input: Tensor, weight: Tensor, *others: Any) -> None:
    _, _, ctx.geometry, activation, channels_last = others
    _save_fused(ctx, input, weight, result, activation)
    rank = weight.ndim - 2
    if channels_last is None:
        channels_last = _prefers_channels_last(result, rank)
    ctx.formats = channels_last, _prefers_channels_last(weight, rank)


def _derive_conv(ctx: Any, gradient: Tensor) -> Gradients:
    input, weight, result = ctx.saved_tensors
    gradient = _before_activation(ctx, gradient, result)
    needs, shapes, geometry, formats = ctx.needs_input_grad, ctx.shapes, ctx.geometry, ctx.formats
    of_input = of_weight = of_bias = None
    if needs[0]:
        of_input = conv_grad_input.as_gradient(gradient, weight, shapes[0], geometry, formats[0])
    if needs[1]:
        of_weight = conv_grad_weight.as_gradient(gradient, input, shapes[1], geometry, formats[1])
    if needs[2]:
        of_bias = conv_grad_bias.as_gradient(gradient, int(len(shapes[0]) == len(shapes[1])))
    return of_input, of_weight, of_bias, gradient if needs[3] else None


def _save_gradient(ctx: Any, _: Tensor, grad_output: Tensor, other: Tensor, *rest: Any) -> None:
    _save_factors(ctx, grad_output, other)
    ctx.geometry = rest[1]


def _derive_grad_input(ctx: Any, input: Tensor) -> Gradients:
    grad_output, weight, _ = ctx.saved_tensors
    needs, shape, geometry = ctx.needs_input_grad, ctx.shapes[1], ctx.geometry
    return (
        conv.as_gradient(input, weight, None, None, geometry, None, None) if needs[0] else None,
        conv_grad_weight.as_gradient(grad_output, input, shape, geometry, None)
        if needs[1]
        else None,
    )


def _derive_grad_weight(ctx: Any, weight: Tensor) -> Gradients:
    grad_output, input, _ = ctx.saved_tensors
    needs, shape, geometry = ctx.needs_input_grad, ctx.shapes[1], ctx.geometry
    return (
        conv.as_gradient(input, weight, None, None, geometry, None, None) if needs[0] else None,
        conv_grad_input.as_gradient(grad_output, weight, shape, geometry, None)
        if needs[1]
        else None,
    )


def _save_grad_bias(ctx: Any, _: Tensor, grad_output: Tensor, channel_axis: int) -> None:
    ctx.shape, ctx.rank = grad_output.shape, grad_output.ndim - channel_axis - 1


def _derive_grad_bias(ctx: Any, bias: Tensor) -> Gradients:
    return (bias.reshape(bias.shape + (1,) * ctx.rank).expand(ctx.shape),)


def _save_matmul(ctx: Any, result: Tensor, a: Tensor, b: Tensor, *others: Any) -> None:
    _save_fused(ctx, a, b, result, activation=others[2])
    # The weight of a Linear arrives in this layout.
    ctx.by_columns = bool(b.stride(-2) < b.stride(-1))


def _derive_matmul(ctx: Any, gradient: Tensor) -> Gradients:
    a, b, result = ctx.saved_tensors
    gradient = _before_activation(ctx, gradient, result)
    needs, of_a, of_b, of_bias = ctx.needs_input_grad, None, None, None
    if needs[0]:
        of_a = _product(gradient, b.transpose(-1, -2))
    if needs[1]:
        # One matrix that serves a whole batch gets its sum from one long product.
        left, right = (_rows(a), _rows(gradient)) if len(ctx.shapes[1]) == 2 else (a, gradient)
        if ctx.by_columns:
            of_b = _product(right.transpose(-1, -2), left).transpose(-1, -2)
        else:
            of_b = _product(left.transpose(-1, -2), right)
    if needs[2]:
        of_bias = conv_grad_bias.as_gradient(_rows(gradient), 1)
    return of_a, of_b, of_bias, gradient if needs[3] else None


def _product(a: Tensor, b: Tensor) -> Tensor:
    return matmul.as_gradient(a, b, None, None, None)


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


conv = Operation("conv", _save_conv, _derive_conv)
conv_grad_input = Operation("conv_grad_input", _save_gradient, _derive_grad_input)
conv_grad_weight = Operation("conv_grad_weight", _save_gradient, _derive_grad_weight)
conv_grad_bias = Operation("conv_grad_bias", _save_grad_bias, _derive_grad_bias)
matmul = Operation("matmul", _save_matmul, _derive_matmul)


def on_vectors(
    multiply: Callable[..., Tensor], a: Tensor, b: Tensor, bias: Any, activation: Activation
) -> Tensor:
    """Extends a route of `matmul`, which takes only matrices and stacks of them, to vectors."""
    result = multiply(
        a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, bias, None, activation
    )
    if a.ndim == 1:
        result = result.squeeze(-2)
    return result.squeeze(-1) if b.ndim == 1 else result
