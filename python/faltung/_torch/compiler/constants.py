"""Chooses the weights that a subgraph's model holds as constants. It takes the others as inputs.

Unless it is frozen, each call reads a constant once more, to see whether it has changed. That pays
for a convolution's weights, which are transformed, and for the batch norms and factors that are
folded into them. A product is as quick with its weights read in place.
"""

from __future__ import annotations

from typing import Any

import torch

from faltung._torch.compiler.layouts import order_of
from faltung._torch.compiler.nodes import example_of, name_of

_FOLDED = ("add", "iadd", "sub", "isub", "mul", "imul", "div", "truediv", "itruediv")


def is_weight(placeholder: Any, given: Any) -> bool:
    """Whether an input is a parameter or a buffer, with a fixed shape and no gaps in its memory."""
    is_buffer = isinstance(given, torch.Tensor) and "_buffers_" in placeholder.name
    if not (is_buffer or isinstance(given, torch.nn.Parameter)):
        return False
    example = example_of(placeholder)
    is_fixed = all(isinstance(size, int) for size in example.shape)
    return is_fixed and example.layout == torch.strided and order_of(example) is not None


def constants_of(nodes: list[Any], weights: set[Any], is_frozen: bool) -> set[Any]:
    """Returns the weights of the convolutions and batch norms and, if frozen, all parameters.

    The other buffers may be a state that the model itself writes.
    """
    parameters = {one for one in weights if isinstance(example_of(one), torch.nn.Parameter)}
    fixed = set(weights)  # These nodes depend on the weights alone.
    layers: set[Any] = set()
    wanted = parameters if is_frozen else set()
    for node in nodes:
        name, varying = name_of(node), set(node.all_input_nodes) - fixed
        is_folded = name.removesuffix("_") in _FOLDED and len(varying) == 1 and varying <= layers
        if not varying:
            fixed.add(node)
        elif is_folded or name.startswith(("conv", "batch_norm")):
            layers.add(node)
            wanted.update(fixed.intersection(node.all_input_nodes))
    for node in reversed(nodes):
        if node in wanted:
            wanted.update(node.all_input_nodes)
    return wanted & weights
