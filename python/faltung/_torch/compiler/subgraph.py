"""Runs one partition of a PyTorch graph on Faltung's engine."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from faltung import _options, _tensors
from faltung._graph import Graph
from faltung._model import Model
from faltung._torch import routes
from faltung._torch.compiler import translation
from faltung._torch.compiler.layouts import order_of, unpermuted
from faltung._torch.compiler.nodes import example_of
from faltung._torch.compiler.weights import PackingCache
from faltung._torch_interop.exchange import to_tensor
from faltung._torch_interop.threads import on_torch_threads


class Subgraph(torch.nn.Module):  # type: ignore[misc]
    """A module that takes the weights to pack and then the other inputs, and returns a list."""

    def __init__(
        self,
        nodes: list[Any],
        weights: list[Any],
        inputs: list[Any],
        outputs: list[Any],
        is_frozen: bool,
    ) -> None:
        super().__init__()
        self.graph, copies = torch.fx.Graph(), {}
        for node in (*weights, *inputs):
            copies[node] = self.graph.placeholder(node.name)
            copies[node].meta.update({k: node.meta.get(k) for k in ("example_value", "is_size")})
        for node in nodes:
            copies[node] = self.graph.node_copy(node, copies.__getitem__)
        self.graph.output([copies[node] for node in outputs])
        self.weight_count = len(weights)
        self.orders = [order_of(example_of(node)) or [] for node in outputs]
        self.cache = PackingCache(is_frozen)
        self.unpacked: Model | None = None  # The model that takes every weight as an input.
        self.is_refused = False  # Whether the engine has failed to build the model.

    def forward(self, *arguments: Any) -> Any:
        if self.is_refused or routes.is_observed():
            return self.on_pytorch(arguments)
        model = None
        try:
            model, inputs = self._model_for(arguments)
            results = on_torch_threads(model._native.run, list(map(_as_array, inputs)))
        # A tensor may be past the size limit, for instance. PyTorch then computes the call or
        # raises its own error.
        except ValueError as error:
            if _options.forces_algorithm():
                raise
            # A build does not depend on the sizes of a call, so each would fail in the same way.
            self.is_refused = model is None
            what = "this part of the graph" if self.is_refused else "this call"
            warnings.warn(f"Faltung left {what} to PyTorch: {error}", RuntimeWarning, stacklevel=2)
            return self.on_pytorch(arguments)
        return list(map(unpermuted, map(to_tensor, results), self.orders))

    def on_pytorch(self, arguments: Sequence[Any]) -> Any:
        return torch.fx.Interpreter(self, graph=self.graph).run(*arguments)

    def _model_for(self, arguments: Sequence[Any]) -> tuple[Model, Sequence[Any]]:
        """Returns the model for this call's weights, and the arguments that it takes."""
        weights = arguments[: self.weight_count]
        if weights and (model := self.cache.model_for(weights, self._build)):
            return model, arguments[len(weights) :]
        self.unpacked = self.unpacked or self._build(())
        return self.unpacked, arguments

    def _build(self, constants: Sequence[Any]) -> Model:
        graph = Graph()
        known: dict[Any, Any] = {}
        *nodes, output = self.graph.nodes
        for at, node in enumerate(nodes):
            if at < len(constants):
                known[node] = translation.Tensor(graph.constant(constants[at]), example_of(node))
            elif node.op == "placeholder":
                known[node] = translation.add_input(graph, node)
            else:
                known[node] = translation.translate(graph, node, known)
        for node, order in zip(output.args[0], self.orders, strict=True):
            value = known[node].value
            graph.output(
                node.name,
                value if order == sorted(order) else graph.add("Transpose", value, perm=order),
            )
        return graph.compile()


def _as_array(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _tensors.as_tensor("an operand", value)
    return np.array(value, np.int64)
