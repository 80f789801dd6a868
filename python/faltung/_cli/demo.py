"""Run a photograph through a bank of 64 filters, check the result, and draw it."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import faltung
from faltung._bench import timing
from faltung._cli import drawing, files, flags, images

_KERNEL, _STRIDE, _PADDING = 7, 2, 3
_ROUNDS = 5
_PROMISED_ERROR = 1e-5


def configure(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, type=Path)
    add("photo", nargs="?", metavar="PHOTO", help="an image (default: scikit-image's astronaut)")
    help = "a .png of the maps (default: %(default)s)"
    add("-o", "--output", default=Path("feature-maps.png"), metavar="FILE", help=help)
    flags.add_alpha(parser)


def _photograph(path: Path | None, alpha: str | None) -> files.Array:
    if path is not None:
        pages = images.read(path).planes(3, alpha)
        if len(pages) > 1:
            raise ValueError(f"{path} has {len(pages)} pages; the demo takes one photograph")
        planes: files.Array = pages[0]
        return planes
    try:
        from skimage import data
    except ImportError as error:
        raise ImportError("name a photograph, or install the extra faltung[demo]") from error
    # The photograph is NASA's of Eileen Collins, and is in the public domain.
    return np.ascontiguousarray(data.astronaut().transpose(2, 0, 1) / 255)


def _gabor_bank() -> files.Array:
    """Returns filters for edges and lines in 8 directions, in brightness and 3 colour contrasts."""
    y, x = np.indices((_KERNEL, _KERNEL)) - _KERNEL // 2
    filters = []
    for colours in ((1, 1, 1), (1, -1, 0), (-0.5, -0.5, 1), (1, 0, -1)):
        for phase in (np.pi / 2, 0):
            for angle in np.arange(8) * np.pi / 8:
                wave = np.cos(x * np.cos(angle) + y * np.sin(angle) + phase)
                filters.append(np.multiply.outer(colours, wave * np.exp(-(x**2 + y**2) / 8)))
    return np.array(filters, np.float32)


def _relative_error(found: files.Array, image: files.Array, bank: files.Array) -> float:
    """Returns the result's relative L2 distance from the definition in float64."""
    padded = np.pad(image.astype(np.float64), ((0, 0), (_PADDING,) * 2, (_PADDING,) * 2))
    windows = sliding_window_view(padded, (_KERNEL, _KERNEL), (1, 2))[:, ::_STRIDE, ::_STRIDE]
    rows = [np.tensordot(bank, row, ((1, 2, 3), (0, 2, 3))) for row in windows.swapaxes(0, 1)]
    expected = np.stack(rows, axis=1)
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1))


def run(args: argparse.Namespace) -> int:
    files.check_destination(args.output, ".png")
    files.check_apart([args.output], [args.photo])
    image, bank = _photograph(args.photo, args.alpha).astype(np.float32), _gabor_bank()
    layer = faltung.Conv(bank, stride=_STRIDE, padding=_PADDING)
    maps, plan = layer(image), layer.explain(image)
    timing.wait_until_idle()
    rounds = [
        (timing.median_seconds(lambda: layer(image)), faltung.measure_peak())
        for _ in range(_ROUNDS)
    ]
    seconds, peak = min(time for time, _ in rounds), max(peak for _, peak in rounds)
    rate = 2 * maps.size * bank[0].size / seconds / 1e9
    error = _relative_error(maps, image, bank)
    right = error <= _PROMISED_ERROR
    drawing.write_maps(args.output, maps)

    print(f"problem          {plan.problem}")
    print(f"algorithm        {plan.algorithm}")
    print(f"instruction set  {plan.isa}")
    print(f"threads          {plan.threads}")
    print(f"time             {seconds * 1e3:.2f} ms")
    print(
        f"speed            {rate:.0f} GFLOP/s, {rate / peak:.0%} of the measured peak of {peak:.0f}"
    )
    print(f"check            {'right' if right else 'WRONG'}: {error:.1e} from float64")
    print(f"feature maps     {args.output}")
    return 0 if right else 1
