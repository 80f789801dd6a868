"""The cases of the suite `filters`. Each is one call by SciPy's name, on random data."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from faltung._bench.problem import Array, Shape

_FRAME, _RGB, _SMALL = (1080, 1920), (1080, 1920, 3), (512, 512)
_VOLUME = (128, 128, 128)
_SOUND = (1_000_000,)
_LARGEST_INTEGER_TAP = 4  # With 25 such taps, every sum of 8-bit pixels fits int16.

# A peer's ways of computing a case, by name.
Ways = dict[str, Callable[[], Array]]


@dataclass(frozen=True)
class Case:
    name: str
    function: str  # The name below `scipy` and `faltung`, such as "ndimage.correlate".
    shape: Shape
    dtype: str = "float32"
    kernel: Shape | None = None  # The shape of the second operand, if the function takes one.
    keywords: dict[str, Any] = field(default_factory=dict)

    @property
    def result_dtype(self) -> str:
        return str(self.keywords.get("output", self.dtype))

    def draw(self) -> list[Array]:
        """Returns the operands. A random kernel is neither symmetric nor separable."""
        rng = np.random.default_rng(0)
        if self.dtype == "uint8":
            taps = rng.integers(-_LARGEST_INTEGER_TAP, _LARGEST_INTEGER_TAP + 1, self.kernel)
            return [rng.integers(256, size=self.shape, dtype=np.uint8), np.asarray(taps)]
        shapes = filter(None, (self.shape, self.kernel))
        return [rng.standard_normal(shape).astype(self.dtype) for shape in shapes]

    def call_in(self, package: str, operands: list[Array]) -> Callable[[], Array]:
        module, _, name = f"{package}.{self.function}".rpartition(".")
        return partial(getattr(importlib.import_module(module), name), *operands, **self.keywords)


def _images() -> Iterator[Case]:
    for suffix, shape, dtype, sizes in (
        ("", _FRAME, "float32", (3, 5, 7, 11, 15, 31, 63)),
        ("-small", _SMALL, "float32", (3, 7, 31)),
        ("-f64", _FRAME, "float64", (3, 7, 31)),
        ("-rgb", _RGB, "float32", (3, 7, 15)),
        ("-u8", _FRAME, "uint8", (3, 5)),
    ):
        # Where a sum does not fit uint8, SciPy wraps around and OpenCV saturates.
        keywords = {"output": "int16"} if dtype == "uint8" else {}
        for size in sizes:
            name, kernel = f"image-{size}x{size}{suffix}", (size, size, 1)[: len(shape)]
            yield Case(name, "ndimage.correlate", shape, dtype, kernel, keywords)


def _blurs() -> Iterator[Case]:
    gaussian = partial(Case, function="ndimage.gaussian_filter")
    for sigma in (1, 3, 10):
        yield gaussian(f"gaussian-{sigma}", shape=_FRAME, keywords={"sigma": (sigma, sigma)})
    yield gaussian("gaussian-3-rgb", shape=_RGB, keywords={"sigma": (3, 3, 0)})
    for sigma in (1, 3):
        yield gaussian(f"gaussian-{sigma}-3d", shape=_VOLUME, keywords={"sigma": (sigma,) * 3})
    yield Case("box-15x15", "ndimage.uniform_filter", _FRAME, keywords={"size": (15, 15)})


def _sounds() -> Iterator[Case]:
    for suffix, dtype, lengths in (
        ("", "float32", (16, 64, 256, 1024, 4096)),
        ("-f64", "float64", (64, 1024)),
    ):
        for taps in lengths:
            name = f"fir-{taps}{suffix}"
            yield Case(name, "signal.convolve", _SOUND, dtype, (taps,), {"mode": "same"})
    for rates, up, down in (("44.1-to-48", 160, 147), ("48-to-16", 1, 3), ("16-to-48", 3, 1)):
        ratio = {"up": up, "down": down}
        yield Case(f"resample-{rates}", "signal.resample_poly", _SOUND, keywords=ratio)


def all_cases() -> list[Case]:
    return [*_images(), *_blurs(), *_sounds()]
