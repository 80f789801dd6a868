"""Draws a run as a chart."""

from __future__ import annotations

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from faltung._bench.results import Run

_MAX_BARS = 25  # A column of the chart has at most this many bars.


def draw(run: Run) -> Figure:
    """Draws each row's lead over the fastest peer or, without peers, its share of the peak."""
    raced = [(row.name, row.ratio) for row in run.rows if row.ratio]
    bars = raced or [(row.name, row.share_of_peak or 0) for row in run.rows]
    columns = max(1, math.ceil(len(bars) / _MAX_BARS))
    height = max(1, math.ceil(len(bars) / columns))
    figure = Figure(figsize=(5 + 2 * columns, 1.2 + 0.22 * height), dpi=120, layout="constrained")
    panels = figure.subplots(1, columns, sharex=True, squeeze=False)[0]
    for column, axes in enumerate(panels):
        _draw_bars(axes, bars[column * height : (column + 1) * height], raced=bool(raced))
        axes.set_ylim(height - 0.3, -0.7)
    if raced:
        ratios = [ratio for _, ratio in raced]
        panels[0].set_xlim(min(*ratios, 1) / 1.2, max(*ratios, 2) ** 1.3)
    figure.supxlabel("speed relative to the fastest peer" if raced else "share of the peak")
    machine = run.machine
    figure.suptitle(f"Faltung on {machine.cpu} ({machine.isa}, {machine.threads} threads)")
    return figure


def _draw_bars(axes: Axes, bars: list[tuple[str, float]], *, raced: bool) -> None:
    origin = 1 if raced else 0
    for at, (_, value) in enumerate(bars):
        axes.barh(at, value - origin, left=origin, color="C0" if value >= origin else "C3")
        label = f" {value:.2f}x" if raced else f" {value:.0%}"
        axes.text(max(value, origin), at, label, va="center", fontsize="small")
    axes.set_yticks(range(len(bars)), [name for name, _ in bars])
    axes.axvline(1, color="black", linewidth=0.8)
    if raced:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}x"))
        axes.xaxis.set_minor_formatter(NullFormatter())
