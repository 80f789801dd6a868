"""`faltung.ndimage` gives what `scipy.ndimage` gives."""

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import faltung
from faltung import ndimage
from filter_cases import (
    TYPES,
    WRITABLE_LAYOUTS,
    any_isa,
    arrays,
    assert_locally_accurate,
    assert_same,
    every_isa,
    faint_beside_bright,
    outcome,
    seeded,
    shapes,
    values,
)

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
modes = st.sampled_from([*MODES, "grid-mirror", "grid-constant", "grid-wrap"])

# A negative result wraps to a uint64 near 2^64, of which a later pass in SciPy keeps no low bits.
PASS_TYPES = TYPES.replace("L", "")


def compare(name, x, *arguments, **keywords):
    expected = outcome(getattr(scipy.ndimage, name), x, *arguments, **keywords)
    found = outcome(getattr(ndimage, name), x, *arguments, **keywords)
    assert_same(found, expected, np.asarray(x))


def compare_drawn(draw, name, x, *arguments, types=TYPES, **keywords):
    """Adds a fill value and an output, which is a type, an array or the input itself."""
    fills = [0.0, 3, -2.5, *([1 - 2j, 2 + 2j] if x.dtype.kind == "c" else [])]
    keywords["cval"] = draw(st.sampled_from(fills))
    is_complex = any(np.iscomplexobj(operand) for operand in (x, *arguments))
    kinds = ["none", "type", "array", *(["input"] if is_complex == np.iscomplexobj(x) else [])]
    kind = draw(st.sampled_from(kinds))
    dtype = np.dtype(
        draw(st.sampled_from([code for code in types if (code in "FD") == is_complex]))
    )
    layout = draw(st.sampled_from(WRITABLE_LAYOUTS))
    outcomes = []
    for module in (ndimage, scipy.ndimage):
        source, output = x, dtype if kind == "type" else None
        if kind == "array":
            output = layout(np.zeros(x.shape, dtype))
        elif kind == "input":
            # SciPy overwrites a complex input before it has read it all.
            source = output = layout(x.astype(x.dtype.char))
            source = source if module is ndimage else source.copy()
        with draw(any_isa()):
            result = outcome(getattr(module, name), source, *arguments, output=output, **keywords)
        assert result is output or kind in ("none", "type") or isinstance(result, Exception)
        outcomes.append(result)
    assert_same(*outcomes, x)


def draw_input(draw, least_rank=0, types=TYPES):
    """Returns an array, a value for `axes`, and the number of axes that it names."""
    rank = draw(st.integers(least_rank, 5))
    x = draw(arrays(draw(shapes(rank, draw(st.sampled_from([1, 2, 3, 0])), 6)), types, 100))
    if rank <= 3 and draw(st.booleans()):
        return x, None, rank
    order = draw(st.permutations(range(rank)))[: draw(st.integers(min(rank, 1), 3))]
    axes = [axis - rank * draw(st.booleans()) for axis in order]
    return x, order[0] if len(axes) == 1 and draw(st.booleans()) else axes, len(axes)


def one_or_each(draw, strategy, count):
    return draw(strategy | st.lists(strategy, min_size=count, max_size=count))


def origins(size):
    return st.integers(-(size // 2), (size - 1) // 2)


@seeded
@given(st.data(), st.sampled_from(["correlate", "convolve"]))
def test_a_filter_is_scipys(data, name):
    x, axes, count = draw_input(data.draw)
    weights = data.draw(arrays(data.draw(shapes(count, 1, 5))))
    origin = data.draw(st.tuples(*map(origins, weights.shape)) | st.integers(-1, 1))
    compare_drawn(data.draw, name, x, weights, mode=data.draw(modes), origin=origin, axes=axes)


@seeded
@given(st.data(), st.sampled_from(["correlate1d", "convolve1d"]))
def test_a_filter_of_lines_is_scipys(data, name):
    x, _, _ = draw_input(data.draw, 1)
    weights = data.draw(arrays(data.draw(shapes(1, 1, 15))))
    if weights.dtype.kind == "f":
        weights = weights + data.draw(st.sampled_from([0, 1, -1])) * weights[::-1]
    axis, origin = data.draw(st.integers(-x.ndim, x.ndim - 1)), data.draw(origins(weights.size))
    compare_drawn(data.draw, name, x, weights, axis=axis, mode=data.draw(modes), origin=origin)


@seeded
@given(st.data())
def test_a_gaussian_filter_is_scipys(data):
    draw = data.draw
    x, axes, count = draw_input(draw, types=PASS_TYPES)
    compare_drawn(
        draw,
        "gaussian_filter",
        x,
        one_or_each(draw, st.sampled_from([1, 0, 0.1, 0.7, np.float32(1.3), 2.5]), count),
        types=PASS_TYPES,
        order=one_or_each(draw, st.integers(0, 2), count),
        mode=one_or_each(draw, modes, count),
        truncate=draw(st.sampled_from([4.0, 1, 2.6])),
        radius=one_or_each(draw, st.none() | st.integers(0, 9), count),
        axes=axes,
    )


@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize("dtype", "dfFh")
def test_a_gaussian_filter_of_lines_is_scipys(order, dtype):
    x = values((9, 40), dtype, largest=1000)
    compare("gaussian_filter1d", x, 1.7, order=order)
    compare("gaussian_filter1d", x, np.array(2.0), 0, order, None, "constant", 2, 3.0)
    compare("gaussian_filter1d", x, 3, order=order, mode="wrap", radius=np.int64(50))


@seeded
@given(st.data())
def test_a_uniform_filter_is_scipys(data):
    draw = data.draw
    x, axes, count = draw_input(draw, types=PASS_TYPES)
    compare_drawn(
        draw,
        "uniform_filter",
        x,
        one_or_each(draw, st.sampled_from([3, 2, 1, 0, 4.5, 7, 10]), count),
        # SciPy's running sums of floats would not be truncated to the same integers.
        types="fd" if x.dtype.kind == "f" else PASS_TYPES,
        mode=one_or_each(draw, modes, count),
        origin=one_or_each(draw, st.integers(-1, 1), count),
        axes=axes,
    )


@every_isa
@pytest.mark.parametrize("dtype", "fdBF")
@pytest.mark.parametrize("shape", [(70001,), (203, 1100), (150, 301, 3), (37, 45, 131)], ids=str)
def test_arrays_of_many_tiles_are_scipys(isa, dtype, shape):
    x = values(shape, dtype, largest=255)
    axes = range(len(shape) - (shape[-1] == 3))
    mode = MODES[(len(isa) + ord(dtype) + shape[0]) % len(MODES)]
    with faltung.options(isa=isa):
        compare("gaussian_filter", x, 1.5, mode=mode, cval=2, axes=axes)
        compare("uniform_filter", x, 4, mode=mode, cval=2, axes=axes)
        compare("convolve", x, values((3, 4, 2)[: len(axes)], "d"), mode=mode, cval=2, axes=axes)


@pytest.mark.parametrize("level", [1, 77, 255])
def test_a_flat_image_of_bytes_is_truncated_as_in_scipy(level):
    x = np.full((20, 30), level, np.uint8)
    for size in range(2, 12):
        compare("gaussian_filter", x, size / 3)
        compare("uniform_filter", x, size)
        compare("correlate", x, np.full((size, size), 1 / size**2))
        compare("convolve1d", x, np.full(size, 1 / size))


@pytest.mark.parametrize("accuracy", ["strict", "standard", "fast"])
@pytest.mark.parametrize(
    ("dtype", "largest"), [("B", 255), ("h", 32767), ("i", 2**30), ("l", 2**45)]
)
def test_integers_are_exact(accuracy, dtype, largest):
    x, weights = values((30000,), dtype, largest=largest), values((701,), "b", largest=100)
    expected = np.correlate(np.pad(x, 350, "wrap").astype(np.int64), weights.astype(np.int64))
    with faltung.options(accuracy=accuracy):
        for function in (ndimage.correlate, ndimage.correlate1d):
            found = function(x, weights, output=np.int64, mode="wrap")
            np.testing.assert_array_equal(found, expected)


def test_integers_beyond_a_double_are_exact():
    x = np.array([2**63 + 1, 5, 2**60 + 3], np.uint64)
    assert ndimage.correlate(x, [1, 1.0], mode="constant", cval=2).tolist() == [
        2**63 + 3,
        2**63 + 6,
        2**60 + 8,
    ]
    assert ndimage.correlate1d([1, 2], [2**60 + 1]).tolist() == [2**60 + 1, 2**61 + 2]


@every_isa
@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("size", [5, 31])
def test_faint_pixels_beside_bright_ones_are_accurate(isa, dtype, size):
    x, weights = faint_beside_bright((70, 260), dtype), values((size, size), dtype)
    wide, keywords = x.astype(np.float64), {"mode": "constant", "cval": 1e30}
    with faltung.options(isa=isa):
        assert_locally_accurate(
            ndimage.correlate(x, weights, **keywords),
            scipy.ndimage.correlate(wide, weights, **keywords),
            scipy.ndimage.correlate(abs(wide), abs(weights), **keywords),
        )
        box = np.full((size, size), 1 / size**2)
        assert_locally_accurate(
            ndimage.uniform_filter(x, size),
            scipy.ndimage.correlate(wide, box),
            scipy.ndimage.correlate(abs(wide), box),
        )


@pytest.mark.parametrize("size", [3, 31])
def test_nan_stays_in_its_windows_and_a_zero_weight_hides_it(size):
    x, weights = values((90, 150), "f"), values((size, size), "d")
    x[40, 50], x[80, 140], weights[::2, 1] = np.nan, np.inf, 0
    compare("correlate", x, weights)
    compare("correlate", x, weights, mode="constant", cval=np.nan)
    compare("correlate1d", x, weights[:, 1])
    compare("gaussian_filter", x, size / 8)
    assert np.isnan(ndimage.uniform_filter(x, size)).sum() == size**2


def test_what_float32_cannot_hold_is_summed_in_float64():
    x = values((50,), "f")
    for scale, weight in [(1e30, 1e-50), (1e-30, 1e50)]:
        found = ndimage.correlate1d(x * np.float32(scale), [weight, 0])
        np.testing.assert_allclose(found[1:], x[:-1] * np.float64(scale * weight), rtol=1e-6)
    compare("correlate1d", x, [1e-20, 1], mode="constant", cval=1e50)
    compare("uniform_filter", np.full((9, 9), np.finfo(np.float32).min / 2), 5)


def test_tiny_weights_count_but_nan_does_not():
    found = ndimage.correlate([1.0, 2, 3], [1e-20, 2e-20, np.nan], mode="constant")
    np.testing.assert_allclose(found, [2e-20, 5e-20, 8e-20], 1e-15)
    compare("correlate", [1, 2, 3], [-2e-16, 1, np.nan], mode="constant", cval=1e30)


def test_any_number_of_axes_may_be_left_alone():
    x = values((2, 1, 2, 1, 5, 1, 1, 2, 1, 1, 1, 2, 1, 6), "F")
    compare("gaussian_filter", x, 1, axes=(4, -1))
    compare("convolve", x.real, values((3, 2), "d"), axes=(4, -1))
    compare("correlate1d", x, [1, 2j], 4)


def test_the_output_may_overlap_the_input_and_the_weights():
    x = values((300, 40), "d")
    expected = scipy.ndimage.gaussian_filter(x[:-1], 2)
    assert_same(ndimage.gaussian_filter(x[:-1], 2, output=x[1:]), expected)
    weights = values((5, 5), "D")
    expected = scipy.ndimage.convolve(x[:5, :5], weights)
    assert_same(ndimage.convolve(x[:5, :5], weights, weights), expected)


def test_a_change_of_the_weights_is_seen():
    weights, sigma = np.ones(3), np.array(1.0)
    for _ in range(2):
        compare("correlate", [1.0, 5, 2], weights)
        compare("gaussian_filter1d", [1.0, 5, 2], sigma, radius=2)
        weights[0] = sigma[...] = 3


IMAGE, WEIGHTS = np.ones((4, 5)), np.ones((3, 3))


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("correlate", (IMAGE, [1, 2]), {}),
        ("correlate", (IMAGE, [[]]), {}),
        ("correlate", (IMAGE, WEIGHTS), {"mode": "edge"}),
        ("correlate", (IMAGE, WEIGHTS), {"mode": ["wrap", "wrap"]}),
        ("correlate", (IMAGE, WEIGHTS), {"origin": 2}),
        ("correlate", (IMAGE, WEIGHTS), {"origin": 0.0}),
        ("correlate", (IMAGE, WEIGHTS), {"origin": [0]}),
        ("correlate", (IMAGE, WEIGHTS), {"axes": (0, -2)}),
        ("correlate", (IMAGE, WEIGHTS), {"axes": (0, 2)}),
        ("correlate", (IMAGE, WEIGHTS), {"axes": (0, 1.0)}),
        ("correlate", (IMAGE, WEIGHTS), {"output": WEIGHTS}),
        ("correlate", (IMAGE, WEIGHTS), {"output": "bool"}),
        ("correlate", (IMAGE, WEIGHTS), {"output": complex}),
        ("correlate", (IMAGE, WEIGHTS), {"output": np.broadcast_to(0.0, (4, 5))}),
        ("correlate", (IMAGE, WEIGHTS), {"cval": 1j}),
        ("correlate", (IMAGE, 1j * WEIGHTS), {"cval": 1j}),
        ("correlate", (IMAGE, 1j * WEIGHTS), {"output": "float64"}),
        ("convolve", (IMAGE.astype(np.float16), WEIGHTS), {}),
        ("convolve", (IMAGE.astype(np.longdouble), WEIGHTS), {}),
        ("convolve", (IMAGE.astype(object), WEIGHTS), {}),
        ("convolve1d", (IMAGE, []), {}),
        ("convolve1d", (IMAGE, WEIGHTS), {}),
        ("convolve1d", (IMAGE, [1, 2], 2), {}),
        ("convolve1d", (IMAGE, [1, 2]), {"origin": 1}),
        ("gaussian_filter", (IMAGE, [1, 2, 3]), {}),
        ("gaussian_filter", (IMAGE, 1, -1), {}),
        ("gaussian_filter", (IMAGE, 1), {"radius": 1.5}),
        ("gaussian_filter", (1j * IMAGE, 1), {"output": float}),
        ("gaussian_filter1d", (IMAGE, 0), {}),
        ("gaussian_filter1d", (IMAGE, -1), {}),
        ("uniform_filter", (IMAGE, 3), {"origin": 2}),
        ("uniform_filter", (IMAGE, 3), {"mode": ["wrap"]}),
    ],
)
def test_a_wrong_call_raises_what_scipy_raises(name, arguments, keywords):
    assert isinstance(outcome(getattr(ndimage, name), *arguments, **keywords), Exception)
    compare(name, *arguments, **keywords)


def test_a_real_output_type_is_made_complex_with_a_warning():
    with pytest.warns(UserWarning, match="promoting") as caught:
        results = [
            ndimage.convolve([1j], [2], output=np.float32),
            ndimage.uniform_filter([1j], output=np.float32),
        ]
    assert [result.dtype for result in results] == [np.complex64] * 2
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_four_filtered_axes_are_refused():
    x = np.ones((3, 3, 3, 3))
    for name, argument in [("correlate", x), ("gaussian_filter", 1), ("uniform_filter", 3)]:
        with pytest.raises(ValueError, match="4 axes; at most 3"):
            getattr(ndimage, name)(x, argument)
