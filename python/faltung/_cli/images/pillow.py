"""Reads the usual image formats, through Pillow.

Pillow drops in silence what its modes cannot hold, so such files are found here first.
"""

from __future__ import annotations

import importlib
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from faltung._cli.files import Array
from faltung._cli.images.picture import Colours, Page

# These formats have one page, which Pillow gives whole. An icon's other sizes and a drawing's
# layers only repeat that page.
_STILL = (
    "BMP",
    "CUR",
    "DIB",
    "ICNS",
    "ICO",
    "JPEG",
    "MSP",
    "PCX",
    "PSD",
    "QOI",
    "SUN",
    "TGA",
    "XBM",
)
_PAGED = ("AVIF", "DCX", "GIF", "JPEG2000", "MPO", "PNG", "PPM", "TIFF", "WEBP")
_GREY_MODES = ("1", "L", "LA")
_DEEP_GREY_MODES = ("I", "I;16", "F")
_DEEP_COLOURS = "colours of more than 8 bits"
_PPM_HEADER = re.compile(rb"P[1-6f]\s+(#.*\n\s*)*\d+\s+\d+\s")


def read_pages(path: Path) -> list[Page]:
    with Image.open(path) as image:
        if image.format not in (*_STILL, *_PAGED):
            raise ValueError(f"its format, {image.format}, is not read; save it as a PNG or a TIFF")
        if image.format == "PNG" and ";16" in str(image.tile[0][3]):
            return [_read_deep_png(path, image)]
        if loss := _loss_in(path, image):
            raise ValueError(
                f"it has {loss}, which are not read from {image.format} files; save it as a TIFF"
            )
        size = image.size
        frames = [
            (_decoded(frame), _orientation_of(frame))
            for frame in (ImageSequence.Iterator(image) if image.format in _PAGED else [image])
            # A camera adds previews and gain maps to a photograph, which are smaller than it.
            if image.format != "MPO" or frame.size == size
        ]
    # The frames of an animation can differ in whether they have colours and alpha.
    mixed = len({frame.mode for frame, _ in frames}) > 1
    return [
        _page_of(frame.convert("RGBA") if mixed else frame).upright(way) for frame, way in frames
    ]


def _codecs() -> Any:
    """Imports imagecodecs when a file needs it, so that commands on other files start quickly."""
    return importlib.import_module("imagecodecs")


def _loss_in(path: Path, image: Any) -> str | None:
    """Returns the part of a file that Pillow would drop or scale wrongly, or None."""
    bands, is_deep = len(image.getbands()), image.mode in _DEEP_GREY_MODES
    match image.format:
        case "AVIF" if _codecs().avif_decode(path.read_bytes()).itemsize > 1:
            return _DEEP_COLOURS
        case "JPEG2000":
            # The SIZ segment gives each band a byte: whether it is signed, and its bits less one.
            sizes = path.read_bytes().partition(b"\xff\x4f\xff\x51")[2]
            for size in sizes[38 : 38 + 3 * bands : 3]:
                if size + 1 != (16 if is_deep else 8):
                    return f"{'signed ' if size > 127 else ''}samples of {size % 128 + 1} bits"
        case "PPM":
            _, _, start, settings = image.tile[0]
            if not is_deep and isinstance(settings, tuple) and settings[-1] > 255:
                return _DEEP_COLOURS  # The last setting is the largest sample.
            least_bytes = image.width * image.height * bands // (8 if image.mode == "1" else 1)
            if _PPM_HEADER.search(path.read_bytes(), start + least_bytes):
                return "further images"
        case "PSD" if int.from_bytes(path.read_bytes()[12:14], "big") > bands:
            return "extra channels"
    return None


def _read_deep_png(path: Path, image: Any) -> Page:
    if image.n_frames > 1:
        raise ValueError(f"it is an animation of {image.n_frames} 16-bit frames; save it as a TIFF")
    samples = _bands_first(_codecs().png_decode(path.read_bytes()))
    colours = Colours.RGB if len(samples) > 2 else Colours.GREY
    return Page(samples, colours, len(samples) % 2 == 0, 65535).upright(_orientation_of(image))


def _orientation_of(image: Image.Image) -> object:
    return image.getexif().get(ExifTags.Base.Orientation)


def _decoded(frame: Image.Image) -> Image.Image:
    """Returns a copy with its palette looked up, and its transparent colour turned into alpha."""
    if frame.mode in (*_DEEP_GREY_MODES, "CMYK"):
        return frame.copy()
    alpha = "A" if frame.has_transparency_data else ""
    return frame.convert(("L" if frame.mode in _GREY_MODES else "RGB") + alpha)


def _page_of(image: Image.Image) -> Page:
    samples = _bands_first(np.asarray(image))
    if image.mode in _DEEP_GREY_MODES:
        return Page(samples, Colours.GREY, False, 1 if image.mode == "F" else 65535)
    colours = Colours.GREY if image.mode in _GREY_MODES else Colours(image.mode.removesuffix("A"))
    return Page(samples, colours, image.mode.endswith("A"), 255)


def _bands_first(pixels: Array) -> Array:
    return np.atleast_3d(pixels).transpose(2, 0, 1)
