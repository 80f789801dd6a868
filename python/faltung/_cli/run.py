"""Run an ONNX model on .npy files or images."""

from __future__ import annotations

import argparse
import itertools
import math
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import faltung
from faltung._cli import (
    classes,
    drawing,
    files,
    layout,
    model_files,
    model_inputs,
    preparation,
    score_kind,
)
from faltung._cli.files import Array


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX file")
    add(
        "inputs",
        type=Path,
        nargs="*",
        metavar="INPUT",
        help="one for each of the model's inputs; or, if it has one, any number",
    )
    add("-o", "--output", type=Path, metavar="FILE", help="a .npy file, or a .png of the classes")
    add("--top", type=int, metavar="COUNT", help="print the most likely classes (default: 5)")
    add("--labels", type=Path, metavar="FILE", help="the classes' names, one a line, in UTF-8")
    add(
        "--threshold",
        type=float,
        metavar="NUMBER",
        help="a .png of a single map sets the pixels above it (default: 0.5 if the model gives "
        "probabilities, and 0 if it gives logits)",
    )
    model_files.add_free_option(parser)
    preparation.add_options(parser)


def run(args: argparse.Namespace) -> int:
    _check_arguments(args)
    labels = classes.read_labels(args.labels) if args.labels else None
    model = model_files.load(args.model, args.free)
    one_by_one = len(model.inputs) == 1 and len(args.inputs) > 1
    if len(args.inputs) != len(model.inputs) and not one_by_one:
        raise ValueError(f"the model takes the inputs {list(model.inputs)}; give a file for each")
    calls = [[path] for path in args.inputs] if one_by_one else [args.inputs]
    destinations = _destinations(args, model, calls)
    find_kind = cache(partial(score_kind.of_first_output, model))
    find_axis = cache(partial(layout.channel_axis, model))
    for paths, targets in zip(calls, destinations, strict=True):
        arrays = model_inputs.read(paths, model, args)
        results = model(*arrays)
        results = results if isinstance(results, tuple) else (results,)
        for target, result in zip(targets, results, strict=False):
            if _is_png(target):
                maps = layout.maps_of(result, find_axis(), *model_inputs.image_among(arrays, model))
                _write_mask(target, maps, args.threshold, find_kind)
            else:
                files.write_array(target, result)
                print(f"{target}: from {result.dtype} {result.shape}")
        if args.top or (not args.output and classes.is_scores(results[0])):
            tables = classes.most_likely(results[0], find_kind(), args.top or 5, labels)
            for number, lines in enumerate(tables):
                print(*paths, *([f"[{number}]"] if len(tables) > 1 else []))
                print(*lines, sep="\n")
        elif not args.output:
            shapes = (
                f"{port} is {r.dtype} {r.shape}"
                for port, r in zip(model.outputs, results, strict=True)
            )
            print(f"{', '.join(shapes)}; -o FILE keeps the result")
    return 0


def _is_png(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".png"


def _check_arguments(args: argparse.Namespace) -> None:
    files.check_destination(args.output, ".npy", ".png")
    preparation.check_options_apply(args, args.inputs)
    if args.top is not None and args.top < 1:
        raise ValueError(f"--top is {args.top}; it must be at least 1")
    if args.threshold is not None and (math.isnan(args.threshold) or not _is_png(args.output)):
        raise ValueError("--threshold takes a number, and needs -o with a .png file")


def _destinations(
    args: argparse.Namespace, model: faltung.Model, calls: list[list[Path]]
) -> list[list[Path]]:
    """Returns the files that each call writes.

    Several inputs or outputs add their names to the file's. A mask is made of the first output
    alone.
    """
    output: Path | None = args.output
    if output is None:
        return [[] for _ in calls]
    several = len(model.outputs) > 1 and output.suffix.lower() == ".npy"
    ends = ["-" + re.sub(r"[^\w.-]", "_", port) for port in model.outputs] if several else [""]
    starts = [f"-{paths[0].stem}" for paths in calls] if len(calls) > 1 else [""]
    found = [[output.with_stem(f"{output.stem}{start}{end}") for end in ends] for start in starts]
    flat = [path for paths in found for path in paths]
    for path in flat:
        files.check_destination(path)
    inputs = itertools.chain(args.inputs, [args.labels], model_files.files_of(args.model))
    files.check_apart(flat, inputs)
    return found


def _write_mask(
    path: Path, maps: Array, threshold: float | None, find_kind: Callable[[], score_kind.ScoreKind]
) -> None:
    if threshold is None and len(maps) == 1 and maps.dtype.kind == "f":
        threshold = classes.threshold_for(find_kind())
    drawing.write_mask(path, classes.of_pixels(maps, threshold))
    cut = "" if threshold is None else f", cut at {threshold:g}"
    print(f"{path}: from {maps.dtype} {maps.shape}{cut}")
