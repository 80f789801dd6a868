"""The flags that several subcommands have, so that each means the same in all."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from faltung._cli.files import STANDARD_STREAM
from faltung._cli.images.picture import ALPHA_CHOICES

_CALL_OPTIONS = ("threads", "accuracy", "workspace_limit", "algorithm", "isa")


def add_call_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how calls run").add_argument
    add("--threads", type=int, metavar="COUNT", help="use at most this many")
    add(
        "--accuracy",
        choices=("strict", "standard", "fast"),
        help="which roundings an algorithm may add (default: standard)",
    )
    add("--workspace-limit", metavar="SIZE", help="the scratch of one call, as in 64MiB")
    add("--algorithm", metavar="NAME", help="force it; `faltung explain` lists them")
    add("--isa", metavar="NAME", help="force an instruction set; `faltung info` lists them")


def call_options(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the options that were given as flags, as keywords of `faltung.options`."""
    return {name: value for name in _CALL_OPTIONS if (value := getattr(args, name)) is not None}


def add_json(parser: argparse.ArgumentParser) -> None:
    help = "write the result as JSON, to a .json file or else to standard output"
    parser.add_argument(
        "--json", type=_json_path, nargs="?", const=STANDARD_STREAM, metavar="FILE", help=help
    )


def json_file(args: argparse.Namespace) -> Path | None:
    """Returns the file that --json names, if it names one."""
    path: Path | None = args.json
    return None if path == STANDARD_STREAM else path


def _json_path(text: str) -> Path:
    """Accepts only - or a .json file.

    Any other word is most likely the next argument, whose file must not be overwritten.
    """
    path = Path(text)
    if path != STANDARD_STREAM and path.suffix.lower() != ".json":
        raise argparse.ArgumentTypeError(
            f"'{text}' does not end in .json; to write to standard output, put --json last"
        )
    return path


def add_alpha(parser: argparse._ActionsContainer) -> None:
    help = "where no channel takes an image's transparency: lay it on white or black, or drop it"
    parser.add_argument("--alpha", choices=ALPHA_CHOICES, help=help)


def sizes(text: str) -> tuple[int, ...]:
    words = text.replace(",", "x").split("x")
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        raise argparse.ArgumentTypeError(f"'{text}' is not like 224 or 480x640")
    return tuple(map(int, words))


def check_seconds(seconds: float | None) -> None:
    if seconds is not None and not seconds > 0:
        raise ValueError(f"--seconds is {seconds:g}; it must be above 0")
