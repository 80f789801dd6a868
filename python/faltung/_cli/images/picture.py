"""An image's samples, and how its bands become the channels that a weight or a model takes."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np
from PIL import Image

from faltung._cli.files import Array

ALPHA_CHOICES = ("white", "black", "drop")
_LUMA = (0.299, 0.587, 0.114)  # These weights are those of ITU-R BT.601, as in Pillow.


class Colours(Enum):
    GREY = "grey"
    RGB = "RGB"
    CMYK = "CMYK"
    OTHER = "not colours"


@dataclass(frozen=True)
class Page:
    samples: Array  # The samples have the shape (bands, height, width).
    colours: Colours
    has_alpha: bool  # Whether the last band is the opacity.
    full_scale: int  # The value of a sample that stands for 1.

    def upright(self, orientation: object) -> Page:
        """Returns the page turned upright. `orientation` is its number in EXIF or TIFF."""
        samples = self.samples.swapaxes(1, 2) if orientation in (5, 6, 7, 8) else self.samples
        down = -1 if orientation in (3, 4, 7, 8) else 1
        across = -1 if orientation in (2, 3, 6, 7) else 1
        return Page(samples[:, ::down, ::across], self.colours, self.has_alpha, self.full_scale)

    def __str__(self) -> str:
        _, height, width = self.samples.shape
        return f"{height}x{width} with {self.bands} of {self.samples.dtype}"

    @property
    def bands(self) -> str:
        count, alpha = len(self.samples), " and alpha" if self.has_alpha else ""
        return f"{count} band{'s' if count > 1 else ''} ({self.colours.value}{alpha})"


@dataclass(frozen=True)
class Picture:
    """An image file's pages, which are alike in size, bands and depth."""

    path: Path
    pages: list[Page]

    @classmethod
    def of_pages(cls, path: Path, pages: list[Page]) -> Picture:
        for number, page in enumerate(pages, 1):
            if (str(page), page.full_scale) != (str(pages[0]), pages[0].full_scale):
                raise ValueError(
                    f"page 1 is {pages[0]}, but page {number} is {page}; "
                    "save each page in its own file"
                )
        return cls(path, pages)

    @property
    def usual_channels(self) -> int:
        """The number of channels to give a model that takes any number."""
        page = self.pages[0]
        return len(page.samples) if page.colours is Colours.OTHER else 3

    def planes(self, channels: int, alpha: str | None) -> Array:
        """Gives (pages, channels, height, width) in float64, with the full scale at 1.

        `alpha` is one of ALPHA_CHOICES, and says what becomes of an opacity that no channel takes.
        """
        if len(self.pages[0].samples) == 1 and 1 < channels == len(self.pages):
            raise ValueError(
                f"{self.path} has {channels} grey pages, which could be the {channels} channels or "
                "a batch; save them as a .npy file of the shape that you mean"
            )
        return np.stack([self._planes_of(page, channels, alpha) for page in self.pages])

    def _planes_of(self, page: Page, channels: int, alpha: str | None) -> Array:
        planes: Array = np.divide(page.samples, page.full_scale, dtype=np.float64)
        if channels == len(planes):
            return planes
        colours, opacity = (planes[:-1], planes[-1:]) if page.has_alpha else (planes, None)
        if channels != len(colours):
            if page.colours is Colours.OTHER or not 1 <= channels <= 4:
                raise ValueError(
                    f"{self.path} has {page.bands}, but {channels} channels are needed"
                )
            colours = _as_rgb(colours, page) if channels > 2 else _as_grey(colours, page)
        if channels > len(colours):
            return np.concatenate(
                [colours, np.ones_like(colours[:1]) if opacity is None else opacity]
            )
        if opacity is None or alpha == "drop" or (opacity == 1).all():
            return colours
        if alpha is None:
            raise ValueError(
                f"{self.path} has transparent pixels, and no channel takes its alpha band; "
                "lay it on a background with --alpha white or --alpha black, or use --alpha drop"
            )
        blended: Array = colours * opacity + (1 - opacity) * (alpha == "white")
        return blended


def _as_rgb(colours: Array, page: Page) -> Array:
    if page.colours is Colours.CMYK:
        return _converted(page, "RGB") if _has_bytes(page) else (1 - colours[:3]) * (1 - colours[3])
    return np.broadcast_to(colours, (3, *colours.shape[1:]))


def _as_grey(colours: Array, page: Page) -> Array:
    if page.colours is Colours.GREY:
        return colours
    if _has_bytes(page):
        return _converted(page, "L")
    return np.tensordot([_LUMA], _as_rgb(colours, page), 1)


def _has_bytes(page: Page) -> bool:
    return page.samples.dtype == np.uint8 and page.full_scale == 255


def _converted(page: Page, mode: str) -> Array:
    """Converts 8-bit colours with Pillow, since models are trained on its very roundings."""
    own = page.colours.value
    image = Image.merge(own, [Image.fromarray(band) for band in page.samples[: len(own)]])
    pixels = np.asarray(image.convert("RGB").convert(mode))
    planes: Array = np.atleast_3d(pixels).transpose(2, 0, 1) / 255
    return planes
