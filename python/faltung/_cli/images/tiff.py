"""Reads TIFF files of any depth, bands and pages, through tifffile."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from faltung._cli.files import Array
from faltung._cli.images import pillow
from faltung._cli.images.picture import Colours, Page

# The colours of each photometric interpretation, and the number of bands that they take.
_COLOURS = {
    PHOTOMETRIC.MINISWHITE: (Colours.GREY, 1),
    PHOTOMETRIC.MINISBLACK: (Colours.GREY, 1),
    PHOTOMETRIC.RGB: (Colours.RGB, 3),
    PHOTOMETRIC.PALETTE: (Colours.RGB, 3),
    PHOTOMETRIC.SEPARATED: (Colours.CMYK, 4),
}
_NEED_CONVERTING = (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def read_pages(path: Path) -> list[Page]:
    with _failing_on_damage(), tifffile.TiffFile(path) as file:
        # Thumbnails and the levels of a pyramid only repeat a page.
        stored = [page for page in file.pages if not page.is_reduced]
        if not stored:
            raise ValueError("it has no page but previews, as a camera's raw file does")
        if any(_has_hidden_pages(page) for page in stored):
            raise ValueError("it has further images in SubIFDs; save them as pages")
        if all(page.photometric in _NEED_CONVERTING and page.bitspersample == 8 for page in stored):
            return _converted_pages(path, file)
        pages = [page for one in stored for page in _pages_of(one)]
        series = file.series[0]
        if series.size > sum(page.size for page in stored):
            raise ValueError(f"it describes a stack of {series.shape}, which its pages do not hold")
        # ImageJ and OME store each channel as a page.
        if "C" in series.axes and series.axes.endswith("YX") and len(pages[0].samples) == 1:
            return _with_channels_gathered(pages, series)
    return pages


@contextmanager
def _failing_on_damage() -> Iterator[None]:
    """Raises if pages or strips are missing, which tifffile only logs."""
    faults = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            faults.append(record.getMessage())
        return False

    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if faults:
        raise ValueError(f"it is truncated or damaged: {faults[0]}")


def _has_hidden_pages(page: Any) -> bool:
    """Whether a page's SubIFDs hold further images of its size.

    The levels of a pyramid are smaller than their page, whether or not they are marked.
    """
    return any(one.shape == page.shape and not one.is_reduced for one in page.pages or [])


def _converted_pages(path: Path, file: Any) -> list[Page]:
    if any(page.samplesperpixel > 3 for page in file.pages):
        raise ValueError("it has bands beside its YCbCr or Lab colours; save it in RGB")
    pages = zip(pillow.read_pages(path), file.pages, strict=True)
    return [page for page, stored in pages if not stored.is_reduced]


def _pages_of(stored: Any) -> list[Page]:
    """Returns the pages of one directory of the file, which are several if it holds a volume."""
    if stored.photometric not in _COLOURS:
        name = getattr(stored.photometric, "name", stored.photometric)
        raise ValueError(f"its colours are stored as {name}, which is not read; save it in RGB")
    planar, depth, height, width, chunky = stored.shaped
    volume = stored.asarray().reshape(stored.shaped).transpose(1, 0, 4, 2, 3)
    if volume.dtype.kind not in "biuf":
        raise ValueError(f"it holds {volume.dtype}, and not real numbers")
    orientation = stored.tags.valueof("Orientation")
    layers = volume.reshape(depth, planar * chunky, height, width)
    return [_page_of(samples, stored).upright(orientation) for samples in layers]


def _page_of(samples: Array, stored: Any) -> Page:
    # Signed and 32-bit samples are measurements, such as heights, and have no white.
    is_scaled = samples.dtype.kind in "bu" and stored.bitspersample <= 16
    full_scale = 2**stored.bitspersample - 1 if is_scaled else 1
    if stored.photometric == PHOTOMETRIC.PALETTE:
        samples, full_scale = _looked_up(samples, stored.colormap, full_scale)
    colours, count = _COLOURS[stored.photometric]
    if stored.photometric == PHOTOMETRIC.MINISWHITE and is_scaled:
        samples = np.concatenate([full_scale - samples[:1].astype(np.uint16), samples[1:]])
    extras = stored.extrasamples
    has_alpha = len(samples) == count + 1 and len(extras) == 1 and extras[0] in _ALPHAS
    # The colours are premultiplied by the alpha.
    if has_alpha and extras[0] == EXTRASAMPLE.ASSOCALPHA:
        opacity = np.where(samples[-1] == 0, 1, samples[-1] / full_scale)
        samples = np.concatenate([samples[:-1] / opacity, samples[-1:]])
    if len(samples) != count + has_alpha:
        colours = Colours.OTHER
    return Page(samples, colours, has_alpha, full_scale)


def _looked_up(samples: Array, palette: Array, full_scale: int) -> tuple[Array, int]:
    """Looks the samples up in the palette, and returns the colours and their full scale.

    Programs widen 8-bit palettes in three ways: times 1, 256 or 257.
    """
    if palette.max() > 255 and not ((palette % 256).any() and (palette % 257).any()):
        palette = palette >> 8
    dtype = np.uint8 if palette.max() <= 255 else np.uint16
    colour_scale = int(np.iinfo(dtype).max)
    others = np.rint(samples[1:] * (colour_scale / full_scale))
    colours = palette[:, samples[0].astype(np.intp)]
    return np.concatenate([colours, others]).astype(dtype), colour_scale


def _with_channels_gathered(pages: list[Page], series: Any) -> list[Page]:
    sides = pages[0].samples.shape[1:]
    if len(pages) != len(series.pages):
        raise ValueError("it holds several stacks; save each in its own file")
    stack = np.reshape([page.samples for page in pages], (*series.shape[:-2], *sides))
    stack = np.moveaxis(stack, series.axes.index("C"), -3)
    images = stack.reshape(-1, *stack.shape[-3:])
    return [Page(samples, Colours.OTHER, False, pages[0].full_scale) for samples in images]
