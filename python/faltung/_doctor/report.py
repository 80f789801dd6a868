"""Writes the facts and the findings as text, for people."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from faltung._doctor.facts import Facts
from faltung._doctor.findings import Finding
from faltung._doctor.libraries import Library, Package
from faltung._doctor.speeds import WORK, Rate

_WIDTH = 100


def describe(facts: Facts, findings: list[Finding]) -> str:
    sections = {
        "Machine": _machine(facts),
        "Libraries": (
            line for package in (facts.numpy, facts.pytorch) for line in _package(package)
        ),
        "GPUs": _gpus(facts),
        "Speed, in float32": _speeds(facts),
        "Findings": _findings(findings),
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())


def _machine(facts: Facts) -> Iterator[str]:
    info = facts.faltung
    caches = (info.l1_bytes, info.l2_bytes, info.l3_bytes)
    limit = "" if info.cores_source == "cores" else f", limited by the {info.cores_source}"
    one, every = facts.one_core, facts.all_cores
    rows = {
        "CPU": info.cpu,
        "Instruction set": f"{info.isa} in use, of {', '.join(info.available_isas)}",
        "Caches": ", ".join(f"L{n} {size >> 10} KiB" for n, size in enumerate(caches, 1)),
        "Cores": f"{info.cores} usable of {info.machine_cores}{limit}",
        "Faltung's threads": f"{info.threads} (from: {info.threads_source})",
        "Environment": " ".join(map("=".join, facts.variables.items()))
        or "no variable steers these libraries",
        "FMA peak": f"{one.peak_gflops:.0f} GFLOP/s on one core, {every.peak_gflops:.0f} on all",
        "Memory bandwidth": f"{one.bandwidth_gbps:.1f} GB/s on one core, "
        f"{every.bandwidth_gbps:.1f} on all",
    }
    return (f"{name:19}{fact}" for name, fact in rows.items())


def _library(library: Library) -> str:
    kernel = f", {library.kernel} kernel" if library.kernel else ""
    name = f"{library.name} {library.version or ''}".strip()
    kind = "BLAS" if library.kind == "blas" else "OpenMP"
    return f"  {kind:8}{name}{kernel}, threads: {library.threads}, {library.path or 'linked in'}"


def _package(package: Package) -> Iterator[str]:
    if package.fault:
        yield f"{package.name}: {package.fault}"
        return
    yield f"{package.name} {package.version}"
    yield from map(_library, package.libraries)
    if not package.libraries:
        yield "  no BLAS or OpenMP library that threadpoolctl knows"


def _gpus(facts: Facts) -> Iterator[str]:
    yield from facts.gpus.lines()
    if not facts.pytorch.fault:
        yield f"PyTorch sees {facts.gpus.seen_by_pytorch or 'none'}"


def _speeds(facts: Facts) -> Iterator[str]:
    def cell(rate: Rate) -> str:
        return f"{rate.gflops:9.1f}{rate.busy_cores:12.1f}"

    yield f"{'':12}{'1 thread':>21}{'all its threads':>24}"
    yield f"{'':12}{'GFLOP/s':>9}{'busy cores':>12}{'GFLOP/s':>12}{'busy cores':>12}"
    for work, sizes in WORK.items():
        yield f"{work}: {sizes}"
        for speed in (one for one in facts.speeds if one.work == work):
            yield f"  {speed.library:10}{cell(speed.one_thread)}   {cell(speed.all_threads)}"


def _findings(findings: list[Finding]) -> Iterator[str]:
    if not findings:
        yield "Nothing holds this machine back. For one slow call, try `faltung explain`."
    for number, finding in enumerate(findings, 1):
        for lead, text in ((f"{number}. ", finding.problem), ("   Fix: ", finding.fix)):
            yield from textwrap.wrap(
                text,
                _WIDTH,
                initial_indent=lead,
                subsequent_indent="   ",
                break_long_words=False,
                break_on_hyphens=False,
            )
