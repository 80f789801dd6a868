"""Some exporters compute a constant, such as a list of indices, with a loop over sequences.

The engine has no control flow, so ONNX's own evaluator runs those few nodes, once, at load.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from faltung._onnx import structure

OPERATORS = frozenset(
    [
        "Loop",
        "If",
        "SequenceEmpty",
        "SequenceConstruct",
        "SequenceInsert",
        "SequenceAt",
        "SequenceLength",
        "ConcatFromSequence",
    ]
)
_MOST_TRIPS = 1024


def evaluate(node: Any, known: dict[str, Any], opset: int) -> list[Any]:
    """`known` has all that the node reads."""
    from onnx.reference import ReferenceEvaluator

    where = f"{node.op_type} '{structure.label_of(node)}'"
    if node.op_type == "Loop":
        trips = known.get(node.input[0] if node.input else "")
        if not isinstance(trips, np.ndarray) or trips.size != 1 or trips.item() > _MOST_TRIPS:
            raise ValueError(f"{where} needs a constant count of at most {_MOST_TRIPS} trips")
    if any(inner.op_type == "Loop" for inner in structure.inner_nodes(node)):
        raise ValueError(f"{where} holds another Loop, which is not supported")
    alone = onnx.NodeProto()
    alone.CopyFrom(node)
    if node.op_type == "Loop" and len(node.input) > 1 and not node.input[1]:
        alone.input[1] = "always"  # The evaluator takes a missing condition for false.
        known = known | {"always": np.array(True)}
    untyped = onnx.helper.make_empty_tensor_value_info
    graph = onnx.helper.make_graph(
        [alone], where, list(map(untyped, known)), list(map(untyped, node.output))
    )
    try:
        return list(ReferenceEvaluator(graph, opsets={"": opset}).run(None, known))
    except Exception as error:  # It raises whatever NumPy does.
        raise ValueError(f"the constant {where} cannot be evaluated: {error}") from None
