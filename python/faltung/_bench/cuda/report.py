"""Shows a run on a GPU as one table, and as data for JSON."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from faltung._bench.cuda.results import TUNED, UNTUNED, Machine, Outcome, fastest
from faltung._bench.report import WIDTH_OF_A_FILE, time_of
from faltung._bench.results import FALTUNG

_LONGEST_CELL = 26  # Faults are given in full above the table.


def as_data(machine: Machine, outcomes: list[Outcome]) -> dict[str, Any]:
    return {"machine": asdict(machine), "rows": list(map(asdict, outcomes))}


def heading(machine: Machine) -> str:
    tf32 = "on" if machine.accuracy == "fast" else "off"
    return (
        f"Faltung {machine.version} on {machine.gpu}, with {machine.libraries}, beside PyTorch "
        f"{machine.pytorch}. The CUDA back end is experimental.\n"
        f"Accuracy {machine.accuracy}, TF32 {tf32} for both. A copy moves "
        f"{machine.bandwidth_gbps:.0f} GB/s; the L2 cache holds {machine.cache_bytes >> 20} MiB."
    )


def show(outcomes: list[Outcome], console: Console) -> None:
    if not console.is_terminal:
        console.width = WIDTH_OF_A_FILE
    for note in _notes(outcomes):
        console.print(Text(note), soft_wrap=True)
    table = Table("row", "algorithm", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in ("ms", "PyTorch\noff", "PyTorch\non"):
        table.add_column(title, justify="right", no_wrap=True)
    for title in ("measured", ""):
        table.add_column(title)
    for outcome in outcomes:
        own = None if outcome.fault else fastest(outcome.entries, FALTUNG)
        named = (entry for entry in outcome.entries if entry.fault and entry.algorithm)
        chosen = own or next(named, None)
        remark = outcome.fault or outcome.skipped or outcome.measured
        table.add_row(
            outcome.name,
            chosen.algorithm if chosen else "",
            time_of(own),
            *(time_of(fastest(outcome.entries, library)) for library in (UNTUNED, TUNED)),
            Text(textwrap.shorten(remark, _LONGEST_CELL, placeholder="...")),
            Text(_status(outcome), "bold red" if outcome.fault else ""),
        )
    console.print(table)


def _status(outcome: Outcome) -> str:
    if outcome.fault:
        return "FAILED"
    return "not run" if outcome.skipped else ""


def _notes(outcomes: list[Outcome]) -> Iterator[str]:
    for outcome in outcomes:
        if outcome.name.startswith("line-"):
            yield f"{outcome.name}: {outcome.line}"
        if outcome.fault:
            yield f"{outcome.name} FAILED: {outcome.fault}"
        for entry in outcome.entries:
            if entry.library != FALTUNG and (why := entry.fault or entry.unsupported):
                yield f"{outcome.name}, {entry.name}: {why}"
    if counts := Counter(filter(None, map(_status, outcomes))):
        yield ", ".join(f"{count} {status}" for status, count in counts.items()) + "."
    yield "PyTorch's times are with cudnn.benchmark off and on; a lead is over the latter."
