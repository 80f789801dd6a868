"""Hunts for slow shapes: the plain function beside PyTorch's, on the same arrays."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace

from faltung._bench import ours, race, timing
from faltung._bench.contender import Contender
from faltung._bench.lines import Line
from faltung._bench.metrics import Metric
from faltung._bench.peers import Peer
from faltung._bench.problem import Convolution, Product, channels_last, make_problem
from faltung._bench.random_problems import Drawn
from faltung._bench.reference import reference
from faltung._bench.results import Check, Probe

_SLOW = 0.9  # The summary counts the problems whose lead is below this.
_NOISE = 1.15  # A larger problem must be this much faster before it counts.


@dataclass(frozen=True)
class Sweep:
    pytorch: Peer
    settings: race.Settings

    def probe(self, drawn: Drawn) -> Probe:
        problem = drawn_problem(drawn.line)
        contenders = {
            "ours": plain_function(problem),
            "pytorch": self.pytorch.variants(problem, self.settings.threads)[""](),
            "larger": plain_function(drawn_problem(drawn.larger)),
        }
        tolerance = race.promised_error(problem.dtype, self.settings.accuracy)
        fault = reference(problem).fault(contenders["ours"].call(), tolerance)

        # A second look tells a slow shape from a busy moment.
        best = dict.fromkeys(contenders, float("inf"))
        for _ in range(self.settings.rounds):
            best = {
                name: min(best[name], timing.take_turn(one)) for name, one in contenders.items()
            }
            if best["ours"] < min(best["pytorch"], best["larger"] * _NOISE):
                break
        algorithm = contenders["ours"].algorithm or ""
        times = (best["ours"], best["pytorch"], best["larger"])
        return Probe(drawn.line, algorithm, fault, drawn.larger, *times)


def drawn_problem(line: str) -> Convolution | Product:
    problem = make_problem(line)
    if isinstance(problem, Convolution) and Line.of(line).values.get("input") == "channels-last":
        return replace(problem, input=channels_last(problem.input))
    return problem


def plain_function(problem: Convolution | Product) -> Contender:
    if isinstance(problem, Convolution):
        return ours.function(problem, problem.bias)
    return ours.variants(problem)[ours.FUNCTION]()


def inversions(probes: list[Probe]) -> list[Probe]:
    """Those that took longer than their larger siblings, the worst first."""
    found = [probe for probe in probes if probe.seconds > _NOISE * probe.larger_seconds]
    return sorted(found, key=lambda probe: probe.larger_seconds / probe.seconds)


def summarise(probes: list[Probe]) -> list[Check]:
    ratios = [probe.ratio for probe in probes]
    share = sum(ratio < _SLOW for ratio in ratios) / len(ratios)
    wrong = sum(probe.fault is not None for probe in probes)
    return [
        Check(f"mean of {len(ratios)} problems", f"{statistics.geometric_mean(ratios):.2f}x"),
        Check(f"under {_SLOW}x", f"{share:.1%}", {Metric.SWEEP_SLOW_SHARE: share}),
        Check("worst", f"{min(ratios):.2f}x", {Metric.SWEEP_WORST_LEAD: min(ratios)}),
        Check("slower than a larger problem", str(len(inversions(probes)))),
        Check("wrong results", str(wrong), {Metric.SWEEP_WRONG_RESULTS: wrong}, wrong=wrong > 0),
    ]
