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
from faltung._bench.cuda.harness import EntryAndBuilder, Harness
from faltung._bench.cuda.results import TUNED, UNTUNED, Machine, Outcome, fastest, own_fault
from faltung._bench.metrics import Figures, Metric
from faltung._bench.peers import pytorch
from faltung._bench.problem import Array, InputGradient, Product, make_problem, parse
from faltung._bench.reference import reference
from faltung._bench.results import FALTUNG, Entry, speedup
from faltung._bench.workloads import Row


class _Operands:
    """Holds a row's operands on the GPU for all implementations, and validates their results."""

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
        self._theirs: Any = None  # It becomes PyTorch's first right result.

    def _tensor(self, layout: str, array: Array) -> Any:
        known = self._tensors.get(id(array))
        tensor = device.upload(array, self._dtype) if known is None else known
        return device.in_layout(layout, tensor)

    def own_builders(self, prefix: str = "") -> Iterator[EntryAndBuilder]:
        operands: dict[str, Any] = {
            name: self._tensors[id(value)] if value.ndim else float(value)
            for name, value in vars(self._problem).items()
            if isinstance(value, np.ndarray)
        }
        variants = ours.variants(replace(self._problem, **operands), device.in_layout)
        for variant in ours.counted(self._problem):
            yield Entry(FALTUNG, prefix + variant), variants[variant]

    def pytorch_builders(self) -> Iterator[EntryAndBuilder]:
        for library in (UNTUNED, TUNED):
            for layout in ("",) if isinstance(self._problem, Product) else ours.LAYOUTS:
                to_tensor = partial(self._tensor, layout)
                yield (
                    Entry(library, layout),
                    partial(pytorch.implementation, self._problem, to_tensor),
                )

    def validate(self, entry: Entry, result: Any) -> str | None:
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


def against_tuned(empty: Outcome, entries: tuple[Entry, ...]) -> Outcome:
    """Fills in Faltung's lead over PyTorch with cudnn.benchmark on, each in its better layout."""
    if fault := own_fault(entries):
        return replace(empty, entries=entries, fault=fault)
    ratio = speedup(fastest(entries, FALTUNG), fastest(entries, TUNED))
    if ratio is None:
        return replace(empty, entries=entries, measured="PyTorch gave no result")
    shown = math.floor(100 * ratio) / 100  # A lead is never rounded up.
    figures: Figures = dict.fromkeys(empty.figures, ratio)
    return replace(empty, entries=entries, measured=f"{shown:.2f}x", figures=figures)


def race(job: jobs.Race, harness: Harness, machine: Machine) -> list[Outcome]:
    operands = _Operands(job.row, machine.accuracy)
    entries = harness.race(
        [*operands.pytorch_builders(), *operands.own_builders()], operands.validate
    )
    outcome = against_tuned(job.empty_outcomes()[0], entries)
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


def spellings(job: jobs.Spellings, harness: Harness, machine: Machine) -> list[Outcome]:
    by_row = {row.name: _Operands(row, machine.accuracy) for row in (job.column, job.flat)}
    entries = harness.race(
        [one for name, operands in by_row.items() for one in operands.own_builders(f"{name} ")],
        lambda entry, result: by_row[entry.variant.split()[0]].validate(entry, result),
    )
    outcome = replace(job.empty_outcomes()[0], entries=entries, fault=own_fault(entries))
    if outcome.fault:
        return [outcome]
    column, flat = (
        min(entry.seconds or 0 for entry in entries if entry.variant.startswith(f"{name} "))
        for name in by_row
    )
    figures: Figures = {Metric.SPELLING_SPREAD: max(column, flat) / min(column, flat) - 1}
    return [replace(outcome, measured=f"(5, 1) {column / flat - 1:+.0%} on 1-D", figures=figures)]
