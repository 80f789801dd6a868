"""Paired sums keep the promises of "standard" on any data, and do run on ordinary data."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import faltung
import hostile
from support import channels_last, noise

pytestmark = pytest.mark.usefixtures("one_torch_thread")

PROMISES = {"float32": 1e-4, "float64": 1e-11}
ISAS = faltung.info().available_isas
DEPTH = 256


def product(a, b, algorithm="gemm-paired", **options):
    with faltung.options(algorithm=algorithm, **options):
        return faltung.matmul(a, b)


def worst_error(found, a, b):
    a, b = a.astype(np.longdouble), b.astype(np.longdouble)
    return hostile.worst_error(found, a @ b, np.abs(a) @ np.abs(b))


@pytest.mark.parametrize(("dtype", "seeds"), [("float32", 600), ("float64", 100)])
def test_hostile_products_keep_the_promise(dtype, seeds):
    for seed in range(seeds):
        depth = (40, 100, DEPTH, 700)[seed % 4]
        x, w, kind = hostile.operands(seed, (1, depth, 5, 6), (40, depth, 1, 1), dtype)
        a, b = x.reshape(depth, -1).T.copy(), w.reshape(-1, depth).T.copy()
        for left, right in ((a, b), (b.T.copy(), a.T.copy())):
            found = product(left, right, isa=ISAS[seed // 4 % len(ISAS)])
            assert worst_error(found, left, right) <= PROMISES[dtype], kind


def test_hostile_convolutions_keep_the_promise():
    for seed in range(150):
        x, w, kind = hostile.operands(seed, (1, 48, 13, 13), (32, 48, 3, 3))
        with faltung.options(algorithm="direct-paired", isa=ISAS[seed % len(ISAS)]):
            found = faltung.conv2d(channels_last(x), w, stride=2, padding=1)
        exact, magnitude = (
            F.conv2d(*(f(torch.from_numpy(one).double()) for one in (x, w)), None, 2, 1).numpy()
            for f in (torch.clone, torch.abs)
        )
        assert hostile.worst_error(found, exact, magnitude) <= PROMISES["float32"], kind


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("faint", [0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2])
def test_factors_that_hardly_overlap_keep_the_promise(faint, isa):
    """A is large where B is faint, so the excess dwarfs the sum. Some signs make it pile up."""
    rng, terms = np.random.default_rng(0), np.arange(DEPTH)
    for run in (2, 4, 8, 16, 32, 64, 128):
        for share in (2, 4, 16):
            large = terms // run % share == 0
            for lanes in (4, 8, 16):
                signs = np.where((terms // lanes % 4 == 1) & (terms % 2 == 1), -1, 1)
                a = rng.uniform(1, 1.1, (8, DEPTH)) * np.where(large, 1, faint) * signs
                b = rng.uniform(1, 1.1, (32, DEPTH)) * np.where(large, faint, 1) * signs
                a, b = np.float32(a), np.float32(b.T.copy())
                assert worst_error(product(a, b, isa=isa), a, b) <= PROMISES["float32"]


@pytest.mark.parametrize("isa", ISAS)
def test_equal_terms_that_round_alike_keep_the_promise(isa):
    """One large pair late in the sum holds the running sum high, where equal terms err alike."""
    for lanes in (4, 8, 16):
        pair = [DEPTH - 1 - 3 * lanes, DEPTH - 1 - 2 * lanes]
        for small in (0.0062, 0.01, 0.02, 0.04):
            a = np.float32(np.linspace(0.089, 0.093, 64)[:, None] * np.ones(DEPTH))
            b = np.float32(np.linspace(small, 1.13 * small, 64)[:, None] * np.ones(DEPTH))
            a[:, pair], b[:, pair] = 0, 1.42
            for left, right in ((a, b), (b, a)):
                with faltung.options(algorithm="gemm-paired", isa=isa):
                    found = faltung.Linear(right)(left)
                assert worst_error(found, left, right.T) <= PROMISES["float32"]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("scale", [1e-7, 1, 1e7])
def test_rectified_maps_are_paired_whatever_their_scale(scale, isa):
    """A row is paired if its bits differ from those that it has beside a column of zeros."""
    a, b = np.maximum(noise(40, DEPTH), 0) * np.float32(scale), noise(DEPTH, 8, seed=1)
    b = np.tile(b * np.float32(10.0 ** np.arange(-4, 4)), 4)  # Fewer would not fill a panel.
    spoilt = b.copy()
    spoilt[:, ::8] = 0
    with faltung.options(algorithm="gemm-paired", isa=isa):
        paired, plain = (faltung.Linear(one.T)(a)[:, 1:8] for one in (b, spoilt))
    assert (paired != plain).any(axis=1).all()
    assert worst_error(paired, a, b[:, 1:8]) < 1e-6


@pytest.mark.parametrize("isa", ISAS)
def test_what_is_exact_with_plain_sums_stays_exact(isa):
    rng = np.random.default_rng(0)
    b = np.float32(rng.uniform(1, 2, (DEPTH, DEPTH)))
    picking = np.eye(DEPTH, dtype=np.float32)[rng.permutation(DEPTH)]
    np.testing.assert_array_equal(product(picking, b, isa=isa), picking @ b)
    np.testing.assert_array_equal(product(b, picking, isa=isa), b @ picking)
    np.testing.assert_array_equal(product(0 * b, b, isa=isa), 0 * b)
    left, right = rng.integers(-9000, 9000, (40, DEPTH)), rng.integers(1, 7, (DEPTH, 48))
    found = product(np.float32(left), np.float32(right), isa=isa)
    np.testing.assert_array_equal(found, left @ right)


@pytest.mark.parametrize("isa", ISAS)
def test_a_row_does_not_depend_on_its_neighbours(isa):
    """The rows are of every kind, so that the tiles mix paired and plain ones in every way."""
    rng = np.random.default_rng(0)
    a, b = noise(400, DEPTH), noise(DEPTH, 64, seed=1)
    a *= rng.random(a.shape) < rng.choice([0.01, 1], (len(a), 1))
    order = rng.permutation(len(a))
    with faltung.options(algorithm="gemm-paired", isa=isa):
        layer = faltung.Linear(b.T)
        found, shuffled = layer(a), layer(a[order])
    np.testing.assert_array_equal(shuffled, found[order])
    assert worst_error(found, a, b) < 1e-6


@pytest.mark.parametrize("isa", ISAS)
def test_the_ends_of_the_range_stay_in_their_rows_and_columns(isa):
    a, b = noise(24, DEPTH), noise(DEPTH, 40, seed=1) / 64
    a[1, 3], a[6, 9], a[9, 100], b[7, 2] = np.nan, np.inf, 3e38, np.nan
    a[12] *= 1e-30
    a[15] *= 1e15
    b[:, 20] *= 1e-25
    found = product(a, b, isa=isa)
    with np.errstate(invalid="ignore"):
        exact = a.astype(float) @ b
        magnitude = np.abs(a).astype(float) @ np.abs(b)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    assert hostile.worst_error(found[finite], exact[finite], magnitude[finite]) < 1e-6


def test_strict_accuracy_has_no_paired_sums():
    with faltung.options(accuracy="strict"):
        explanation = faltung.explain("matmul m=2000 k=2000 n=2000")
    refused = {one.algorithm: one.refused for one in explanation.candidates}
    assert "strict" in refused["gemm-paired"]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(
    ("dtype", "faint", "fill"), [("float32", 1e-32, 1e30), ("float64", 1e-305, 1e300)]
)
def test_faint_values_beside_a_fill_value_keep_their_bits(dtype, faint, fill, isa):
    """The fill value meets a weight of zero, so only the faint values count."""
    a, b = noise(10, DEPTH).astype(dtype), noise(DEPTH, 40, seed=1).astype(dtype)
    a[1::3] *= faint
    a[1::3, 5], b[5] = fill, 0
    for left, right in ((a, b), (b.T.copy(), a.T.copy())):
        assert worst_error(product(left, right, isa=isa), left, right) <= PROMISES[dtype] / 100
