"""Exported networks load and match PyTorch, and damaged files get a clear error."""

import io
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import faltung
from faltung._bench import architectures
from faltung._bench.workloads import NETWORKS, TORCHVISION
from support import assert_close, noise

pytestmark = pytest.mark.usefixtures("one_torch_thread")

LARGE = {
    "alexnet",
    "vgg16",
    "wide_resnet50_2",
    "fcn_resnet50",
    "fcn32s",
    "unet",
    "signal",
    "signal-column",
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check(network, path, *inputs, shapes=None):
    model = faltung.load(path, shapes=shapes)
    for x in inputs:
        with torch.no_grad():
            found, exact = model(x.numpy()), network.double()(x.double())
            # A deep random network can magnify every rounding, PyTorch's too.
            theirs = (network.float()(x) - exact).norm() / exact.norm()
        assert theirs < 1e-3  # Otherwise the bound below would let a wrong result pass.
        assert_close(found, exact, max(1e-4, 10 * float(theirs)))


@pytest.mark.parametrize("name", [name for name in (*NETWORKS, *TORCHVISION) if name not in LARGE])
def test_a_network_of_torchvision_matches(name, tmp_path):
    x = torch.randn(1, 3, 96, 80)
    network = architectures.build(name, x)
    architectures.export(network, x, tmp_path / "net.onnx", free=True)
    check(network, tmp_path / "net.onnx", x, torch.randn(2, 3, 77, 101))


@pytest.mark.parametrize("how", [{"opset_version": 11}, {"opset_version": 17}, {"dynamo": True}])
@pytest.mark.parametrize(
    "make",
    [
        lambda: architectures.Fcn32s(width=2),
        lambda: architectures.UNet(width=4),
        lambda: torch.nn.Sequential(
            torch.nn.Conv2d(3, 12, 3, padding=1, padding_mode="reflect"),
            torch.nn.GroupNorm(3, 12),
            torch.nn.PReLU(12),
            torch.nn.PixelShuffle(2),
            torch.nn.InstanceNorm2d(3),
            torch.nn.Upsample(scale_factor=1.5, mode="bicubic"),
            torch.nn.GELU(),
            torch.nn.AvgPool2d(3, 2, 1),
            torch.nn.Softmax(1),
        ),
    ],
)
def test_both_exporters_give_a_model_for_any_size(make, how, tmp_path):
    network, x = make().eval(), torch.randn(2, 3, 64, 48)
    architectures.export(network, x, tmp_path / "net.onnx", free=True, **how)
    check(network, str(tmp_path / "net.onnx"), x, torch.randn(1, 3, 32, 80))


def exported_for_one_size(name, path):
    x = torch.randn(1, 3, 64, 64)
    network = architectures.build(name, x)
    architectures.export(network, x, path, dynamo=True)
    assert path.with_suffix(".onnx.data").exists()
    return network, x


def test_a_classifier_that_was_exported_for_one_size_can_be_freed(tmp_path):
    network, x = exported_for_one_size("resnet18", path := tmp_path / "net.onnx")
    check(network, path, x)
    check(network, path, x, torch.randn(3, 3, 40, 90), shapes={"image": (None, 3, None, None)})


def test_a_classifier_whose_nodes_hold_its_size_matches_at_that_size(tmp_path):
    """The exporter writes ConvNeXt's last pool with a Gather of the first image's elements."""
    network, x = exported_for_one_size("convnext_tiny", path := tmp_path / "net.onnx")
    check(network, path, x)


def port(name, shape=(1, 2, 4, 4), code=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, code, shape)


def write(folder, nodes, stored=(), inputs=None, outputs=None, opset=18):
    graph = helper.make_graph(
        nodes, "net", inputs or [port("x")], outputs or [port("y", None)], list(stored)
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return folder / "net.onnx"


CONV = [helper.make_node("Conv", ["x", "w"], ["y"], "first")]


def weight(**changes):
    tensor = numpy_helper.from_array(noise(3, 2, 1, 1), "w")
    if "dims" in changes:
        tensor.dims[:] = changes.pop("dims")
    if changes:
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.extend(
            onnx.StringStringEntryProto(key=k, value=v) for k, v in changes.items()
        )
    return [tensor]


def test_several_inputs_and_outputs_and_nodes_out_of_order(tmp_path):
    nodes = [
        helper.make_node("Neg", ["sum"], ["minus"]),
        helper.make_node("Add", ["a", "b"], ["sum"]),
    ]
    model = faltung.load(
        write(tmp_path, nodes, (), [port("a"), port("b")], [port("minus"), port("sum")])
    )
    a, b = noise(1, 2, 4, 4), noise(1, 2, 4, 4, seed=1)
    assert (model.inputs, model.outputs) == (("a", "b"), ("minus", "sum"))
    assert np.array_equal(model(a, b=b), (-(a + b), a + b))


def test_an_old_softmax_takes_all_later_axes_as_one(tmp_path):
    x = noise(1, 2, 4, 4)
    model = faltung.load(write(tmp_path, [helper.make_node("Softmax", ["x"], ["y"])], opset=11))
    assert_close(model(x), np.exp(x) / np.exp(x).sum())


def test_a_constant_loop_is_computed_at_load(tmp_path):
    scalars = [
        port(n, (), code)
        for n, code in (
            ("i", TensorProto.INT64),
            ("go", TensorProto.BOOL),
            ("v", TensorProto.FLOAT),
        )
    ]
    inner = [
        helper.make_node("Identity", ["go"], ["on"]),
        helper.make_node("Mul", ["v", "three"], ["next"]),
    ]
    body = helper.make_graph(
        inner, "body", scalars, [port("on", (), TensorProto.BOOL), port("next", ())]
    )
    nodes = [
        helper.make_node("Constant", [], ["trips"], value_int=4),
        helper.make_node("Add", ["one", "two"], ["three"]),
        helper.make_node("Loop", ["trips", "", "one"], ["power"], body=body),
        helper.make_node("Mul", ["x", "power"], ["y"]),
    ]
    stored = [numpy_helper.from_array(np.float32(v), name) for name, v in (("one", 1), ("two", 2))]
    assert_close(
        faltung.load(write(tmp_path, nodes, stored))(noise(1, 2, 4, 4)), 81 * noise(1, 2, 4, 4)
    )


def test_a_float32_scale_stands_for_the_fraction_that_was_meant(tmp_path):
    x = torch.randn(1, 2, 100, 30)
    network = torch.nn.Upsample(scale_factor=(0.9, 1 / 3))
    architectures.export(network, x, tmp_path / "net.onnx", free=True)
    check(network, tmp_path / "net.onnx", x)


def test_a_constant_that_keeps_doubling_is_refused_before_it_is_computed(tmp_path):
    names = ["w", *map(str, range(40)), "y"]
    nodes = [helper.make_node("Concat", [a, a], [b], axis=0) for a, b in itertools.pairwise(names)]
    with pytest.raises(ValueError, match="limit is 16 GiB"):
        faltung.load(write(tmp_path, nodes, weight()))


def test_all_that_is_missing_is_named_at_once(tmp_path):
    body = helper.make_graph([helper.make_node("StringSplit", ["x"], ["z"])], "", [], [port("z")])
    nodes = [
        helper.make_node("If", ["x"], ["a"], then_branch=body, else_branch=body),
        helper.make_node("Own", ["a"], ["b"], domain="acme"),
        helper.make_node("Resize", ["b"], ["c"], mode="area"),
        helper.make_node("Relu", ["c"], ["y"], leak=0.1),
    ]
    with pytest.raises(ValueError, match="does not support") as caught:
        faltung.load(write(tmp_path, nodes))
    assert all(
        word in str(caught.value) for word in ("StringSplit", "acme.Own", "mode=area", "leak")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {
                "nodes": [
                    helper.make_node("Relu", ["a"], ["y"]),
                    helper.make_node("Add", ["x", "y"], ["a"]),
                ]
            },
            "cycle",
        ),
        ({"nodes": CONV}, "nothing gives the tensor 'w'"),
        ({"nodes": CONV * 2, "stored": weight()}, "written twice"),
        ({"nodes": CONV, "stored": weight(), "opset": 6}, "opset is 6"),
        (
            {"nodes": CONV, "stored": weight(dims=[3, 2, 3, 3])},
            "needs 216 bytes, but its data has 24",
        ),
        ({"nodes": CONV, "stored": weight(dims=[2, 3, 1, 1])}, "Conv 'first'.*needs 3"),
        ({"nodes": CONV, "stored": weight(), "inputs": [port("x", ("n", 5, "h", "w"))]}, "needs 2"),
        ({"nodes": CONV, "stored": weight(dims=[-3, -2, 1, 1])}, "negative size"),
        ({"nodes": CONV, "stored": weight(dims=[1 << 30] * 4)}, "limit is 16 GiB"),
        (
            {"nodes": CONV, "stored": weight(), "inputs": [port("x", (1, 2, 10**6, 10**6))]},
            "limit is 16 GiB",
        ),
        ({"nodes": CONV, "stored": weight(location="gone.data")}, "'gone.data', which is missing"),
        ({"nodes": CONV, "stored": weight(location="../w.data")}, "outside the model's folder"),
        ({"nodes": CONV, "stored": weight(location="link.data")}, "outside the model's folder"),
        ({"nodes": CONV, "stored": weight(location="w.data", offset="4")}, "truncated"),
        ({"nodes": CONV, "stored": weight(location="w.data", offset="-4")}, "offset and length"),
    ],
)
def test_a_damaged_model_is_refused_at_load(arguments, message, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for place in (tmp_path, folder):
        (place / "w.data").write_bytes(bytes(24))
    (folder / "link.data").symlink_to(tmp_path / "w.data")
    with pytest.raises(ValueError, match=f"net.onnx: .*{message}"):
        faltung.load(write(folder, **arguments))


def test_a_model_loads_from_bytes_and_from_a_binary_file(tmp_path):
    path, x = write(tmp_path, CONV, weight()), noise(1, 2, 4, 4)
    data = path.read_bytes()
    with path.open("rb") as file:
        for source in (data, bytearray(data), memoryview(data), io.BytesIO(data), file):
            assert np.array_equal(faltung.load(source)(x), faltung.load(path)(x))
    with path.open() as file, pytest.raises(TypeError, match="opened with 'rb'"):
        faltung.load(file)
    with pytest.raises(ValueError, match="the model: the file is truncated"):
        faltung.load(data[:-9])
    with pytest.raises(ValueError, match=r"'w\.data', so load the model by its path"):
        faltung.load(write(tmp_path, CONV, weight(location="w.data")).read_bytes())


def cached(root, location):
    """As a hub's cache has it. Returns the link to the model, and leaves its data unlinked."""
    blobs, snapshot = root / "blobs", root / "snapshots" / "main"
    (snapshot / "weights").mkdir(parents=True)
    blobs.mkdir()
    write(blobs, CONV, weight(location=location)).rename(blobs / "11")
    for data in (blobs / "22", root / "private"):
        data.write_bytes(np.ones(6, "<f").tobytes())
    (snapshot / "net.onnx").symlink_to("../../blobs/11")
    return snapshot / "net.onnx"


@pytest.mark.parametrize("location", ["w.data", "weights/w.data"])
def test_external_data_loads_through_the_links_of_a_hubs_cache(location, tmp_path):
    path, x = cached(tmp_path, location), noise(1, 2, 4, 4)
    (path.parent / location).symlink_to(tmp_path / "blobs" / "22")
    assert_close(faltung.load(path)(x), x.sum(1, keepdims=True).repeat(3, 1))


@pytest.mark.parametrize("shared", [["22"], ["11", "22"]])
def test_a_blob_may_be_a_link_into_the_store_that_repositories_share(shared, tmp_path):
    path, x = cached(tmp_path / "repository", "w.data"), noise(1, 2, 4, 4)
    (path.parent / "w.data").symlink_to("../../blobs/22")
    for name in shared:
        (folder := tmp_path / "blobs" / name[0]).mkdir(parents=True)
        blob = tmp_path / "repository" / "blobs" / name
        blob.symlink_to(blob.rename(folder / name))
    assert_close(faltung.load(path)(x), x.sum(1, keepdims=True).repeat(3, 1))


@pytest.mark.parametrize("location", ["w.data", "blob.data", "../../blobs/22", "../../private"])
def test_a_linked_model_has_no_external_data_elsewhere(location, tmp_path):
    path = cached(tmp_path, location)
    (path.parent / "w.data").symlink_to(tmp_path / "private")
    (tmp_path / "blobs" / "33").symlink_to(tmp_path / "private")
    (path.parent / "blob.data").symlink_to("../../blobs/33")
    with pytest.raises(ValueError, match="outside the model's folder"):
        faltung.load(path)


def test_a_checkpoint_of_pytorch_is_told_from_a_model(tmp_path):
    torch.save({}, tmp_path / "net.pt")
    with pytest.raises(ValueError, match=r"net\.pt: .*torch\.onnx\.export"):
        faltung.load(tmp_path / "net.pt")


def test_no_cut_or_changed_byte_does_worse_than_raise_an_error(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], pads=[1, 1, 1, 1], strides=[1, 2]),
        helper.make_node("MaxPool", ["a"], ["b"], kernel_shape=[2, 2]),
        helper.make_node("Concat", ["b", "b"], ["c"], axis=1),
        helper.make_node("Slice", ["c", "starts", "ends"], ["d"]),
        helper.make_node("ReduceMean", ["d"], ["y"], axes=[2]),
    ]
    bounds = map(numpy_helper.from_array, np.array([[0, 1], [1, 5]]), ("starts", "ends"))
    path = write(tmp_path, nodes, [*weight(), *bounds], opset=13)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            faltung.load(path)
    refused = 0
    for at in range(len(whole)):
        for change in (1, 0x40, 0xFF):
            path.write_bytes(whole[:at] + bytes([whole[at] ^ change]) + whole[at + 1 :])
            try:
                faltung.load(path)(noise(1, 2, 4, 4))
            except (ValueError, TypeError):
                refused += 1
    assert 0 < refused < 3 * len(whole)


SMALL = Path(__file__).parents[1] / "models" / "small.onnx"


@pytest.mark.parametrize("path", [SMALL, SMALL.with_stem("scores")], ids=lambda path: path.stem)
def test_a_model_of_the_other_languages_is_its_text(path):
    assert onnx.load(path) == onnx.parser.parse_model(path.with_suffix(".txt").read_text())


def test_loading_needs_no_other_package():
    code = "import sys, faltung; faltung.load(sys.argv[1]); assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, SMALL], check=True)


def test_a_file_that_cannot_be_opened_gives_pythons_own_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        faltung.load(tmp_path / "absent.onnx")
    with pytest.raises(IsADirectoryError):
        faltung.load(tmp_path)
    with pytest.raises(ValueError, match="null"):
        faltung.load(f"{SMALL}\0.bak")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u4", "u8", "?"])
def test_a_tensor_may_list_its_values(dtype, tmp_path):
    values = np.array([[-3, 0, 100], [1, 2, -128]]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    stored = helper.make_tensor("w", code, values.shape, values.ravel())
    assert not stored.raw_data
    path = write(tmp_path, [], [stored], [port("w", (2, 3), code)], [port("w", None, code)])
    found = faltung.load(path)()
    assert found.dtype == dtype
    assert np.array_equal(found, values)


@pytest.mark.parametrize("places", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_constant_is_filled_with_zeros(places, tmp_path):
    values, indices = map(numpy_helper.from_array, (np.float32([7, 8]), np.array(places)))
    sparse = helper.make_sparse_tensor(values, indices, [2, 3])
    path = write(tmp_path, [helper.make_node("Constant", [], ["y"], sparse_value=sparse)])
    assert faltung.load(path)(noise(1, 2, 4, 4)).tolist() == [[0, 7, 0], [0, 0, 8]]


def with_functions(functions):
    header = '<domain: "own", opset_import: ["" : 10, "own" : 1]>'
    text = """<ir_version: 8, opset_import: ["" : 18, "own" : 1]>
        net (float[n] x) => (float[n] y) { a = own.F0<top = 3.0>(x)  y = own.F0(a) }"""
    return onnx.parser.parse_model(
        text + "".join(header + one for one in functions)
    ).SerializeToString()


def test_a_function_has_its_own_opset_and_defaults():
    functions = [
        "F0 <top: float = 5.0> (x) => (y) { a = own.F1<most: float = @top>(x)  y = Add(a, a) }",
        "F1 <most> (x) => (y) { y = Clip<max: float = @most>(x) }",
    ]
    assert faltung.load(with_functions(functions))(np.float32([1, 2, 4])).tolist() == [4, 8, 10]


@pytest.mark.parametrize(("last", "message"), [("own.F0", "cycle"), ("Relu", "limit of 128 MiB")])
def test_functions_without_an_end_are_refused(last, message):
    functions = [
        f"F{n} (x) => (y) {{ a = own.F{n + 1}(x)  y = own.F{n + 1}(a) }}" for n in range(40)
    ]
    with pytest.raises(ValueError, match=message):
        faltung.load(with_functions([*functions, f"F40 (x) => (y) {{ y = {last}(x) }}"]))
