"""Show where an ONNX model's time goes, step by step."""

from __future__ import annotations

import argparse
import itertools
from dataclasses import asdict
from pathlib import Path

from faltung._cli import files, flags, model_files, model_inputs, preparation
from faltung._profile import trace_of


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX file")
    add(
        "inputs",
        type=Path,
        nargs="*",
        default=[],
        metavar="INPUT",
        help="a file for each input (default: noise)",
    )
    model_inputs.add_shape_option(parser)
    model_files.add_free_option(parser)
    add("--trace", type=Path, metavar="FILE", help="also write a trace for Chrome or Perfetto")
    flags.add_json(parser)
    preparation.add_options(parser)


def run(args: argparse.Namespace) -> int:
    outputs = [args.trace, flags.json_file(args)]
    for path in outputs:
        files.check_destination(path)
    preparation.check_options_apply(args, args.inputs)
    model = model_files.load(args.model, args.free)
    files.check_apart(outputs, itertools.chain(args.inputs, model_files.files_of(args.model)))
    if args.inputs and (args.shape or len(args.inputs) != len(model.inputs)):
        raise ValueError(f"give a file for each of {list(model.inputs)}, or --shape, or neither")
    if args.inputs:
        arrays = model_inputs.read(args.inputs, model, args)
    else:
        arrays = model_inputs.noise_for(model, args.shape)
    profile = model.profile(*arrays)
    if args.trace:
        with files.replacing(args.trace) as file:
            file.write(trace_of(profile).encode())
    if args.json:
        files.write_json(args.json, asdict(profile))
    if args.json != files.STANDARD_STREAM:
        print(profile)
    return 0
