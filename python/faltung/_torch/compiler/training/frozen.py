"""Lets the parts of a training graph that need no gradient run on the engine, as in inference.

AOTAutograd would trace into a subgraph, so each is hidden behind an operator that takes its number.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from faltung._torch.compiler.subgraph import Subgraph
from faltung._torch.compiler.training.operators import define, own
from faltung._torch.geometry import Tensor

_subgraphs: weakref.WeakValueDictionary[int, Subgraph] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def hide_subgraphs(module: Any) -> list[Subgraph]:
    """Returns the subgraphs, which the caller must keep for as long as the graph may run."""
    hidden = []
    for node in module.graph.find_nodes(op="call_module"):
        if isinstance(subgraph := module.get_submodule(node.target), Subgraph):
            _subgraphs[number := next(_numbers)] = subgraph
            hidden.append(subgraph)
            node.op, node.target, node.args = "call_function", _call, (number, *node.args)
    return hidden


def _call(number: int, *arguments: Any) -> Any:
    tensors = [one.detach() if isinstance(one, torch.Tensor) else None for one in arguments]
    sizes = [0 if isinstance(one, torch.Tensor) else one for one in arguments]
    return own.subgraph(number, tensors, sizes)


def _arguments(tensors: Sequence[Tensor | None], sizes: Sequence[Any]) -> list[Any]:
    return [size if tensor is None else tensor for tensor, size in zip(tensors, sizes, strict=True)]


define(
    "subgraph(int number, Tensor?[] tensors, SymInt[] sizes) -> Tensor[]",
    lambda number, *given: _subgraphs[number].forward(*_arguments(*given)),
    lambda number, *given: [*_subgraphs[number].on_pytorch(_arguments(*given))],
)
SUBGRAPH = own.subgraph.default
