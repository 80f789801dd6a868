"""Races single operators against ONNX Runtime, so that none is a slow spot of some network."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from faltung._bench import network_race
from faltung._bench.metrics import Metric
from faltung._bench.operator_cases import Case, Input, all_cases
from faltung._bench.problem import Array
from faltung._bench.results import FALTUNG, Measurement, milliseconds

_PEER = "onnxruntime"

# ONNX Runtime has these operators only up to an earlier opset.
_OPSET, _EARLIER_OPSET = 24, 21
_EARLIER = ("GlobalLpPool", "MaxRoiPool", "RandomNormalLike", "RandomUniformLike", "RoiAlign")


def write_model(case: Case, path: Path) -> list[Array]:
    """Writes a model of the one node, and returns its inputs."""
    rng, graph, names, arrays = np.random.default_rng(0), onnx.GraphProto(name="case"), [], []
    for number, operand in enumerate(case.operands):
        names.append("" if operand is None else f"x{number}")
        array = operand.draw(rng) if isinstance(operand, Input) else np.asarray(operand)
        if isinstance(operand, Input) and not operand.is_constant:
            code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(names[-1], code, array.shape))
            arrays.append(array)
        elif operand is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(array, names[-1]))
    results = [f"y{number}" for number in range(case.results)]
    graph.node.append(onnx.helper.make_node(case.op, names, results, **case.attributes))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    opset = onnx.helper.make_opsetid("", _EARLIER_OPSET if case.op in _EARLIER else _OPSET)
    model = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=10)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return arrays


def _race(case: Case, rounds: int) -> list[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "case.onnx"
        arrays = write_model(case, path)
        outcome = network_race.race(network_race.from_file(path, arrays, [_PEER]), rounds)
    measured = f"{milliseconds(outcome.seconds[FALTUNG])} ms"
    if _PEER in outcome.faults:
        return [Measurement(case.name, f"{measured}; {_PEER} failed: {outcome.faults[_PEER]}")]
    lead, error = outcome.seconds[_PEER] / outcome.seconds[FALTUNG], outcome.errors[FALTUNG]
    wrong = not (case.op.startswith("Random") or error <= network_race.TOLERANCE)
    measured += f", {lead:.2f}x {_PEER}" + (f", but {error:.1e} from it" if wrong else "")
    return [Measurement(case.name, measured, {Metric.OPERATOR_LEAD: lead}, wrong)]


def steps(
    prefixes: tuple[str, ...], rounds: int
) -> list[tuple[str, Callable[[], list[Measurement]]]]:
    cases = [case for case in all_cases() if case.name.startswith(prefixes)]
    if not cases:
        raise ValueError(f"no case of the suite operators starts with {' or '.join(prefixes)}")
    return [(case.name, partial(_race, case, rounds)) for case in cases]
