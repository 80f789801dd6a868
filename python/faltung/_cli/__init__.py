"""The `faltung` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial

import faltung
from faltung._cli import bench, conv, demo, doctor, explain, flags, info, profile, run, tune


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the parser of the command, and those of its subcommands by name."""
    # Flags cannot be abbreviated, since any new flag could make a script's abbreviation ambiguous.
    parser = argparse.ArgumentParser(
        prog="faltung",
        description="Convolution, matrix multiplication and whole networks on tuned kernels.",
        epilog="`faltung COMMAND --help` describes one.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"faltung {faltung.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (conv, run, profile, bench, explain, tune, doctor, info, demo):
        name = module.__name__.rpartition(".")[2]
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.set_defaults(command=name, run=module.run)
        module.configure(command)
        flags.add_call_options(command)
    return parser, dict(commands.choices)


def _show_warning(command: str, message: Warning | str, *_: object, **__: object) -> None:
    print(f"faltung {command}: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, 1 if a result was wrong, 2 after any other error, or 130 after Ctrl-C."""
    parser, commands = _parsers()
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0] not in commands:
        parser.parse_args(words)  # It exits after --help, --version or an unknown word.
        parser.print_help(sys.stderr)
        return 2
    # Flags may stand between the files, which only a subcommand's own parser allows.
    args = commands[words[0]].parse_intermixed_args(words[1:])
    try:
        with faltung.options(**flags.call_options(args)), warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, args.command)
            status: int = args.run(args)
            sys.stdout.flush()
            return status
    except KeyboardInterrupt:
        return 130
    # The reader has gone, as `| head` does. This also quiets the flush at exit.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except MemoryError:
        message = "the arrays do not fit in memory"
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, TypeError, ImportError, faltung.DeviceError) as error:
        message = str(error)
    print(f"faltung {args.command}: {message}", file=sys.stderr)
    return 2
