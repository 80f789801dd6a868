"""Inputs that other libraries have got wrong."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch

import faltung
from support import assert_close, by_every_algorithm, channels_last, noise

f32 = np.float32


def unaligned(array):
    copied = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copied[...] = array
    return copied


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


FORMS = {
    "every second": lambda a: np.kron(a, np.ones((2,) * a.ndim, f32))[
        (slice(0, None, 2),) * a.ndim
    ],
    "offset": lambda a: np.pad(a, 1)[(slice(1, -1),) * a.ndim],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "tensor": torch.from_numpy,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_of_array_is_as_a_clean_copy(form):
    x, w, b = noise(2, 5, 9, 20), noise(7, 5, 3, 2), noise(7)
    for found in by_every_algorithm(faltung.conv2d, form(x), form(w), form(b)):
        assert_close(found, faltung.conv2d(x, w, b))
    assert_close(faltung.Conv(form(w), form(b))(form(x)), faltung.conv2d(x, w, b))
    assert_close(faltung.matmul(form(x), form(x[0, 0].T)), x @ x[0, 0].T)


@pytest.mark.parametrize("name", [name for name in FORMS if name != "read-only"])
def test_any_form_of_out_is_filled_and_never_read(name):
    x, w = noise(2, 5, 9, 20), noise(7, 5, 3, 2)
    out = FORMS[name](np.full((2, 7, 7, 19), np.nan, f32))
    assert faltung.conv2d(x, w, out=out) is out
    assert_close(np.asarray(out, f32), faltung.conv2d(x, w))


def test_memory_mapped_arrays(tmp_path):
    a = noise(20, 20)
    np.save(tmp_path / "a.npy", a)
    out = np.memmap(tmp_path / "out", f32, "w+", shape=(20, 20))
    faltung.matmul(np.load(tmp_path / "a.npy", mmap_mode="r"), a, out=out)
    assert_close(out, a @ a)


def test_broadcast_weight():
    x, w = np.ones((1, 1, 1, 1), f32), np.broadcast_to(f32(1), (2, 1, 1, 1))
    for y in by_every_algorithm(faltung.conv2d, x, w):
        assert y.ravel().tolist() == [1, 1]


def test_every_form_of_bias_gives_the_same_bits():
    x, w = noise(2, 3, 40), noise(6, 3, 5)
    expected = faltung.conv1d(x, w, np.full(6, 2, f32))
    scalars = [2, 2.0, f32(2), np.array(2.0), np.array(2, f32), torch.tensor(2.0)]
    arrays = [f32([2]), [2] * 6, np.broadcast_to(f32(2), 6), f32([2, 9] * 6)[::2]]
    for bias in scalars + arrays:
        assert np.array_equal(faltung.conv1d(x, w, bias), expected)


def test_every_form_of_bias_is_a_step_of_the_one_plan():
    x, w = noise(2, 3, 40), noise(6, 3, 5)
    plain = faltung.explain(faltung.conv1d, x, w)
    for bias in (2.0, np.array(2.0), np.broadcast_to(f32(2), 6), f32([2, 9] * 6)[::2]):
        plan = faltung.explain(faltung.conv1d, x, w, bias)
        assert plan.problem.startswith(f"{plain.problem} bias=")
        assert plan.algorithm == plain.algorithm


def test_groups_see_only_their_channels():
    x, w = f32([0, 0, 0, 1]).reshape(1, 4, 1, 1), np.ones((16, 2, 1, 1), f32)
    for y in by_every_algorithm(faltung.conv2d, x, w, groups=2):
        assert y.ravel().tolist() == [0] * 8 + [1] * 8


def test_same_padding_puts_the_odd_unit_at_the_end():
    y = faltung.conv1d(f32([[1, 2, 3, 4]]), f32([[[1, 10]]]), padding="same")
    assert y.tolist() == [[21, 32, 43, 4]]


@pytest.mark.parametrize("batch", [1, 3, 40])
def test_causal_padding_does_not_see_the_future(batch):
    x = noise(batch, 1, 12)
    x[..., 8:] = np.nan
    for y in by_every_algorithm(faltung.conv1d, x, noise(1, 1, 3), padding=((2, 0),)):
        assert np.array_equal(np.isnan(y), np.isnan(x))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize(("channels", "kernel", "size"), [(40, 3, 20), (1, 63, 100)])
def test_a_non_finite_value_stays_in_its_windows(poison, channels, kernel, size):
    x, w = noise(1, channels, size, size), noise(channels, channels, kernel, kernel)
    x[0, 0, 9, 11] = poison
    rows, columns = np.indices((size, size))
    reached = (abs(rows - 9) <= kernel // 2) & (abs(columns - 11) <= kernel // 2)
    for y in by_every_algorithm(faltung.conv2d, x, w, padding="same"):
        assert (~np.isfinite(y) == reached).all()


@pytest.mark.parametrize(
    "activation",
    ["relu", "relu6", "gelu", "silu", "hardswish", "sigmoid", "tanh", faltung.LeakyRelu()],
)
@pytest.mark.parametrize("at", [0, 1])
def test_nan_passes_through_activation_and_pool(activation, at):
    x = noise(1, 1, 40)
    x[..., at] = np.nan
    layer = faltung.Conv(f32([[[1]]]), activation=activation, pool=faltung.MaxPool(2))
    for y in by_every_algorithm(layer, x):
        assert np.isnan(y).ravel().tolist() == [True] + [False] * 19


def test_ceil_mode_drops_a_window_of_padding():
    layer = faltung.Conv(f32([[[1]]]), pool=faltung.MaxPool(2, 2, 1, ceil_mode=True))
    assert layer(f32([[0, 1, 2, 3, 4]])).tolist() == [[0, 2, 4]]


def test_empty_operands():
    assert faltung.conv2d(noise(0, 3, 8, 8), noise(4, 3, 3, 3)).shape == (0, 4, 6, 6)
    assert faltung.explain(faltung.matmul, noise(0, 3), noise(3, 2)).algorithm == "none"
    for y in by_every_algorithm(faltung.matmul, noise(2, 0), noise(0, 3)):
        assert y.tolist() == [[0] * 3] * 2


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_no_batch_axis_gives_none(rank):
    x, w = noise(3, *[5] * rank), noise(3, 3, *[2] * rank)
    for call in (
        partial(getattr(faltung, f"conv{rank}d"), weight=w),
        partial(getattr(faltung, f"conv_transpose{rank}d"), weight=w),
        faltung.Conv(w, pool=faltung.MaxPool(2)),
        faltung.Linear(noise(4, 5)),
    ):
        assert_close(call(x), call(x[None])[0])


@pytest.mark.parametrize(
    ("kernel", "keywords", "expected"),
    [
        ([1], {"padding": 2}, [0, 0, 1, 2, 3, 0, 0]),
        ([1], {"stride": 2}, [1, 3]),
        ([1, 2], {"stride": 9}, [5]),
        ([1, 2, 3, 4, 5], {"padding": 1}, [20]),
    ],
)
def test_extreme_geometry_follows_the_definition(kernel, keywords, expected):
    for y in by_every_algorithm(faltung.conv1d, f32([[1, 2, 3]]), f32([[kernel]]), **keywords):
        assert y.tolist() == [expected]


def test_offsets_beyond_32_bits(tmp_path):
    size = 47_000  # The files are sparse, so only the rows that are used take room.
    x = np.memmap(tmp_path / "x", f32, "w+", shape=(1, size, size))
    out = np.memmap(tmp_path / "out", f32, "w+", shape=(1, size, size))[:, :: size - 3, : size - 2]
    assert x.size > 2**31
    x[:, -3:] = noise(1, 3, size)
    w = noise(1, 1, 3, 3)
    faltung.conv2d(x, w, stride=(size - 3, 1), out=out)
    assert_close(out[:, 1:], faltung.conv2d(np.array(x[:, -3:]), w))
    rows = x[0, :: size - 1]
    assert_close(faltung.matmul(rows, rows.T), np.float64(rows) @ rows.T)


def test_functions_see_changed_weights_and_layers_do_not():
    x, w = torch.from_numpy(noise(1, 8, 9, 9)), torch.from_numpy(noise(8, 8, 3, 3))
    layer = faltung.Conv(w)
    before = faltung.conv2d(x, w)
    w.data.mul_(2)
    assert torch.equal(faltung.conv2d(x, w), 2 * before)
    assert_close(layer(x), before)


def test_a_product_sees_changed_weights_and_a_linear_layer_or_a_model_does_not():
    x, w, graph = noise(4, 9), noise(5, 9), faltung.Graph()
    graph.output("y", graph.add("MatMul", graph.input("x"), w.T))
    holders, before = (faltung.Linear(w), graph.compile()), faltung.matmul(x, w.T)
    w *= 2
    assert np.array_equal(faltung.matmul(x, w.T), 2 * before)
    for holder in holders:
        assert_close(holder(x), before)


@pytest.mark.parametrize("start", [0, 7, 60])
def test_the_out_of_a_product_may_overlap_a_part_of_its_factors(start):
    memory = noise(120, 60)
    a, b, out = memory[:60], memory[60:], memory[start : start + 60]
    expected = np.float64(a) @ b
    assert_close(faltung.matmul(a, b, out=out), expected)


def test_no_algorithm_reads_out():
    def fresh(layer, x):
        return layer(x, out=np.full_like(layer(x), np.nan))

    w, x = noise(8, 8, 4, 4), noise(2, 8, 9, 9)
    for layer in (faltung.Conv(w), faltung.Conv(w, stride=5, transposed=True)):
        algorithms = [one.algorithm for one in layer.explain(x).candidates if not one.refused]
        assert len(algorithms) > 1
        for algorithm in algorithms:
            with faltung.options(algorithm=algorithm):
                assert np.array_equal(fresh(layer, x), layer(x))
    assert not fresh(faltung.Linear(noise(3, 0)), noise(2, 0)).any()


@pytest.mark.parametrize("shared", ["input", "residual"])
def test_out_may_overlap_an_operand(shared):
    arrays = {"input": noise(1, 8, 40, 40), "residual": noise(1, 8, 40, 40, seed=1)}
    keywords = {"weight": noise(8, 8, 3, 3), "padding": 1}
    expected = faltung.conv2d(**arrays, **keywords)
    assert np.array_equal(faltung.conv2d(**arrays, **keywords, out=arrays[shared]), expected)


def test_only_fast_flushes_subnormals_and_only_inside():
    x, w = np.ones((1, 1, 64), f32), np.full((4, 1, 1), 1e-42, f32)
    assert (faltung.conv1d(x, w) == w[0]).all()
    with faltung.options(accuracy="fast"):
        assert not faltung.conv1d(x, w).any()
        assert (w * 2 > 0).all()


def test_the_result_is_of_the_inputs_kind_and_layout():
    x, w = noise(2, 3, 8, 8), noise(4, 3, 3, 3)
    assert faltung.conv2d(x, torch.from_numpy(w)).flags.c_contiguous
    assert faltung.conv2d(channels_last(x)[0], w).transpose(1, 2, 0).flags.c_contiguous
    y = faltung.conv2d(torch.from_numpy(channels_last(x)), w)
    assert y.is_contiguous(memory_format=torch.channels_last)


def test_writing_a_tensor_tells_autograd():
    out = torch.zeros(2, 2)
    faltung.matmul(torch.eye(2), torch.eye(2), out=out)
    assert out._version == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_layers_can_be_copied_and_pickled(clone):
    steps = {"activation": faltung.LeakyRelu(0.1), "pool": faltung.MaxPool(2)}
    x = noise(2, 3, 9, 9)
    for layer in (
        faltung.Conv(noise(3, 4, 3, 3), noise(4), stride=2, transposed=True, **steps),
        faltung.Linear(noise(5, 9), 0.5, activation="relu"),
    ):
        assert np.array_equal(clone(layer)(x), layer(x))


def test_a_layer_shows_the_settings_that_were_given_and_keeps_them():
    layer = faltung.Conv(noise(4, 3, 3), padding=1, pool=faltung.MaxPool([2]))
    pool = "MaxPool(kernel_size=(2,), stride=None, padding=0, ceil_mode=False)"
    assert repr(layer) == f"Conv(weight=float32[4, 3, 3], padding=1, pool={pool})"
    with pytest.raises(AttributeError, match="stride"):
        layer.stride = 2


@pytest.mark.parametrize("isa", faltung.info().available_isas)
@pytest.mark.parametrize("width", [1, 3, 7])
def test_short_rows_of_a_reversed_output_stay_apart(width, isa):
    x, w = noise(1, 8, 9, width), noise(8, 1, 3, 3, seed=1)
    room = np.full((3, 8, 9, width), 7, np.float32)
    with faltung.options(algorithm="depthwise-planes", isa=isa):
        expected = faltung.conv2d(x, w, padding=1, groups=8)
        faltung.conv2d(x, w, padding=1, groups=8, out=room[1:2, :, ::-1])
    np.testing.assert_array_equal(room[1:2, :, ::-1], expected)
    assert (room[::2] == 7).all()
