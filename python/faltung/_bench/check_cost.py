"""Measures what the accuracy check of Winograd and the FFT costs.

Noise never trips the check, so these rows are photographs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import faltung
from faltung._bench import race, timing
from faltung._bench.implementation import Implementation
from faltung._bench.metrics import Metric
from faltung._bench.problem import Array
from faltung._bench.results import Measurement


def time_against(accuracy: str, call: Callable[[], Any], rounds: int) -> float:
    """Returns the time of a call under "standard", over its time under another accuracy."""
    both = {
        name: Implementation(call, scope=partial(faltung.options, accuracy=name))
        for name in ("standard", accuracy)
    }
    timings = timing.time_in_turn(both, 3 * rounds, partial(race.measure_peak, "float32"))
    return timings.best("standard") / timings.best(accuracy)


def _filters(outputs: int, inputs: int, side: int) -> Array:
    shape = (outputs, inputs, side, side)
    return np.random.default_rng(0).normal(0, 1 / side / inputs**0.5, shape).astype(np.float32)


def _rectified_maps(photograph: Array, channels: int, stride: int) -> Array:
    """Returns the photograph's feature maps after a random layer and a ReLU, channels-last."""
    image = (photograph[None].transpose(0, 3, 1, 2) / 255).astype(np.float32)
    maps: Array = faltung.conv2d(
        image, _filters(channels, 3, 7), None, stride, 3, activation="relu"
    )
    return maps


def _rows() -> Iterator[tuple[str, faltung.Conv, Array]]:
    from skimage import data

    bell = np.exp(-(np.linspace(-3, 3, 31) ** 2) / 2)
    blur = np.outer(bell, bell)
    filters = {"blur": blur, "Gabor filter": blur * np.cos(np.arange(-15, 16))}
    photographs = {
        "camera": data.camera(),
        "camera in a black frame": np.pad(data.camera(), 64),
        "astronaut": data.astronaut().mean(2),  # Much of this one is black or nearly so.
    }
    for kind, taps in filters.items():
        layer = faltung.Conv(taps[None, None].astype(np.float32), padding=15)
        for name, pixels in photographs.items():
            yield f"{name}, 31x31 {kind}", layer, (pixels[None, None] / 255).astype(np.float32)
    for channels, stride in ((64, 8), (128, 16), (256, 32)):
        maps = _rectified_maps(data.astronaut(), channels, stride)
        layer = faltung.Conv(_filters(channels, channels, 3), padding=1)
        yield f"astronaut, {channels} rectified maps", layer, maps


def ordinary_data(rounds: int) -> list[Measurement]:
    checks = []
    for name, layer, image in _rows():
        algorithm = layer.explain(image).algorithm
        more = time_against("fast", partial(layer, image), rounds) - 1
        metric = Metric.FFT_CHECK_OVERHEAD if algorithm == "fft" else Metric.WINOGRAD_CHECK_OVERHEAD
        measured = f"{more:+.0%} of time, by {algorithm}"
        checks.append(Measurement(f"checking {name}", measured, {metric: more}))
    return checks


def worst_data(rounds: int) -> list[Measurement]:
    """Measures images in which every tile holds a huge fill value, and most windows do not."""
    checks = []
    for channels, size, side, spacing in ((64, 56, 3, 5), (256, 14, 3, 5), (1, 512, 15, 30)):
        image = np.random.default_rng(0).random((1, size, size, channels), np.float32)
        image[:, ::spacing, ::spacing] = 1e20
        layer = faltung.Conv(_filters(channels, channels, side), padding="same")
        ratio = time_against("strict", partial(layer, image.transpose(0, 3, 1, 2)), rounds)
        name = f"fill values, {channels} of {size}x{size} by {side}x{side}"
        checks.append(
            Measurement(
                name, f"{ratio:.2f}x the time of strict", {Metric.FILL_VALUES_RELATIVE_TIME: ratio}
            )
        )
    return checks
