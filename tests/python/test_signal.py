"""`faltung.signal` gives what `scipy.signal` gives."""

import re

import numpy as np
import pytest
import scipy.signal
from hypothesis import assume, given
from hypothesis import strategies as st

import faltung
from faltung import signal
from filter_cases import (
    TYPES,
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
from support import run_python

MODES = ["full", "same", "valid"]
EXTENSIONS = ["constant", "edge", "wrap", "symmetric", "reflect"]
EXTENSIONS += ["antisymmetric", "antireflect", "smooth", "line"]
modes = st.sampled_from(MODES)


def compare(name, *arguments, **keywords):
    expected = outcome(getattr(scipy.signal, name), *arguments, **keywords)
    found = outcome(getattr(signal, name), *arguments, **keywords)
    assert_same(found, expected, *(one for one in arguments if isinstance(one, np.ndarray)))


def draw_pair(draw, rank, types=TYPES):
    first = draw(shapes(rank))
    second = draw(shapes(rank) | st.tuples(*(st.integers(1, size) for size in first)))
    return draw(st.permutations([draw(arrays(first, types)), draw(arrays(second, types))]))


@seeded
@given(st.data(), st.sampled_from(["convolve", "correlate"]), modes, any_isa())
def test_a_convolution_is_scipys(data, name, mode, isa):
    a, b = draw_pair(data.draw, data.draw(st.sampled_from([1, 2, 3, 0])), TYPES + "e")
    method = data.draw(st.sampled_from(["auto", "direct", "fft"]))
    # SciPy's FFT gives no truth values, and its direct method lacks these types beyond 1-D.
    code = np.result_type(a, b).char
    assume(code not in "?e" or (a.ndim == 1 and mode != "same" and method == "direct"))
    with isa:
        compare(name, a, b, mode, method)


@seeded
@given(st.data(), st.sampled_from(["fftconvolve", "oaconvolve"]), modes, any_isa())
def test_a_convolution_along_axes_is_scipys(data, name, mode, isa):
    draw = data.draw
    rank = draw(st.integers(1, 5))
    axes = draw(st.permutations(range(rank)))[: draw(st.integers(1, 3))]
    sizes = [
        draw(shapes(2) if axis in axes else st.sampled_from([(3, 3), (4, 1), (1, 2), (1, 1)]))
        for axis in range(rank)
    ]
    a, b = (draw(arrays(shape, TYPES + "e")) for shape in zip(*sizes, strict=True))
    named = draw(st.sampled_from([axes, [axis - rank for axis in axes], axes[0]]))
    with isa:
        compare(name, a, b, mode, None if len(axes) == rank and draw(st.booleans()) else named)


@seeded
@given(st.data(), st.sampled_from(["convolve2d", "correlate2d"]), modes, any_isa())
def test_a_convolution_of_matrices_is_scipys(data, name, mode, isa):
    a, b = draw_pair(data.draw, 2, TYPES + "e")
    boundary = data.draw(st.sampled_from(["fill", "wrap", "symm", "pad", "circular", "symmetric"]))
    with isa:
        compare(name, a, b, mode, boundary, data.draw(st.sampled_from([0, 3, -1.5, [2], 1 + 2j])))


def draw_signal(draw, types):
    """Returns an array, and an axis of it with at least the two samples that a slope needs."""
    shape = list(draw(shapes(draw(st.integers(1, 3)), 1, 4)))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    shape[axis] = draw(st.integers(2, 30))
    return draw(arrays(tuple(shape), types)), axis


@seeded
@given(st.data(), shapes(2), st.sampled_from(EXTENSIONS), any_isa())
def test_upfirdn_is_scipys(data, rates, mode, isa):
    x, axis = draw_signal(data.draw, TYPES + "e")
    h = data.draw(arrays(data.draw(shapes(1, 1, 25))))
    with isa:
        compare("upfirdn", h, x, *rates, axis, mode, data.draw(st.sampled_from([0, 2.5, 1j])))


@seeded
@given(st.data(), shapes(2, 1, 9), any_isa())
def test_resample_poly_is_scipys(data, rates, isa):
    draw = data.draw
    padtype = draw(st.sampled_from([*EXTENSIONS, "mean", "median", "minimum", "maximum"]))
    # SciPy subtracts the background in the signal's own type.
    x, axis = draw_signal(draw, TYPES + "e" if padtype in EXTENSIONS else "dfFDlh")
    named = st.sampled_from([("kaiser", 5.0), ("kaiser", 9), "hann", ("tukey", 0.3), 7.5])
    window = draw(named | arrays(draw(shapes(1, 1, 25)), "dfFl") | st.just([1, 2.5, 1]))
    cval = draw(st.sampled_from([None, 2.5])) if padtype == "constant" else None
    with isa:
        compare("resample_poly", x, *rates, axis, window, padtype, cval)


@every_isa
@pytest.mark.parametrize("dtype", "fdF")
def test_long_signals_are_scipys(isa, dtype):
    x = values((50001,), dtype)
    with faltung.options(isa=isa):
        for taps, mode in zip([16, 257, 4096], MODES, strict=True):
            compare("fftconvolve", values((taps,), dtype), x, mode)
        for up, down in [(1, 3), (2, 1), (160, 147)]:
            compare("resample_poly", x, up, down)
            compare("resample_poly", x[:-1].reshape(-1, 20), up, down, padtype="reflect")
        compare("upfirdn", values((900,), dtype), x, mode="symmetric")
        compare("oaconvolve", x[:-1].reshape(4, -1), values((4, 700), dtype), axes=1)
        compare("oaconvolve", x[None], values((3, 700), dtype), "valid", axes=1)


@every_isa
@pytest.mark.parametrize("size", [3, 12, 41])
def test_images_of_many_tiles_are_scipys(isa, size):
    x, kernel = values((210, 530), "f"), values((size, size + 1), "f")
    with faltung.options(isa=isa):
        for mode in MODES:
            compare("correlate", x, kernel, mode, "fft")
        found = signal.convolve2d(x, kernel, boundary="symm")
    padded = np.pad(x, [(size - 1, size - 1), (size, size)], "symmetric")
    assert_same(found, scipy.signal.fftconvolve(padded, kernel, "valid"))


@pytest.mark.parametrize("accuracy", ["strict", "standard", "fast"])
@pytest.mark.parametrize("dtype", "bBhHiIlL")
def test_integers_are_exact_and_wrap(accuracy, dtype):
    largest = min(np.iinfo(dtype).max, 2**62)
    for most in (3, largest):
        x, kernel = values((20000,), dtype, largest=most), values((600,), dtype, largest=most)
        with faltung.options(accuracy=accuracy):
            assert_same(signal.convolve(x, kernel, method="fft"), np.convolve(x, kernel))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_kernel_as_long_as_the_signal_takes_few_plain_sums(dtype):
    code = f"""
        import numpy as np, scipy.signal, faltung
        x = np.random.default_rng(0).standard_normal(300_000).astype("{dtype}")
        found, exact = faltung.signal.correlate(x, x), scipy.signal.correlate(*[x.astype("d")] * 2)
        assert np.linalg.norm(found - exact) < 1e-7 * np.linalg.norm(exact)
    """
    log = run_python(code, FALTUNG_VERBOSE="1").stderr
    assert "| fft |" in log
    assert all(float(share) < 0.1 for share in re.findall(r"recomputed=(.*?)%", log))


def test_integers_give_exact_floats():
    x, kernel = values((2, 20000), "h", largest=32767), values((2, 600), "h", largest=32767)
    expected = [np.convolve(*rows) for rows in zip(x.astype(int), kernel.astype(int), strict=True)]
    np.testing.assert_array_equal(signal.fftconvolve(x[0], kernel[0]), expected[0])
    np.testing.assert_array_equal(signal.fftconvolve(x, kernel, axes=1), expected)


def test_truth_values_and_float16_are_convolved_at_any_rank():
    a, b = values((9, 8), "?"), values((2, 2), "?")
    assert_same(signal.convolve(a, b), scipy.signal.convolve(a.astype(int), b.astype(int)) > 0)
    compare("convolve", values((9, 8), "e"), values((3, 2), "e"), "same", "fft")


@every_isa
@pytest.mark.parametrize("dtype", "fdF")
@pytest.mark.parametrize("taps", [20, 1500])
def test_faint_samples_beside_loud_ones_are_accurate(isa, dtype, taps):
    x, kernel = faint_beside_bright((30000,), dtype), values((taps,), dtype)
    wide = x.astype(np.promote_types(dtype, np.float64))
    expected, magnitudes = np.convolve(wide, kernel), np.convolve(abs(wide), abs(kernel))
    with faltung.options(isa=isa):
        assert_locally_accurate(signal.fftconvolve(x, kernel), expected, magnitudes)
        assert_locally_accurate(
            signal.oaconvolve([x, x], [kernel, kernel], axes=1), expected, magnitudes
        )
        assert_locally_accurate(signal.upfirdn(kernel, x, 1, 3), expected[::3], magnitudes[::3])


@pytest.mark.parametrize("taps", [5, 1500])
def test_nan_in_either_operand_reaches_only_its_own_outputs(taps):
    for which in (0, 1):
        operands = [values((9000,), "f"), values((taps,), "f")]
        operands[which][3] = np.nan
        assert_same(signal.fftconvolve(*operands), np.convolve(*operands))


def test_a_fill_value_stays_in_its_windows():
    x, kernel = values((80, 90), "f"), values((25, 25), "f")
    for fill in (1e30, np.nan):
        found = signal.convolve2d(x, kernel, "same", fillvalue=fill)
        assert_same(found[12:-12, 12:-12], scipy.signal.fftconvolve(x, kernel, "valid"))
        assert not (abs(found[0]) < 1e20).any()


def test_a_background_is_taken_from_unsigned_integers_without_wrapping():
    x = values((40,), "B", largest=255)
    expected = scipy.signal.resample_poly(x.astype(float), 3, 2, padtype="maximum")
    assert_same(signal.resample_poly(x, 3, 2, padtype="maximum"), expected)


def test_any_number_of_axes_may_be_left_alone():
    shape = (2, 1, 2, 1, 9, 1, 1, 2, 1, 1, 1, 2, 1, 3)
    x = values(shape, "D")
    compare("resample_poly", x, 3, 2, 4)
    compare("upfirdn", [1, 2], x, axis=4)
    compare("fftconvolve", x, x, axes=4)
    compare("convolve", x.real, values((3,), "d").reshape([1] * 13 + [3]), "full", "fft")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("convolve", ([1, 2, 3], [True, False])),
        ("convolve", ([], [1.0, 2], "same")),
        ("correlate", (2j, 3j)),
        ("fftconvolve", (2, 3)),
        ("fftconvolve", ([], [1])),
        ("oaconvolve", ([[1]], [[]])),
        ("convolve2d", (np.ones((0, 3)), np.ones((2, 2)), "full", "fill", 2)),
        ("convolve2d", (np.ones((0, 3)), np.ones((2, 2)), "same")),
        ("convolve2d", (np.ones((2, 3)), np.ones((0, 2)), "valid")),
        ("upfirdn", ([1, 2, 3], [])),
        ("upfirdn", ([1, 2], np.ones((0, 4)), 2.5, 1, 1, "WRAP")),
        ("resample_poly", ([], 2, 3)),
        ("resample_poly", ([1, 2], 2.0, 2)),
    ],
)
def test_lists_numbers_and_empty_arrays_are_as_in_scipy(name, arguments):
    assert not isinstance(outcome(getattr(signal, name), *arguments), Exception)
    compare(name, *arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("convolve", ([1], [[1]])),
        ("convolve", ([1.0], [])),
        ("convolve", ([1], [1], "middle")),
        ("correlate", ([1], [1], "full", "quick")),
        ("correlate", (np.ones((2, 3)), np.ones((3, 2)), "valid")),
        ("fftconvolve", (np.ones((2, 3)), np.ones((3, 2)), "full", 0)),
        ("fftconvolve", ([1], [2], "full", [])),
        ("fftconvolve", ([1], [2], "full", 1)),
        ("fftconvolve", ([1], [2], "full", [0, -1])),
        ("oaconvolve", ([1], [2], "full", [0.5])),
        ("convolve2d", ([1], [1])),
        ("convolve2d", ([[True]], [[True]])),
        ("convolve2d", ([[1]], [[1]], "full", "reflect")),
        ("convolve2d", ([[1]], [[1]], "full", "fill", [1, 2])),
        ("correlate2d", ([[1]], [[1]], "full", "fill", np.nan)),
        ("upfirdn", ([], [1])),
        ("upfirdn", ([[1]], [1])),
        ("upfirdn", ([1], [1], 0)),
        ("upfirdn", ([1], [1], 1, 1, 1)),
        ("upfirdn", ([1], [1], 1, 1, 0, "mean")),
        ("upfirdn", ([1], [], 3)),
        ("resample_poly", ([1], 1.5, 2)),
        ("resample_poly", ([1], 1, 0)),
        ("resample_poly", ([1], 1, 2, 0, [[1]])),
        ("resample_poly", ([1], 1, 2, 0, "no such window")),
        ("resample_poly", ([1], 1, 2, 0, "hann", "zeros")),
        ("resample_poly", ([1], 1, 2, 0, "hann", "mean", 1)),
    ],
)
def test_a_wrong_call_raises_what_scipy_raises(name, arguments):
    assert isinstance(outcome(getattr(signal, name), *arguments), Exception)
    compare(name, *arguments)


def test_four_convolved_axes_and_types_that_the_library_lacks_are_refused():
    with pytest.raises(ValueError, match="4 axes; at most 3"):
        signal.convolve(np.ones((2, 2, 2, 2)), np.ones((2, 2, 2, 2)))
    for dtype in (np.longdouble, np.clongdouble, object, str):
        with pytest.raises(TypeError, match=r"in2 is .*; it must be bool, an integer type"):
            signal.fftconvolve([1], np.ones(2, dtype))


def test_only_the_design_of_other_windows_needs_scipy():
    run_python("""
        import sys
        sys.modules["scipy"] = None
        import faltung

        assert faltung.ndimage.gaussian_filter([1.0, 2.0], 1).shape == (2,)
        assert faltung.signal.resample_poly([1.0, 2.0], 3, 2).shape == (3,)
        try:
            faltung.signal.resample_poly([1.0, 2.0], 3, 2, window="hann")
        except ImportError as error:
            assert "install scipy" in str(error)
        else:
            raise AssertionError("no error")
    """)
