"""Time the algorithms for some problems, and store the fastest for later calls."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import faltung
from faltung._bench import lines, workloads
from faltung._cli import files, flags, model_files, model_inputs, progress

# A job is a canonical line, and the options to tune it under.
Job = tuple[str, tuple[tuple[str, Any], ...]]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("what", nargs="*", metavar="PROBLEM", help="ONNX files, quoted lines, or benchmark rows")
    model_inputs.add_shape_option(parser)
    model_files.add_free_option(parser)
    add(
        "--log",
        type=Path,
        metavar="FILE",
        help="all problems in a FALTUNG_VERBOSE log, or in - for standard input, each under the "
        "options that it ran with, unless a flag sets them",
    )
    add("--seconds", type=float, help="the limit for each problem (default: 1)")
    add("--again", action="store_true", help="time even those that have a stored result")


def _logged(path: Path) -> list[str]:
    data = sys.stdin.buffer.read() if path == files.STANDARD_STREAM else path.read_bytes()
    # The log also holds the program's own output, in any encoding.
    text = data.decode("utf-8-sig", "replace")
    found = [line for line in text.splitlines() if lines.holds_problem(line)]
    if not found:
        raise ValueError(
            f"{path} names no problem, or is not UTF-8 text; "
            "write it with FALTUNG_VERBOSE=1 program 2> log"
        )
    return found


def _lines(args: argparse.Namespace) -> list[str]:
    found = _logged(args.log) if args.log else []
    for word in lines.rejoined(args.what):
        if model_files.is_model(word):
            model = model_files.load(Path(word), args.free)
            steps = model.profile(*model_inputs.noise_for(model, args.shape))
            found += (step.problem for step in steps if step.problem)
        elif lines.is_line(word):
            found.append(word)
        else:
            found += (line for row in workloads.matching(word) for line in workloads.as_raced(row))
    if not found:
        raise ValueError("name a problem, as in 'conv in=3 out=64 size=224x224 kernel=7', or --log")
    return found


def _jobs(args: argparse.Namespace) -> list[Job]:
    """Returns the problems to tune, each with its options.

    A result holds only for its options, so a logged call is tuned under its own.
    """
    given = flags.call_options(args)
    spelled = dict.fromkeys(
        (lines.without_log(line), tuple((lines.logged_options(line) | given).items()))
        for line in _lines(args)
    )
    jobs = []
    for line, options in spelled:  # A wrong line is found here, before any time is spent.
        with faltung.options(**dict(options)):
            jobs.append((faltung.explain(line).problem, options))
    return list(dict.fromkeys(jobs))


def _outcome(tuning: faltung.Tuning) -> str:
    if tuning.known:
        return f"{tuning.algorithm}, known already"
    if not tuning.timings:
        return f"{tuning.algorithm}, not timed for lack of time or memory; try --seconds 60"
    times = ", ".join(f"{name} {time * 1e3:.3g} ms" for name, time in tuning.timings.items())
    if tuning.algorithm == tuning.untuned:
        return f"{tuning.algorithm} stays ({times})"
    gain = tuning.timings[tuning.untuned] / tuning.timings[tuning.algorithm]
    return f"{tuning.algorithm}, {gain:.2f}x as fast as {tuning.untuned} ({times})"


def _conditions_note(line: str) -> str:
    info = faltung.info()
    if lines.device_of(line) == "cuda":
        gpu = faltung.gpus()[0]
        return (
            f"The GPU's results hold for the {gpu.name} with {gpu.libraries}, at --accuracy "
            f"{info.accuracy} and the workspace limit of the log or of this command"
        )
    return (
        f"The results hold for --threads {info.threads} --isa {info.isa} --accuracy "
        f"{info.accuracy} --workspace-limit {info.workspace_limit}"
    )


def run(args: argparse.Namespace) -> int:
    if args.algorithm not in (None, "auto"):
        raise ValueError(f"--algorithm {args.algorithm} leaves nothing to choose")
    flags.check_seconds(args.seconds)
    results, notes = [], []
    with faltung.options(tune_seconds=args.seconds, algorithm="auto"):
        for line, options in progress.track([("tuning", job) for job in _jobs(args)]):
            with faltung.options(**dict(options)):
                results.append(faltung.tune(line, again=args.again))
                notes.append(_conditions_note(line))
            print(f"{line}\n    {_outcome(results[-1])}", flush=True)
    file = faltung.info().tuning_file
    if any(result.timings and not result.saved for result in results):
        raise OSError(f"some results were not saved in {file}")
    for note in dict.fromkeys(notes):
        print(f"{note}, and are in {file}")
    return 0
