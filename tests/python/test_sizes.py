"""A model keeps to its declared sizes, unless the caller frees them."""

import pickle
import re

import numpy as np
import onnx
import pytest

import faltung
from support import assert_close, noise


def file_of(signature, nodes, stored=""):
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    text = f"{header} net {signature} {stored and f'<{stored}>'} {{ {nodes} }}"
    return onnx.parser.parse_model(text).SerializeToString()


MEANS = file_of("(float[1, 2, 4, 4] x) => (float[1, 2, 1, 1] y)", "y = GlobalAveragePool(x)")
FREE = {"x": (None, 2, "h", "w")}


def classifier(sizes):
    stored = f"int64[2] sizes = {{{sizes}}}, float[4, 1] w = {{1, -2, 3, -4}}"
    nodes = "rows = Reshape(x, sizes) y = Gemm(rows, w)"
    return file_of("(float[1, 2, 2] x) => (float[1, 1] y)", nodes, stored)


@pytest.mark.parametrize("shape", [(2, 2, 4, 4), (0, 2, 4, 4), (1, 3, 4, 4), (1, 2, 4, 5)])
def test_another_size_is_refused_with_the_way_to_free_it(shape):
    model = faltung.load(MEANS)
    for call in (model, model.profile, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match=re.escape("load(path, shapes=...)")):
            call(noise(*shape))


def test_shapes_frees_only_the_axes_that_it_leaves_open():
    model, x = faltung.load(MEANS, shapes=FREE), noise(3, 2, 5, 7)
    assert model.inputs[0].shape == FREE["x"]
    assert_close(model(x), x.mean((2, 3), keepdims=True))
    assert np.array_equal(pickle.loads(pickle.dumps(model))(x), model(x))
    with pytest.raises(ValueError, match=r"it must be \(-1, 2, -1, -1\)"):
        model(noise(3, 4, 5, 7))


def test_shapes_can_fix_another_size():
    model = faltung.load(MEANS, shapes={"x": [3, 2, 4, 4]})
    assert model(noise(3, 2, 4, 4)).shape == (3, 2, 1, 1)
    with pytest.raises(ValueError, match=r"it must be \(3, 2, 4, 4\)"):
        model(noise(1, 2, 4, 4))


def test_an_input_that_shapes_leaves_out_stays_bound():
    file = file_of("(float[1] a, float[1] b) => (float[1] y)", "y = Add(a, b)")
    model = faltung.load(file, shapes={"a": [None]})
    assert_close(model(noise(3), noise(1)), noise(3) + noise(1))
    with pytest.raises(ValueError, match="the input 'b'"):
        model(noise(3), noise(3))


def test_the_outputs_declare_no_size_that_may_have_changed():
    assert faltung.load(MEANS, shapes=FREE).outputs[0].shape == (None,) * 4
    assert faltung.load(MEANS, shapes={"x": (1, 2, 4, 4)}).outputs[0].shape == (1, 2, 1, 1)


def test_two_axes_of_one_name_need_not_agree():
    model = faltung.load(file_of("(float[n, n] x) => (float[n, n] y)", "y = Neg(x)"))
    assert np.array_equal(model(noise(2, 3)), -noise(2, 3))


@pytest.mark.parametrize("sizes", ["1, 4", "1, -1", "-1, 4"])
def test_a_free_batch_holds_for_the_flattening_before_a_linear_layer(sizes):
    model, x = faltung.load(classifier(sizes), shapes={"x": (None, 2, 2)}), noise(3, 2, 2)
    assert_close(model(x), x.reshape(3, 4) @ [[1], [-2], [3], [-4]])


def test_a_larger_image_is_not_cut_into_a_batch():
    model = faltung.load(classifier("1, 4"), shapes={"x": (None, 2, None)})
    with pytest.raises(ValueError, match="its last size must be 4"):
        model(noise(1, 2, 4))


def test_any_model_can_be_given_other_shapes_and_stays_as_it_is():
    graph, x = faltung.Graph(), noise(2, 3)
    graph.output("y", graph.add("Neg", graph.input("x", (1, 3))))
    model = pickle.loads(pickle.dumps(graph.compile()))
    assert np.array_equal(model.with_shapes({"x": (None, 3)})(x), -x)
    with pytest.raises(ValueError, match=r"it must be \(1, 3\)"):
        model(x)


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ({"image": (1, 2, 4, 4)}, ValueError, "'image', but the inputs are x"),
        ({"x": (None, 2, 4)}, ValueError, "'x'.*each of the 4 axes"),
        ({"x": None}, ValueError, "'x'.*each of the 4 axes"),
        ({"x": (1, 2, 4, -4)}, ValueError, "'x'; a size is negative"),
        ({"x": (1, 2, 4, 4.5)}, TypeError, "a size, None or a name for each axis"),
        ({"x": "1x2x4x4"}, TypeError, "a size, None or a name for each axis"),
        ((None, 2, 4, 4), TypeError, "a dict from the names of inputs to shapes"),
    ],
)
def test_bad_shapes_are_refused(shapes, error, message):
    with pytest.raises(error, match=message):
        faltung.load(MEANS, shapes=shapes)
