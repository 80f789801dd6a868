"""The part of `faltung bench` that runs on a GPU."""

from __future__ import annotations

import argparse
import contextlib
import math
from functools import partial

from rich.console import Console

from faltung._bench.cuda import jobs, report, worker
from faltung._bench.cuda.results import Outcome
from faltung._cli import files, model_files, progress


def run(args: argparse.Namespace) -> int:
    if args.sweep or args.peers or args.plot or any(map(model_files.is_model, args.what)):
        raise ValueError("on a GPU there is no --sweep, --peers, --plot or ONNX file")
    selected = jobs.select(args.what)
    if args.list:
        for job in selected:
            print(f"{job.name:27}{job.empty_outcomes()[0].line}".rstrip())
        return 0
    console = Console(stderr=args.json == files.STANDARD_STREAM)
    outcomes: list[Outcome] = []
    start = partial(worker.open_runner, args.rounds)
    with contextlib.closing(worker.Worker(start, args.seconds or math.inf)) as gpu:
        machine = gpu.open()
        console.print(report.heading(machine), soft_wrap=True, markup=False, highlight=False)
        try:
            for job in progress.track([(job.name, job) for job in selected]):
                outcomes += gpu.do(job)
        finally:  # What was measured before an interrupt is kept.
            if outcomes:
                report.show(outcomes, console)
                if args.json:
                    files.write_json(args.json, report.as_data(machine, outcomes))
    return 1 if any(outcome.fault for outcome in outcomes) else 0
