"""Draws results as PNG files: a sheet of maps to look at, or a mask of classes."""

from __future__ import annotations

import colorsys
import math
from pathlib import Path

import numpy as np
from PIL import Image

from faltung._cli import files
from faltung._cli.files import Array


def write_maps(path: Path, maps: Array) -> None:
    """Draws (maps, height, width) in a grid, each stretched to the range of its finite values."""
    count, height, width = maps.shape
    columns = math.ceil(math.sqrt(count))
    sheet = np.full((math.ceil(count / columns) * (height + 1) - 1, columns * (width + 1) - 1), 255)
    for number, values in enumerate(maps):
        top, left = number // columns * (height + 1), number % columns * (width + 1)
        sheet[top : top + height, left : left + width] = np.rint(255 * _stretched(values))
    _write(path, Image.fromarray(sheet.astype(np.uint8)))


def _stretched(values: Array) -> Array:
    halves = values.astype(np.float64) / 2  # No difference of halves overflows.
    finite = halves[np.isfinite(halves)]
    low, span = (finite.min(), np.ptp(finite)) if finite.size else (0, 0)
    scaled: Array = np.nan_to_num((halves - low) / (span or 1), nan=0, posinf=1, neginf=0)
    return scaled


def write_mask(path: Path, classes: Array) -> None:
    """Writes a PNG in which each pixel's value is its class. Up to 256 classes also get colours."""
    if classes.min() < 0 or classes.max() > 65535:
        raise ValueError("a .png holds the classes from 0 to 65535")
    if classes.max() > 255:
        image = Image.fromarray(classes.astype(np.uint16))
    else:
        image = Image.fromarray(classes.astype(np.uint8))
        colours = (colorsys.hsv_to_rgb(at * 0.618 % 1, 0.7, float(at > 0)) for at in range(256))
        image.putpalette([round(255 * part) for colour in colours for part in colour])
    _write(path, image)


def _write(path: Path, image: Image.Image) -> None:
    with files.replacing(path) as file:
        image.save(file, format="png")
