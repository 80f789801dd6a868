"""ONNX's own cases, for every operator that Faltung has."""

import copy
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import faltung

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose, as they are made.
    ALL = load_model_tests(kind="node")

OURS = {
    *faltung.Graph.operators(),
    "Constant",
    "QLinearConv",
    "QLinearMatMul",
    "Scatter",
    "Upsample",
}
OWN_ONLY = {"AdaptiveAveragePool", "ConvTransposeInteger", "Linear", "MulAdd"}

# The operators on strings, images and packed blocks of weights, which are all that Faltung lacks.
ABSENT = {
    *("StringConcat", "StringNormalizer", "StringSplit", "RegexFullMatch", "ImageDecoder"),
    "DequantizePacked",
}

# The manual lists the cases that are left out, as patterns in the first column of its table.
MANUAL = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
LEFT_OUT = re.findall(r"`(test_[^`]+)`", MANUAL)


def model_of(case):
    return case.model or onnx.load(Path(case.model_dir) / "model.onnx")


def data_of(case):
    if case.data_sets:
        return case.data_sets
    folders = sorted(Path(case.model_dir).glob("test_data_set_*"))
    return [
        [
            list(map(onnx.load_tensor, sorted(f.glob(f"{kind}_*.pb"))))
            for kind in ("input", "output")
        ]
        for f in folders
    ]


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def operators_in(case):
    return {node.op_type for node in model_of(case).graph.node}


def is_left_out(case):
    return any(re.fullmatch(pattern.replace("*", ".*"), case.name) for pattern in LEFT_OUT)


def has_only_tensors(case):
    graph = model_of(case).graph
    return all(port.type.HasField("tensor_type") for port in (*graph.input, *graph.output))


CASES = [case for case in ALL if operators_in(case) <= OURS and has_only_tensors(case)]


def load(case, folder):
    model = model_of(case)
    for opset in model.opset_import:  # An operator that never changed is stamped with its first.
        opset.version = max(opset.version, 7)
    onnx.save(model, folder / "case.onnx")
    return faltung.load(folder / "case.onnx")


def check(case, folder, rounding=0):
    model, data = load(case, folder), data_of(case)
    assert data
    for inputs, outputs in data:
        for isa in faltung.info().available_isas:
            with faltung.options(isa=isa):
                results = model(*map(as_array, inputs))
            results = results if isinstance(results, tuple) else [results]
            for found, expected in zip(results, map(as_array, outputs), strict=True):
                rtol = case.rtol
                if expected.dtype.name == "bfloat16":  # As in ONNX's own runner.
                    expected, rtol = expected.astype(np.float32), 2**-6
                assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
                ulp = np.finfo(found.dtype).eps if rounding else 0
                np.testing.assert_allclose(found, expected, rtol, case.atol + rounding * ulp)


@pytest.mark.parametrize("case", [c for c in CASES if not is_left_out(c)], ids=lambda c: c.name)
def test_a_case_passes_on_every_instruction_set(case, tmp_path):
    check(case, tmp_path)


def test_a_result_may_be_written_into_a_concatenation():
    """It then has gaps between its rows, or the layout of its neighbour."""
    checked = set()
    for case in CASES:
        model, ((inputs, outputs), *_) = copy.deepcopy(model_of(case)), data_of(case)
        expected = as_array(outputs[0])
        if (
            is_left_out(case)
            or len(model.graph.node) > 1
            or expected.dtype != "f"
            or expected.ndim < 2
        ):
            continue
        model.opset_import[0].version = max(model.opset_import[0].version, 7)
        name, other = model.graph.output[0].name, np.zeros_like(expected, order="F")
        model.graph.node.append(onnx.helper.make_node("Neg", ["other"], ["neighbour"]))
        model.graph.node.append(
            onnx.helper.make_node("Concat", ["neighbour", name], ["both"], axis=1)
        )
        model.graph.input.append(onnx.helper.make_tensor_value_info("other", 1, other.shape))
        del model.graph.output[:]
        model.graph.output.add(name="both")
        found = faltung.load(model.SerializeToString())(*map(as_array, inputs), other)
        np.testing.assert_allclose(
            found[:, other.shape[1] :], expected, case.rtol, case.atol, err_msg=case.name
        )
        checked |= operators_in(case)
    assert {"ScatterND", "GatherND", "MaxUnpool", "Attention"} <= checked


@pytest.mark.parametrize("case", [c for c in CASES if is_left_out(c)], ids=lambda c: c.name)
def test_a_case_that_is_left_out_is_refused_or_one_rounding_off(case, tmp_path):
    if re.search("logsoftmax|attention|dft", case.name):
        check(case, tmp_path, rounding=1)
    elif "bernoulli" in case.name:
        ((inputs, outputs),) = data_of(case)
        found = load(case, tmp_path)(*inputs)
        assert (found.dtype, found.shape) == (outputs[0].dtype, outputs[0].shape)
        assert set(found) <= {0, 1}
    else:
        with pytest.raises(ValueError, match=r"does not support|training mode"):
            check(case, tmp_path)


def test_only_the_operators_that_the_manual_names_are_absent():
    schemas = [one for one in onnx.defs.get_all_schemas() if one.since_version <= 29]
    assert {one.name for one in schemas if not one.domain} - OURS <= ABSENT


def test_every_operator_has_a_test_and_is_in_the_manual():
    tested = {name for case in CASES if not is_left_out(case) for name in operators_in(case)}
    others = "".join(
        Path(__file__).with_name(f"test_{name}.py").read_text()
        for name in ("operators", "control_flow")
    )
    assert {name for name in OURS - tested if not re.search(rf"\b{name}\b", others)} <= OWN_ONLY
    assert [name for name in OURS if not re.search(rf"\b{name}\b", MANUAL)] == []
