"""Spells out the functions that a file defines.

ONNX's inliner drops the default attributes, and skips a function of another opset. So this writes
the defaults into the calls, checks the opsets itself, and inlines one level of calls at a time.
"""

from __future__ import annotations

from typing import Any

import onnx
import onnx.inliner

from faltung._onnx import structure


def inline(model: Any, opset: int) -> None:
    """Replaces the nodes of the model's graph."""
    left = {(one.domain, one.name, one.overload): one for one in model.functions}
    while left:
        called = {_callee(node) for one in left.values() for node in structure.all_nodes(one)}
        outermost = {key: left.pop(key) for key in list(left) if key not in called}
        if not outermost:
            names = sorted(name for _, name, _ in left)
            raise ValueError(f"its functions call each other in a cycle: {names}")
        for node in structure.all_nodes(model.graph):
            if function := outermost.get(_callee(node)):
                _check_opset(function, opset)
                given = {one.name for one in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
        nodes = _inlined(model, list(outermost.values()))
        del model.graph.node[:]
        model.graph.node.extend(nodes)


def _callee(node: Any) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _check_opset(function: Any, opset: int) -> None:
    """As ONNX demands, each of its operators must be the same in the model's opset."""
    if (own := structure.version_in(function) or opset) == opset:
        return
    for node in structure.all_nodes(function):
        if node.domain in structure.DOMAINS and _since(node, own) != _since(node, opset):
            raise ValueError(
                f"its function '{function.name}' has {node.op_type} of opset {own}, "
                f"which differs from that of the model's opset {opset}"
            )


def _since(node: Any, opset: int) -> int | None:
    try:
        return int(onnx.defs.get_schema(node.op_type, opset).since_version)
    except onnx.defs.SchemaError:
        return None


def _inlined(model: Any, functions: list[Any]) -> Any:
    """The inliner copies what it is given, so it gets only the names of the weights."""
    names = [{"name": one.name} for one in (*model.graph.input, *model.graph.initializer)]
    graph = onnx.GraphProto(node=model.graph.node, input=names, output=model.graph.output)
    bare = onnx.ModelProto(graph=graph, functions=functions)
    for function in bare.functions:
        function.ClearField("opset_import")
    try:
        return onnx.inliner.inline_local_functions(bare).graph.node
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"its functions cannot be inlined: {error}") from None
