"""The back end of `torch.compile`.

The partitions that need no gradient, and that the engine can run, become subgraphs. If anything
else needs one, or is in training mode, the graph then goes to `training`.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from faltung import _arguments
from faltung._torch.compiler import arithmetic, layers, shapes  # noqa: F401  # They add converters.
from faltung._torch.compiler.constants import is_weight
from faltung._torch.compiler.modes import is_programs_own, is_training
from faltung._torch.compiler.nodes import name_of, tensors_of
from faltung._torch.compiler.partitions import find_partitions, is_heavy, replace_partition
from faltung._torch.compiler.sizes import hoist_sizes
from faltung._torch.compiler.training.step import compile_step


def compile_graph(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    is_frozen = _read_settings(mode, options or {})
    graph = module.graph
    is_in_training_mode = any(map(is_training, _nodes_within(module)))
    if is_in_training_mode and not torch.is_grad_enabled():
        warnings.warn(
            "gradients are off, but the model is in training mode, so its batch norms and dropout "
            "are not folded away; call model.eval() if this is inference",
            stacklevel=2,
        )
    partitions = []
    if not any(map(_is_transformed, graph.nodes)):
        trains = _is_on_cpu(graph) and (is_in_training_mode or _may_train(module))
        # The search for partitions makes constants of floats, which a schedule changes each step.
        if not trains or any(is_heavy(node) and not _needs_gradient(node) for node in graph.nodes):
            partitions = _replace_partitions(module, example_inputs, is_frozen)
        if trains:
            return compile_step(module, example_inputs, _report)
    left = [name_of(node) for node in graph.nodes if _is_left_to_pytorch(node)]
    _report("1 graph" if len(partitions) == 1 else f"{len(partitions)} graphs", left)
    module.recompile()
    forward: Callable[..., Any] = module.forward
    return forward


def _replace_partitions(module: Any, example_inputs: Sequence[Any], is_frozen: bool) -> list[Any]:
    graph = module.graph
    placeholders = [node for node in graph.nodes if node.op == "placeholder"]
    given = zip(placeholders, example_inputs, strict=True)
    weights = {node for node, value in given if is_weight(node, value)}
    for node in list(graph.nodes):
        # This node would cut torchvision's networks into several partitions.
        if name_of(node) == "_log_api_usage_once":
            graph.erase_node(node)
    hoist_sizes(graph)
    partitions = list(find_partitions(graph))
    for number, nodes in enumerate(partitions):
        replace_partition(module, f"faltung_{number}", nodes, weights, is_frozen)
    return partitions


def _report(made: str, left: Sequence[str]) -> None:
    if os.environ.get("FALTUNG_VERBOSE", "0") not in ("", "0"):
        rest = ", ".join(dict.fromkeys(left)) or "nothing"
        print(f"faltung: torch.compile made {made}, and left to PyTorch: {rest}", file=sys.stderr)


def _nodes_within(module: Any) -> list[Any]:
    parts = (part for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    return [node for part in parts for node in part.graph.nodes]


def _is_on_cpu(graph: Any) -> bool:
    return all(one.is_cpu for node in graph.nodes for one in tensors_of(node))


def _may_train(module: Any) -> bool:
    """Whether a graph needs gradients, or may hide dropout in a function of the program's.

    Dropout must draw alike with and without gradients, since a checkpoint runs it in both ways.
    """
    nodes = module.graph.nodes
    return any(map(_needs_gradient, nodes)) or any(map(is_programs_own, _nodes_within(module)))


def _needs_gradient(node: Any) -> bool:
    return node.op.startswith("call") and any(one.grad_fn is not None for one in tensors_of(node))


def _read_settings(mode: str | None, options: Mapping[str, Any]) -> bool:
    """Returns whether to freeze the weights."""
    ignored = [f"the option {name!r}" for name in options if name != "freeze"]
    if ignored := ignored if mode is None else [f"mode={mode!r}", *ignored]:
        warnings.warn(
            f"the back end 'faltung' ignores {' and '.join(ignored)}; its one option is 'freeze'",
            stacklevel=3,
        )
    is_frozen = options.get("freeze", False)
    if not isinstance(is_frozen, bool):
        raise _arguments.mismatch("the option 'freeze'", is_frozen, "True or False")
    return is_frozen


def _is_transformed(node: Any) -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work; each needs every node."""
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
    return name_of(node) == "_enter_dual_level" or any(map(is_wrapped, tensors_of(node)))


def _is_left_to_pytorch(node: Any) -> bool:
    return bool(node.op.startswith("call") and tensors_of(node) and not node.meta.get("is_ours"))
