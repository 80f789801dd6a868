"""Makes a model's inputs from the command line: arrays, images, or noise of a given shape."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import faltung
from faltung._cli import files, flags, preparation
from faltung._cli.files import Array
from faltung._ports import sizes_of

_USUAL_SIDE = 224


def add_shape_option(parser: argparse.ArgumentParser) -> None:
    help = "the shape of a model's random input, as in 1x3x224x224; once for each input"
    parser.add_argument("--shape", type=flags.sizes, action="append", default=[], help=help)


def noise_for(model: faltung.Model, shapes: list[tuple[int, ...]]) -> list[Array]:
    """Returns random inputs.

    Without shapes, a free batch is 1 and an image's free sides are 224.
    """
    if shapes and len(shapes) != len(model.inputs):
        raise ValueError(f"give --shape once for each of the inputs {list(model.inputs)}")
    arrays = []
    for at, port in enumerate(model.inputs):
        shape = shapes[at] if shapes else _usual_shape(port)
        _check_shape("--shape", shape, port, model)
        values = np.random.default_rng(at).standard_normal(shape)
        arrays.append(_cast("noise", values if "float" in str(port.dtype) else values > 0, port))
    return arrays


def _usual_shape(port: faltung.Port) -> tuple[int, ...]:
    sizes = sizes_of(port)
    if sizes is not None and len(sizes) == 4:
        for side in (1, 2) if preparation.is_channels_last(port) else (2, 3):
            sizes[side] = _USUAL_SIDE if sizes[side] < 0 else sizes[side]
    if sizes is None or -1 in sizes[1:]:
        raise ValueError(f"the input '{port}' has the shape {port.shape}; choose one with --shape")
    return tuple(map(abs, sizes))


def read(paths: list[Path], model: faltung.Model, args: argparse.Namespace) -> list[Array]:
    """Reads a file for each input, in its type and with a batch axis if the model has one."""
    arrays = []
    for path, port in zip(paths, model.inputs, strict=True):
        is_npy = files.is_npy(path)
        array = files.read_array(path) if is_npy else preparation.prepare(path, port, args)
        if port.shape is not None and array.ndim == len(port.shape) - 1:
            array = array[None]
        _check_shape(str(path), array.shape, port, model)
        arrays.append(_cast(str(path), array, port))
    return arrays


def image_among(arrays: list[Array], model: faltung.Model) -> tuple[Array, bool]:
    """Gives the largest input, and whether its channels come last."""
    pairs = zip(arrays, map(preparation.is_channels_last, model.inputs), strict=True)
    return max(pairs, key=lambda pair: pair[0].size, default=(np.empty(0), False))


def _check_shape(
    source: str, shape: tuple[int, ...], port: faltung.Port, model: faltung.Model
) -> None:
    sizes = sizes_of(port)
    if sizes is None:
        return
    fault = f"{source} gives the shape {shape}, but the input '{port}' has {port.shape}"
    if len(shape) != len(sizes):
        raise ValueError(fault)
    if axes := [str(axis) for axis, size in enumerate(sizes) if size not in (-1, shape[axis])]:
        name = f"{port}=" if len(model.inputs) > 1 else ""
        raise ValueError(
            f"{fault}; if the network suits other sizes, add --free {name}{','.join(axes)}"
        )


def _cast(source: str, array: Array, port: faltung.Port) -> Array:
    """Casts an array to an input's type. Only a floating-point type may round the values."""
    if port.dtype == "bfloat16":
        raise ValueError(f"the input '{port}' is bfloat16, which only a program can pass")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(port.dtype, copy=False)
    if cast is array:
        return array
    if cast.dtype.kind == "f":
        fits = np.array_equal(np.isfinite(cast), np.isfinite(array))
    else:
        fits = files.holds_exactly(cast.dtype, array)
    if not fits:
        raise ValueError(
            f"{source} has values that the input '{port}', of {port.dtype}, cannot hold"
        )
    return cast
