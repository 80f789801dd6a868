"""Races one row on a GPU, and two spellings of one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from faltung._bench import ours
from faltung._bench.cuda import device, errors, jobs
from faltung._bench.cuda.arena import Arena, Entrant
from faltung._bench.cuda.results import TUNED, UNTUNED, Machine, Outcome, fastest, own_fault
from faltung._bench.metrics import Figures, Metric
from faltung._bench.peers import pytorch
from faltung._bench.problem import Array, InputGradient, Product, make_problem, parse
from faltung._bench.reference import reference
from faltung._bench.results import FALTUNG, Entry, speedup
from faltung._bench.workloads import Row


class _Trial:
    """A row's operands on the GPU, which all contenders share, and the judge of their results."""

    def __init__(self, row: Row, accuracy: str) -> None:
        problem = make_problem(row.line)
        self._problem = InputGradient(**vars(problem)) if row.gradient == "input" else problem
        self._dtype, self._accuracy = parse(row.line)["dtype"], accuracy
        self._expected = reference(self._problem)
        self._tensors = {
            id(value): device.upload(value, self._dtype)
            for value in vars(self._problem).values()
            if isinstance(value, np.ndarray)
        }
        self._theirs: Any = None  # The first right result of PyTorch's.

    def _tensor(self, layout: str, array: Array) -> Any:
        known = self._tensors.get(id(array))
        tensor = device.upload(array, self._dtype) if known is None else known
        return device.in_layout(layout, tensor)

    def own_entrants(self, prefix: str = "") -> Iterator[Entrant]:
        operands: dict[str, Any] = {
            name: self._tensors[id(value)] if value.ndim else float(value)
            for name, value in vars(self._problem).items()
            if isinstance(value, np.ndarray)
        }
        variants = ours.variants(replace(self._problem, **operands), device.in_layout)
        for variant in ours.counted(self._problem):
            yield Entry(FALTUNG, prefix + variant), variants[variant]

    def pytorch_entrants(self) -> Iterator[Entrant]:
        for library in (UNTUNED, TUNED):
            for layout in ("",) if isinstance(self._problem, Product) else ours.LAYOUTS:
                to_tensor = partial(self._tensor, layout)
                yield Entry(library, layout), partial(pytorch.contender, self._problem, to_tensor)

    def judge(self, entry: Entry, result: Any) -> str | None:
        own, theirs = (
            errors.tolerance(library, self._dtype, self._accuracy)
            for library in (entry.library, TUNED)
        )
        if fault := errors.against_definition(result, self._expected, own):
            return fault
        if self._theirs is None:
            self._theirs = None if entry.library == FALTUNG else result
        elif entry.library == FALTUNG:
            return errors.against_pytorch(result, self._theirs, own + theirs)
        return None


def against_tuned(blank: Outcome, entries: tuple[Entry, ...]) -> Outcome:
    """Faltung in its better layout, over PyTorch with cudnn.benchmark on in its own."""
    if fault := own_fault(entries):
        return replace(blank, entries=entries, fault=fault)
    ratio = speedup(fastest(entries, FALTUNG), fastest(entries, TUNED))
    if ratio is None:
        return replace(blank, entries=entries, measured="PyTorch gave no result")
    shown = math.floor(100 * ratio) / 100  # A lead is never rounded up.
    figures: Figures = dict.fromkeys(blank.figures, ratio)
    return replace(blank, entries=entries, measured=f"{shown:.2f}x", figures=figures)


def race(job: jobs.Race, arena: Arena, machine: Machine) -> list[Outcome]:
    trial = _Trial(job.row, machine.accuracy)
    entries = arena.race([*trial.pytorch_entrants(), *trial.own_entrants()], trial.judge)
    outcome = against_tuned(job.blanks()[0], entries)
    moved, own = jobs.moved_bytes(job.row.line), fastest(entries, FALTUNG)
    is_streamed = job.is_memory_bound and moved > machine.cache_bytes
    if is_streamed and not outcome.fault and own and own.seconds:
        share = moved / own.seconds / 1e9 / machine.bandwidth_gbps
        outcome = replace(
            outcome,
            measured=f"{outcome.measured}, {share:.0%} of copy",
            figures=outcome.figures | {Metric.GPU_SHARE_OF_BANDWIDTH: share},
        )
    return [outcome]


def spellings(job: jobs.Spellings, arena: Arena, machine: Machine) -> list[Outcome]:
    trials = {row.name: _Trial(row, machine.accuracy) for row in (job.column, job.flat)}
    entries = arena.race(
        [one for name, trial in trials.items() for one in trial.own_entrants(f"{name} ")],
        lambda entry, result: trials[entry.variant.split()[0]].judge(entry, result),
    )
    outcome = replace(job.blanks()[0], entries=entries, fault=own_fault(entries))
    if outcome.fault:
        return [outcome]
    column, flat = (
        min(entry.seconds or 0 for entry in entries if entry.variant.startswith(f"{name} "))
        for name in trials
    )
    figures: Figures = {Metric.SPELLING_SPREAD: max(column, flat) / min(column, flat) - 1}
    return [replace(outcome, measured=f"(5, 1) {column / flat - 1:+.0%} on 1-D", figures=figures)]
