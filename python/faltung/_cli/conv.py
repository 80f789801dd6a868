"""Convolve a .npy file or an image with a weight."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import faltung
from faltung._cli import drawing, files, flags, images


def _per_axis(text: str) -> Any:
    """Parses sizes such as 2, 1x2 or 1,2. A padding may also be 2:0, same or valid."""
    if text in ("same", "valid"):
        return text
    try:
        axes = [
            [int(side) for side in axis.split(":")] for axis in text.replace(",", "x").split("x")
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not like 2, 1x2 or 2:0x1:1") from None
    return tuple(sides[0] if len(sides) == 1 else tuple(sides) for sides in axes)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input",
        type=Path,
        metavar="INPUT",
        help="a .npy file of ([batch,] channels, spatial...), or an image",
    )
    add("weight", type=Path, metavar="WEIGHT", help="a .npy file of (out, in / groups, kernel...)")
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="a .npy file, or a .png of the maps",
    )
    add(
        "--bias",
        type=_number_or_path,
        metavar="FILE|NUMBER",
        help="a .npy file of (out,), or one number",
    )
    per_axis = partial(add, type=_per_axis, metavar="SIZE")
    per_axis("--stride", default=1, help="as in 2, or 1x2 for each axis")
    per_axis("--padding", default=0, help="as in 3, 1x2, 2:0 (low:high) or same")
    per_axis("--dilation", default=1, help="as in 2 or 1x2")
    add("--groups", type=int, default=1, metavar="COUNT", help="independent parts of the channels")
    add(
        "--padding-mode",
        default="zeros",
        metavar="NAME",
        help="zeros, reflect, replicate or circular",
    )
    add("--activation", metavar="NAME", help="relu, relu6, gelu, silu, hardswish, sigmoid or tanh")
    add("--transposed", action="store_true", help="WEIGHT is then (in, out / groups, kernel...)")
    per_axis("--output-padding", default=0, help="lengthens a transposed result, as in 1 or 0x1")
    flags.add_alpha(parser)
    add("--explain", action="store_true", help="also show the candidates")


def _number_or_path(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def _read_image(args: argparse.Namespace, weight: files.Array) -> files.Array:
    """Reads an image with its pages as the batch, in float32 unless its samples need more."""
    if weight.ndim != 4:
        raise ValueError(
            f"{args.input} is not a .npy file, and an image needs a weight of "
            f"(out, in, height, width); {args.weight} has the shape {weight.shape}"
        )
    picture = images.read(args.input)
    channels = len(weight) if args.transposed else weight.shape[1] * args.groups
    batch = picture.planes(channels, args.alpha)
    deep = [page.samples for page in picture.pages if page.full_scale == 1]
    dtype = _working_type(args.input, [np.empty(0, np.float32), weight, *deep])
    return (batch if len(batch) > 1 else batch[0]).astype(dtype)


def _working_type(source: Path, arrays: list[files.Array]) -> np.dtype[Any]:
    """Returns the arrays' widest floating-point type, or a wider one if their integers need it."""
    reals = [array.dtype for array in arrays if array.dtype.kind == "f"]
    integers = [array for array in arrays if array.dtype.kind != "f"]
    # The sums of integers alone stay exact for longest in float64.
    least = np.result_type(*reals, *[np.float32] * len(integers)) if reals else np.dtype(np.float64)
    for dtype in (least, np.dtype(np.float64)):
        if all(files.holds_exactly(dtype, array) for array in integers):
            return dtype
    raise ValueError(f"{source} or its weight or bias holds integers that float64 would round")


def _read_operands(args: argparse.Namespace) -> tuple[files.Array, files.Array, Any]:
    """Gives the input, the weight and the bias, in one type."""
    weight = files.read_array(args.weight)
    image = files.read_array(args.input) if files.is_npy(args.input) else _read_image(args, weight)
    biases = [files.read_array(args.bias)] if isinstance(args.bias, Path) else []
    dtype = _working_type(args.input, [image, weight, *biases])
    bias = biases[0].astype(dtype) if biases else args.bias
    return image.astype(dtype, copy=False), weight.astype(dtype, copy=False), bias


def run(args: argparse.Namespace) -> int:
    files.check_destination(args.output, ".npy", ".png")
    bias_file = args.bias if isinstance(args.bias, Path) else None
    files.check_apart([args.output], [args.input, args.weight, bias_file])
    image, weight, bias = _read_operands(args)
    suffix = args.output.suffix.lower()
    if suffix == ".png" and weight.ndim != 4:
        raise ValueError(f"a .png shows maps of 2 dimensions; the weight has {weight.ndim - 2}")
    names = "stride padding dilation groups padding_mode activation transposed output_padding"
    keywords = {name: getattr(args, name) for name in names.split()}
    layer = faltung.Conv(weight, bias, **keywords)
    explanation = layer.explain(image)
    result = layer(image)

    if suffix != ".png":
        files.write_array(args.output, result)
    elif result.size:
        drawing.write_maps(args.output, result.reshape(-1, *result.shape[-2:]))
    else:
        raise ValueError(f"the result has the shape {result.shape}, so there is no map to show")
    print(f"{args.output}: {result.dtype} {result.shape} by {explanation.algorithm}")
    if args.explain:
        print(explanation)
    return 0
