"""Searches for slow shapes, by timing the plain function beside PyTorch's on the same arrays."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace

from faltung._bench import ours, race, timing
from faltung._bench.implementation import Implementation
from faltung._bench.lines import Line
from faltung._bench.metrics import Metric
from faltung._bench.peers import Peer
from faltung._bench.problem import Convolution, Product, channels_last, make_problem
from faltung._bench.random_problems import RandomProblem
from faltung._bench.reference import reference
from faltung._bench.results import Measurement, SweepResult

_SLOW = 0.9  # The summary counts the problems whose lead is below this.
_NOISE = 1.15  # A larger problem must be this much faster before it counts.


@dataclass(frozen=True)
class Sweep:
    pytorch: Peer
    settings: race.Settings

    def probe(self, drawn: RandomProblem) -> SweepResult:
        problem = drawn_problem(drawn.line)
        implementations = {
            "ours": plain_function(problem),
            "pytorch": self.pytorch.variants(problem, self.settings.threads)[""](),
            "larger": plain_function(drawn_problem(drawn.larger)),
        }
        tolerance = race.promised_error(problem.dtype, self.settings.accuracy)
        fault = reference(problem).fault(implementations["ours"].call(), tolerance)

        # Another round tells a slow shape from a busy moment.
        best = dict.fromkeys(implementations, float("inf"))
        for _ in range(self.settings.rounds):
            best = {
                name: min(best[name], timing.take_turn(one))
                for name, one in implementations.items()
            }
            if best["ours"] < min(best["pytorch"], best["larger"] * _NOISE):
                break
        algorithm = implementations["ours"].algorithm or ""
        times = (best["ours"], best["pytorch"], best["larger"])
        return SweepResult(drawn.line, algorithm, fault, drawn.larger, *times)


def drawn_problem(line: str) -> Convolution | Product:
    problem = make_problem(line)
    if isinstance(problem, Convolution) and Line.of(line).values.get("input") == "channels-last":
        return replace(problem, input=channels_last(problem.input))
    return problem


def plain_function(problem: Convolution | Product) -> Implementation:
    if isinstance(problem, Convolution):
        return ours.function(problem, problem.bias)
    return ours.variants(problem)[ours.FUNCTION]()


def inversions(probes: list[SweepResult]) -> list[SweepResult]:
    """Returns the problems that took longer than their larger siblings, the worst first."""
    found = [probe for probe in probes if probe.seconds > _NOISE * probe.larger_seconds]
    return sorted(found, key=lambda probe: probe.larger_seconds / probe.seconds)


def summarise(probes: list[SweepResult]) -> list[Measurement]:
    ratios = [probe.ratio for probe in probes]
    share = sum(ratio < _SLOW for ratio in ratios) / len(ratios)
    wrong = sum(probe.fault is not None for probe in probes)
    return [
        Measurement(f"mean of {len(ratios)} problems", f"{statistics.geometric_mean(ratios):.2f}x"),
        Measurement(f"under {_SLOW}x", f"{share:.1%}", {Metric.SWEEP_SLOW_SHARE: share}),
        Measurement("worst", f"{min(ratios):.2f}x", {Metric.SWEEP_WORST_LEAD: min(ratios)}),
        Measurement("slower than a larger problem", str(len(inversions(probes)))),
        Measurement(
            "wrong results", str(wrong), {Metric.SWEEP_WRONG_RESULTS: wrong}, wrong=wrong > 0
        ),
    ]
