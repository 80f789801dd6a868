"""Loads the ONNX files that a command names, and lists the other files that they read."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import faltung
from faltung import _native


class Freed(NamedTuple):
    input: str  # The input's name, or an empty string for every input.
    axes: tuple[int, ...]


def _freed(text: str) -> Freed:
    name, _, axes = text.rpartition("=")
    if not all(word.isdecimal() for word in axes.split(",")):
        raise argparse.ArgumentTypeError(f"'{text}' is not like 0,2,3 or image=2,3")
    return Freed(name, tuple(map(int, axes.split(","))))


def add_free_option(parser: argparse.ArgumentParser) -> None:
    help = (
        "let axes that a model's file fixes take any size, on your word that the network allows "
        "it: 0,2,3 for every input, or NAME=2,3 for one"
    )
    parser.add_argument(
        "--free", type=_freed, action="append", default=[], metavar="AXES", help=help
    )


def is_model(word: str) -> bool:
    return word.lower().endswith(".onnx") or (
        "=" not in word and "." in word and Path(word).is_file()
    )


def load(path: Path, freed: list[Freed]) -> faltung.Model:
    model = faltung.load(path)
    if not freed:
        return model
    shapes = {port.name: list(port.shape) for port in model.inputs if port.shape is not None}
    for name, axes in freed:
        if name and name not in model.inputs:
            raise ValueError(f"--free names '{name}', but {path} has {list(model.inputs)}")
        chosen = [shape for own, shape in shapes.items() if name in ("", own)]
        if chosen and max(axes) >= max(map(len, chosen)):
            declared = " and ".join(str(tuple(shape)) for shape in chosen)
            raise ValueError(f"--free names axis {max(axes)}, but {path} declares {declared}")
        for shape in chosen:
            shape[:] = [None if axis in axes else size for axis, size in enumerate(shape)]
    return model.with_shapes(shapes)


def files_of(path: Path) -> Iterator[Path]:
    """Yields the file of a model that has been loaded, and those of its external data."""
    yield path
    for location in _native.external_locations(str(path)):
        yield path.parent / location
