"""Race Faltung against the other libraries that are installed."""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import faltung
from faltung._bench import lines, peers, workloads
from faltung._cli import files, flags, model_files, model_inputs, progress

if TYPE_CHECKING:
    from faltung._bench.results import Machine, Measurement, Run


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "what",
        nargs="*",
        metavar="SUITE",
        help="suites, rows, problem lines, ONNX files, checks, planner, networks, torchvision, "
        "models, quantized, operators, streams, filters or training; "
        "ROW:input, ROW:weight and ROW:backward name gradients (default: quick suites)",
    )
    model_inputs.add_shape_option(parser)
    model_files.add_free_option(parser)
    add(
        "--device",
        choices=("cpu", "cuda"),
        help="where to race (default: as the lines say, or cpu)",
    )
    add("--seconds", type=float, help="on a GPU, start no row after this long")
    add("--list", action="store_true", help="show the rows, and time nothing")
    add(
        "--sweep",
        type=int,
        nargs="?",
        const=500,
        metavar="COUNT",
        help="race PyTorch on this many random problems (default: 500)",
    )
    add("--seed", type=int, default=0, help="the seed of random problems (default: 0)")
    add("--peers", metavar="NAMES", help=f"none, or some of {','.join(peers.NAMES)}")
    add(
        "--rounds",
        type=int,
        default=5,
        metavar="COUNT",
        help="turns for each implementation (default: 5)",
    )
    flags.add_json(parser)
    add(
        "--plot",
        type=Path,
        nargs="?",
        const=Path("bench.png"),
        metavar="FILE",
        help="draw a chart, as a .png, .svg or .pdf file (default: bench.png)",
    )


def _peers_of(row: workloads.Row) -> tuple[str, ...]:
    if row.gradient:
        return peers.GRADIENT_PEERS
    return peers.PRODUCT_PEERS if row.is_product else peers.CONVOLUTION_PEERS


def _peer_names(text: str | None, rows: list[workloads.Row]) -> list[str]:
    if text is None:
        return list(dict.fromkeys(name for row in rows for name in _peers_of(row)))
    names = [] if text == "none" else text.split(",")
    for name in names:
        if name not in peers.NAMES:
            raise ValueError(f"'{name}' is no peer; the peers are {', '.join(peers.NAMES)}")
    return names


def _device(args: argparse.Namespace) -> str:
    named = set(map(lines.device_of, lines.rejoined(args.what)))
    if args.device:
        if other := named - {None, args.device}:
            raise ValueError(f"--device is {args.device}, but a line has device={other.pop()}")
        return str(args.device)
    if "cuda" in named and len(named) > 1:
        raise ValueError("a line has device=cuda; race it apart, or add --device cuda")
    return "cuda" if "cuda" in named else "cpu"


def _check_arguments(args: argparse.Namespace) -> None:
    flags.check_seconds(args.seconds)
    if args.rounds < 1:
        raise ValueError(f"--rounds is {args.rounds}; it must be at least 1")
    if args.sweep is not None and (args.sweep < 1 or args.what or args.peers or args.plot):
        raise ValueError("--sweep takes a count of at least 1, and no suite, --peers or --plot")
    for path in (flags.json_file(args), args.plot):
        files.check_destination(path)
    if args.plot and args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot is {args.plot}; it must end in .png, .svg or .pdf")
    if args.plot and importlib.util.find_spec("matplotlib") is None:
        raise ImportError("--plot needs matplotlib; install the extra faltung[bench]")


def _describe_machine(loaded: list[peers.Peer], missing: dict[str, str]) -> Machine:
    from faltung._bench.results import Machine

    found, versions, blas = faltung.info(), {peer.name: peer.version for peer in loaded}, None
    if "numpy" in versions:
        from faltung._bench.peers.numpy import describe_blas

        blas = describe_blas()
    return Machine(
        found.version, found.cpu, found.isa, found.threads, found.accuracy, versions, missing, blas
    )


def _save(results: Run, args: argparse.Namespace) -> None:
    from faltung._bench import report

    if args.json:
        files.write_json(args.json, report.as_data(results))
    if args.plot and results.rows:
        from faltung._bench import plot

        with files.replacing(args.plot) as file:
            plot.draw(results).savefig(file, format=args.plot.suffix[1:].lower())


def _steps(args: argparse.Namespace) -> tuple[Run, list[tuple[str, Callable[[], None]]]]:
    """Returns an empty run, and the named steps that fill it."""
    from faltung._bench import checks, networks, planner, race, random_problems, sweep
    from faltung._bench.results import Run

    models = list(filter(model_files.is_model, args.what))
    words = [word for word in args.what if word not in models]
    opened = {path: model_files.load(Path(path), args.free) for path in models}
    sources = (file for path in models for file in model_files.files_of(Path(path)))
    files.check_apart([flags.json_file(args), args.plot], sources)
    nothing = args.sweep or (models and not words)
    selection = workloads.Selection([], checks=False) if nothing else workloads.select(words)
    names = _peer_names(args.peers, selection.rows)
    if (
        models or selection.networks or selection.models or selection.operators
    ) and args.peers is None:
        names = list(dict.fromkeys([*names, "onnxruntime", "openvino"]))
    if selection.streams and args.peers is None:
        names = list(dict.fromkeys([*names, "onnxruntime"]))
    if selection.filters and args.peers is None:
        names = list(dict.fromkeys([*names, *peers.FILTER_PEERS]))
    needs_pytorch = "--sweep" if args.sweep else "training" if selection.training else None
    if needs_pytorch:
        names = list(dict.fromkeys(["pytorch", *names]))
    loaded, missing = peers.load(names)
    names = [peer.name for peer in loaded]
    if needs_pytorch and "pytorch" in missing:
        raise ImportError(f"{needs_pytorch} needs PyTorch; install the extra faltung[bench]")
    results = Run(_describe_machine(loaded, missing))
    settings = race.Settings(results.machine.threads, args.rounds, results.machine.accuracy, loaded)

    def run_row(row: workloads.Row) -> None:
        results.rows.append(race.race(row, settings))

    def run_check(measure: Callable[..., list[Measurement]], *more: int) -> None:
        results.checks += measure(args.rounds, *more)

    def run_networks(measure: Callable[[], list[Measurement]]) -> None:
        results.checks += measure()

    def race_model(path: str) -> list[Measurement]:
        model = opened[path]
        arrays = model_inputs.noise_for(model, args.shape)
        return networks.user_model(Path(path), model, arrays, names, args.rounds)

    races = networks.steps(list(selection.networks), names, args.rounds)
    races += ((path, partial(race_model, path)) for path in models)
    if selection.training:
        from faltung._bench import compiled_steps, training

        for name in selection.training:
            step = compiled_steps.race if name in workloads.COMPILED_STEPS else training.race
            races.append((name, partial(step, name, args.rounds)))

    if selection.models:
        from faltung._bench import quantized, shipped

        for name in selection.models:
            suite = quantized.race if name in workloads.QUANTIZED else shipped.race
            races.append((name, partial(suite, name, names, args.rounds)))
    if selection.operators:
        from faltung._bench import operators

        races += operators.steps(selection.operators, args.rounds)
    if selection.streams:
        from faltung._bench import streams

        races += streams.steps(selection.streams, names, args.rounds)
    if selection.filters:
        from faltung._bench import filters

        races += filters.steps(selection.filters, names, args.rounds)

    def run_probe(drawn: random_problems.RandomProblem) -> None:
        results.sweep.append(sweep.Sweep(loaded[0], settings).probe(drawn))

    return results, [
        *((row.name, partial(run_row, row)) for row in selection.rows),
        *((name, partial(run_networks, measure)) for name, measure in races),
        *(("checks", partial(run_check, one)) for one in checks.ALL if selection.checks),
        *(
            ("planner", partial(run_check, one, args.seed))
            for one in planner.ALL
            if selection.planner
        ),
        *(
            ("sweep", partial(run_probe, one))
            for one in random_problems.draw(args.sweep or 0, args.seed)
        ),
    ]


def _list(words: list[str]) -> None:
    rows = [*workloads.all_rows(), *workloads.backward_rows()]
    training: tuple[str, ...] = workloads.TRAINING
    if words:
        selection = workloads.select(words)
        rows, training = selection.rows, selection.training
    for row in rows:
        print(f"{row.suite:11}{row.name:27}{row.line}")
    for name in training:
        print(f"{'training':11}{name}")


def run(args: argparse.Namespace) -> int:
    # These imports wait until here, so that the other commands start quickly.
    from rich.console import Console

    from faltung._bench import report

    _check_arguments(args)
    if _device(args) == "cuda":
        from faltung._cli import bench_cuda

        return bench_cuda.run(args)
    if args.seconds is not None:
        raise ValueError("--seconds needs --device cuda; on the CPU, name fewer rows or --rounds")
    if args.list:
        _list(args.what)
        return 0
    results, steps = _steps(args)
    try:
        for step in progress.track(steps):
            step()
    finally:  # What was measured before an interrupt is kept.
        if results.rows or results.checks or results.sweep:
            report.show(results, Console(stderr=args.json == files.STANDARD_STREAM))
            _save(results, args)
    wrong = any(row.failed for row in results.rows) or any(probe.fault for probe in results.sweep)
    return 1 if wrong or any(check.wrong for check in results.checks) else 0
