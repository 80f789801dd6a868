"""What the tests of `faltung.signal` and `faltung.ndimage` share."""

import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import faltung

seeded = settings(
    max_examples=500,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)

every_isa = pytest.mark.parametrize("isa", faltung.info().available_isas)

# These are NumPy's codes for the types. The common ones are listed twice.
TYPES = "dfBFlDh?bHiILdf"


def values(shape, dtype, seed=0, largest=9):
    """Random numbers, of both signs where the type has them."""
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "fc":
        real, imaginary = random.standard_normal((2, *shape))
        return np.array(real + 1j * imaginary if dtype.kind == "c" else real, dtype)
    least = -largest if dtype.kind == "i" else 0
    return np.array(random.integers(least, 2 if dtype.kind == "b" else largest + 1, shape), dtype)


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    array.flags.writeable = False
    return array


WRITABLE_LAYOUTS = [
    lambda array: array,
    lambda array: array.copy("F"),
    lambda array: np.flip(np.flip(array).copy()) if array.ndim else array,
    lambda array: np.stack([array] * 3, -1)[..., 1],
    # SciPy's FFT refuses float16 that is byte-swapped.
    lambda array: array if array.dtype.char == "e" else array.astype(array.dtype.newbyteorder()),
    unaligned,
]


@st.composite
def arrays(draw, shape, types=TYPES, largest=9):
    array = values(shape, draw(st.sampled_from(types)), draw(st.integers(0, 99)), largest)
    return draw(st.sampled_from([*WRITABLE_LAYOUTS, read_only]))(array)


def shapes(rank, least=1, most=7):
    return st.tuples(*[st.integers(least, most)] * rank)


def any_isa():
    return st.sampled_from(faltung.info().available_isas).map(lambda isa: faltung.options(isa=isa))


def outcome(function, *arguments, **keywords):
    """The function's result, or the exception that it raises."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            return error


def assert_same(found, expected, *operands):
    """Compares outcomes. Floats are compared to the precision of the narrowest array."""
    if isinstance(found, Exception) and not isinstance(expected, Exception):
        raise found
    if isinstance(expected, Exception):
        assert isinstance(found, type(expected)), (found, expected)
        return
    assert (type(found), found.shape) == (type(expected), expected.shape)
    assert found.dtype == expected.dtype
    if found.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected)
        return
    codes = {array.dtype.char.lower() for array in (found, *operands)}
    tolerance = 1e-2 if "e" in codes else 2e-5 if "f" in codes else 1e-12
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * float(scale))


def faint_beside_bright(shape, dtype):
    """Noise whose first third is 10^12 times as large as the rest, and which ends in zeros."""
    array = values(shape, dtype)
    array[..., : shape[-1] // 3] *= 1e12
    array[..., -shape[-1] // 4 :] = 0
    return array


def assert_locally_accurate(found, expected, magnitudes):
    """Each output is within the promised share of the sum of its own terms' sizes."""
    tolerance = 1e-4 if found.dtype.char in "fF" else 1e-11
    assert (np.abs(found - expected) <= tolerance * magnitudes).all()
