"""Turns an image into a model's input: its channels, size, order of colours and scale."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import faltung
from faltung._cli import files, flags, images
from faltung._cli.files import Array
from faltung._ports import sizes_of

_IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not like 0.5 or 0.5,0.4,0.3") from None


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("images, which are turned upright and scaled to [0, 1]")
    add = group.add_argument
    add("--resize", type=flags.sizes, metavar="SIZE", help="the shorter side, or HEIGHTxWIDTH")
    add("--crop", type=flags.sizes, metavar="SIZE", help="then keep this much of the centre")
    add(
        "--interpolation",
        choices=_FILTERS,
        default="bilinear",
        help="of resizing (default: bilinear)",
    )
    add("--mean", type=_numbers, help="to subtract: one number, or one for each channel")
    add("--std", type=_numbers, help="to divide by, likewise")
    add("--imagenet", action="store_true", help="ImageNet's mean and std")
    add("--bgr", action="store_true", help="reverse the colours, before mean and std apply")
    flags.add_alpha(group)


def check_options_apply(args: argparse.Namespace, paths: list[Path]) -> None:
    names = ("resize", "crop", "mean", "std", "imagenet", "bgr")
    given = [name for name in names if getattr(args, name)]
    if given and paths and all(map(files.is_npy, paths)):
        raise ValueError(f"--{given[0]} prepares images; a .npy file is passed as it is")


def is_channels_last(port: faltung.Port) -> bool:
    """Guesses whether an image input has its channels last.

    The channels are the axis that is fixed or, of two fixed ones, the shorter.
    """
    sizes = sizes_of(port) or []
    if len(sizes) < 3 or 1 <= sizes[-3] <= 4 or sizes[-1] < 1:
        return False
    return sizes[-1] <= 4 or max(sizes[-3:-1]) < 0 or sizes[-1] < min(sizes[-3:-1])


def prepare(path: Path, port: faltung.Port, args: argparse.Namespace) -> Array:
    """Reads an image for an input, with its pages as the batch. The caller casts it."""
    sizes = sizes_of(port) or [1, -1, -1, -1]
    if len(sizes) not in (3, 4):
        raise ValueError(f"{path} is no .npy file, and the input '{port}' of {port.shape} no image")
    channels_last = is_channels_last(port)
    channels, *sides = (sizes[-1], *sizes[-3:-1]) if channels_last else sizes[-3:]
    picture = images.read(path)
    if len(sizes) == 3 and len(picture.pages) > 1:
        raise ValueError(
            f"{path} has {len(picture.pages)} pages, and the input '{port}' of {port.shape} "
            "has no batch"
        )
    batch = picture.planes(picture.usual_channels if channels < 0 else channels, args.alpha)
    batch = _sized(batch, sides, args)
    if args.bgr and batch.shape[1] > 2:
        batch = batch[:, [2, 1, 0, *range(3, batch.shape[1])]]
    if "float" in str(port.dtype):
        batch = _normalized(batch, args)
    else:
        batch = _as_samples(batch, picture, port, args)
    batch = batch.transpose(0, 2, 3, 1) if channels_last else batch
    return batch if len(sizes) == 4 else batch[0]


def _sized(batch: Array, sides: list[int], args: argparse.Namespace) -> Array:
    resize, crop = args.resize, args.crop
    # The image is scaled in proportion until it covers the model's size, and then cropped.
    if not resize and not crop and min(sides) > 0:
        pairs = list(zip(sides, batch.shape[2:], strict=True))
        scale = max(side / own for side, own in pairs)
        resize, crop = [max(side, round(own * scale)) for side, own in pairs], sides
    if resize:
        batch = np.stack([_resized(page, resize, _FILTERS[args.interpolation]) for page in batch])
    return _cropped(batch, crop) if crop else batch


def _resized(planes: Array, size: list[int], resampling: Image.Resampling) -> Array:
    if len(size) > 2:
        raise ValueError(f"--resize has {len(size)} numbers; it takes one or two")
    sides = planes.shape[1:]
    height, width = size if len(size) == 2 else (size[0] * side // min(sides) for side in sides)
    if (height, width) == sides:
        return planes
    singles = (Image.fromarray(plane.astype(np.float32)) for plane in planes)
    resized = np.stack([np.asarray(one.resize((width, height), resampling)) for one in singles])
    # A cubic overshoots. These bounds pass over NaN, which would otherwise take every pixel.
    clipped: Array = resized.clip(np.fmin.reduce(planes, None), np.fmax.reduce(planes, None))
    return clipped


def _cropped(batch: Array, size: list[int]) -> Array:
    height, width = size[0], size[-1]
    if len(size) > 2 or height > batch.shape[2] or width > batch.shape[3]:
        raise ValueError(
            f"--crop {'x'.join(map(str, size))} does not fit an image of {batch.shape[2:]}"
        )
    top, left = round((batch.shape[2] - height) / 2), round((batch.shape[3] - width) / 2)
    return batch[..., top : top + height, left : left + width]


def _normalized(batch: Array, args: argparse.Namespace) -> Array:
    usual = (
        [one[:: -1 if args.bgr else 1] for one in _IMAGENET] if args.imagenet else [[0.0], [1.0]]
    )
    mean, std, channels = args.mean or usual[0], args.std or usual[1], batch.shape[1]
    if {len(mean), len(std)} - {1, channels} or 0 in std:
        raise ValueError(f"mean and std need 1 or {channels} numbers each, and std no 0")
    normalized: Array = (batch - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))
    return normalized


def _as_samples(
    batch: Array, picture: images.Picture, port: faltung.Port, args: argparse.Namespace
) -> Array:
    """Returns the file's own numbers for an input of integers, and 0 and 1 for one of booleans."""
    if args.mean or args.std or args.imagenet:
        raise ValueError(f"the input '{port}' is {port.dtype}, so it takes no mean or std")
    page = picture.pages[0]
    if port.dtype == "bool" or (page.samples.dtype.kind == "f" and page.full_scale == 1):
        return batch
    if page.full_scale > 255 and np.dtype(port.dtype).itemsize == 1:
        bits = page.full_scale.bit_length()
        raise ValueError(f"{picture.path} has {bits} bits, but the input '{port}' is {port.dtype}")
    samples: Array = np.rint(batch * page.full_scale)
    return samples
