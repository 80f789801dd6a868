"""Shows a run as tables, and as data for JSON."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from faltung._bench import summary, sweep
from faltung._bench.problem import parse
from faltung._bench.results import (
    FALTUNG,
    Entry,
    Machine,
    Measurement,
    RowResult,
    Run,
    SweepResult,
    milliseconds,
)
from faltung._bench.workloads import CUSTOM

WIDTH_OF_A_FILE = 160
_WORST_SHOWN = 15


def as_data(run: Run) -> dict[str, Any]:
    def row_data(row: RowResult) -> dict[str, Any]:
        peer = row.fastest_peer
        return asdict(row) | {
            "seconds": row.ours.seconds if row.ours else None,
            "fastest_peer": peer.name if peer else None,
            "ratio": row.ratio,
            "function_ratio": row.function_ratio,
            "share_of_peak": row.share_of_peak,
        }

    return {
        "machine": asdict(run.machine),
        "rows": [row_data(row) for row in run.rows],
        "sweep": [asdict(probe) | {"ratio": probe.ratio} for probe in run.sweep],
        "checks": [asdict(check) for check in _all_checks(run)],
    }


def show(run: Run, console: Console) -> None:
    if not console.is_terminal:
        console.width = WIDTH_OF_A_FILE
    console.print(Text(_heading(run.machine)))
    if run.rows:
        console.print(_rows_table(run.rows))
    if run.sweep:
        _show_sweep(run.sweep, console)
    if checks := _all_checks(run):
        console.print(_checks_table(checks))
    for row in run.rows:
        if row.suite == CUSTOM:
            is_16_bit = parse(row.line)["dtype"] in ("float16", "bfloat16")
            note = " (the peers ran in float32)" if is_16_bit else ""
            console.print(Text(f"{row.name}: {row.line}{note}"))
        for entry in row.entries:
            if entry.fault:
                style = "bold red" if entry.library == FALTUNG else "yellow"
                console.print(Text(f"{row.name}, {entry.name}: {entry.fault}", style))


def _all_checks(run: Run) -> list[Measurement]:
    return [
        *summary.summarise(run),
        *run.checks,
        *(sweep.summarise(run.sweep) if run.sweep else []),
    ]


def _heading(machine: Machine) -> str:
    lines = [
        f"Faltung {machine.version} on {machine.cpu}: {machine.isa}, {machine.threads} threads"
    ]
    if machine.peers:
        lines.append("Peers: " + ", ".join(" ".join(peer) for peer in machine.peers.items()))
    if machine.blas:
        lines.append(f"NumPy's BLAS: {machine.blas}")
    lines += [f"Not raced: {name} ({why})" for name, why in machine.missing.items()]
    if machine.missing:
        lines.append("The extra faltung[bench] installs the peers.")
    return "\n".join(lines)


def time_of(entry: Entry | None) -> str:
    if entry is None or entry.seconds is None:
        return ""
    return milliseconds(entry.seconds)


def _ratio(ratio: float | None) -> Text:
    return Text("") if ratio is None else Text(f"{ratio:.2f}x", "green" if ratio >= 1 else "red")


def _rows_table(rows: list[RowResult]) -> Table:
    table = Table("row", "algorithm", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in ("ms", "of peak"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("fastest peer")
    for title in ("ms", "ahead", "function\nv. PyTorch"):
        table.add_column(title, justify="right", no_wrap=True)
    for row, following in zip(rows, [*rows[1:], rows[-1]], strict=True):
        ours, peer = row.ours, row.fastest_peer
        table.add_row(
            row.name,
            ours.algorithm if ours else Text("FAILED", "bold red"),
            time_of(ours),
            f"{row.share_of_peak:.0%}" if row.share_of_peak else "",
            peer.name if peer else "",
            time_of(peer),
            _ratio(row.ratio),
            _ratio(row.function_ratio),
            end_section=following.suite != row.suite,
        )
    return table


def _checks_table(checks: list[Measurement]) -> Table:
    table = Table("", "measured", "", box=box.SIMPLE_HEAD, pad_edge=False)
    for check in checks:
        table.add_row(check.name, check.measured, Text("WRONG" if check.wrong else "", "bold red"))
    return table


def _show_sweep(probes: list[SweepResult], console: Console) -> None:
    worst = Table("v. PyTorch", "ms", "algorithm", "the worst problems", box=box.SIMPLE_HEAD)
    for probe in sorted(probes, key=lambda probe: probe.ratio)[:_WORST_SHOWN]:
        worst.add_row(
            _ratio(probe.ratio), f"{probe.seconds * 1e3:#.3g}", probe.algorithm, probe.line
        )
    console.print(worst)
    if found := sweep.inversions(probes):
        slower = Table("by", "slower than a larger problem", "which has", box=box.SIMPLE_HEAD)
        for probe in found:
            change = " ".join(set(probe.larger.split()) - set(probe.line.split()))
            slower.add_row(f"{probe.seconds / probe.larger_seconds:.2f}x", probe.line, change)
        console.print(slower)
    for probe in probes:
        if probe.fault:
            console.print(Text(f"{probe.line}: {probe.fault}", "bold red"))
