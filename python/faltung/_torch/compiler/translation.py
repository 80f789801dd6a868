"""Translates a node of Dynamo's graph into nodes of a Graph, with the converter of its name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from faltung._graph import Graph, Value
from faltung._tensors import type_name
from faltung._torch.compiler.layouts import fills_its_storage, has_elements
from faltung._torch.compiler.mutation import aliased_operands
from faltung._torch.compiler.nodes import example_of, name_of

# In these modules, functions of one name agree in the order of their arguments, or differ in their
# number.
_MODULES = ("torch", "torch._C._nn", "torch.nn.functional", "torch.functional", "_operator")
_OWN_OPERATORS = "torch._ops.faltung"

Converter = TypeVar("Converter", bound=Callable[..., Any])
_converters: dict[str, Callable[..., Any]] = {}
_views: set[str] = set()


class Unsupported(Exception):
    """The node is left to PyTorch."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def converts(names: str, views: bool = False) -> Callable[[Converter], Converter]:
    """Registers a converter, which takes a Builder and then the arguments of the call.

    `views` says that the result may share its operand's memory without having written it.
    """

    def register(converter: Converter) -> Converter:
        _converters.update(dict.fromkeys(names.split(), converter))
        _views.update(names.split() if views else ())
        return converter

    return register


@dataclass(frozen=True)
class Tensor:
    value: Value
    example: Any

    @property
    def rank(self) -> int:
        return int(self.example.ndim)


class Builder:
    """Adds the Graph's nodes for one node of Dynamo's.

    A size that varies is a Value of one int64.
    """

    def __init__(self, graph: Graph, node: Any) -> None:
        self.graph, self.name, self.result = graph, node.name, example_of(node)
        self.dtype = type_name(tree_leaves(self.result)[0].dtype)

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> Value:
        return self.many(op, 1, *operands, **attributes)[0]

    def many(self, op: str, results: int, *operands: Any, **attributes: Any) -> list[Value]:
        return self.graph.add_many(
            op, results, *map(self._operand, operands), name=self.name, **attributes
        )

    def sizes(self, sizes: Sequence[Any]) -> Any:
        require(all(isinstance(size, int | Value) for size in sizes))
        if all(isinstance(size, int) for size in sizes):
            return np.array(sizes, np.int64)
        parts = [self.graph.add("Unsqueeze", size, [0]) for size in sizes]
        return self.graph.add("Concat", *parts, axis=0)

    def _operand(self, operand: Any) -> Any:
        if isinstance(operand, Tensor):
            return operand.value
        return np.array(operand, self.dtype) if isinstance(operand, int | float) else operand


def is_supported_tensor(
    value: Any, dtypes: tuple[Any, ...] = (torch.float32, torch.float64)
) -> bool:
    return (
        isinstance(value, torch.Tensor)
        # A tensor subclass gives operators its own meaning.
        and type(value).__name__ == "FakeTensor"
        and value.device.type == "cpu"
        and value.layout == torch.strided
        and not value.is_nested
        and value.dtype in dtypes
        and has_elements(value)
    )


def add_input(graph: Graph, node: Any) -> Any:
    if node.meta.get("is_size"):
        return graph.input(node.name, (), "int64")
    example = example_of(node)
    if isinstance(example, list | tuple):
        return [Tensor(graph.input(f"{node.name}.{at}"), one) for at, one in enumerate(example)]
    return Tensor(graph.input(node.name, None, example.dtype), example)


def translate(graph: Graph, node: Any, known: dict[Any, Any]) -> Any:
    """Adds a node to the graph, and returns its result as a Tensor or a list of them."""
    name = name_of(node)
    converter = _converters.get(name) or _converters.get(name.removesuffix("_"))
    if converter is None:
        raise Unsupported
    args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
    result = converter(Builder(graph, node), *args, **kwargs)
    if isinstance(result, list):
        return list(map(Tensor, result, example_of(node)))
    return Tensor(result.value if isinstance(result, Tensor) else result, example_of(node))


def _needs_gradient(tensor: Any) -> bool:
    """Whether a tensor needs a gradient. A parameter's view claims to even under `no_grad`."""
    is_idle_view = tensor._is_view() and tensor.grad_fn is None
    return bool(tensor.requires_grad and not is_idle_view)


def is_view(node: Any) -> bool:
    return name_of(node) in _views and bool(aliased_operands(node))


def is_pytorchs(node: Any) -> bool:
    """Whether a node calls one of PyTorch's functions, and not another of that name."""
    return bool(node.op == "call_function" and getattr(node.target, "__module__", "") in _MODULES)


def is_convertible(node: Any) -> bool:
    is_ours = (
        node.op == "call_function" and getattr(node.target, "__module__", "") == _OWN_OPERATORS
    )
    if not (node.op == "call_method" or is_pytorchs(node) or is_ours):
        return False
    results = tree_leaves(example_of(node))
    operands = tree_leaves(
        [example_of(one) for one in node.all_input_nodes if not one.meta.get("is_size")]
    )
    if name_of(node) == "scaled_dot_product_attention":  # Its mask may hold truths.
        operands = [one for one in operands if not is_supported_tensor(one, (torch.bool,))]
    if not (results and operands and all(map(is_supported_tensor, results + operands))):
        return False
    if len({one.dtype for one in results + operands}) > 1 or any(map(_needs_gradient, results)):
        return False
    if not (is_view(node) or all(map(fills_its_storage, results))):
        return False
    graph = Graph()
    try:
        translate(graph, node, {one: add_input(graph, one) for one in node.all_input_nodes})
    except (Unsupported, TypeError, ValueError, AttributeError):
        return False  # The arguments are not those expected.
    return True
