"""Tells which nodes of Dynamo's graph behave as they do only in training."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from faltung._torch.compiler.nodes import name_of


def _argument(node: Any, position: int, name: str, default: Any = None) -> Any:
    return node.args[position] if len(node.args) > position else node.kwargs.get(name, default)


def is_training(node: Any) -> bool:
    """Whether a node updates running statistics, or draws a dropout's mask."""
    name = name_of(node) if node.op == "call_function" else ""
    if name == "batch_norm":
        return (
            bool(_argument(node, 5, "training")) and _argument(node, 1, "running_mean") is not None
        )
    if name.removeprefix("native_").startswith("dropout"):
        return bool(_argument(node, 2, "training", node.kwargs.get("train", True)))
    if name == "scaled_dot_product_attention":
        return bool(_argument(node, 4, "dropout_p"))
    if name == "multi_head_attention_forward":
        return bool(_argument(node, 10, "dropout_p") and _argument(node, 13, "training", True))
    if name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):  # The chance comes just before the flag.
        pairs = zip(node.args, node.args[1:], strict=False)
        return any(isinstance(p, float) and p > 0 and flag is True for p, flag in pairs)
    return False


def is_programs_own(node: Any) -> bool:
    """Whether a node calls a Python function that Dynamo was told not to look into."""
    is_function = node.op == "call_function" and isinstance(node.target, FunctionType)
    return is_function and node.target.__module__.partition(".")[0] != "torch"
