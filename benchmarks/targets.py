"""Prints each of Faltung's speed targets beside its figure, from results of `faltung bench`.

    faltung bench networks --json networks.json
    python benchmarks/targets.py networks.json

The CPU's targets are meant for two threads. A missed target leaves the exit status at 0, since the
figures of a shared machine vary too much to gate anything.
"""

from __future__ import annotations

import argparse
import json
import operator
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from faltung._bench.metrics import Metric

_RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


class Bound(NamedTuple):
    relation: str
    limit: float

    def holds_for(self, value: float) -> bool:
        return _RELATIONS[self.relation](value, self.limit)


def at_least(limit: float) -> Bound:
    return Bound(">=", limit)


def at_most(limit: float) -> Bound:
    return Bound("<=", limit)


def under(limit: float) -> Bound:
    return Bound("<", limit)


# The mean and the worst lead over the fastest peer, for each group of rows.
GROUP_LEADS = {
    "headline": (1.5, 1.0),
    "stem": (1.8, 1.8),
    "dense": (1.35, 1.05),
    "transform, ncnn apart": (3.3, 1.5),
    "3x3, against ncnn": (1.25, 1.0),
    "grouped and transposed": (2.0, 1.0),
    "cliffs": (2.3, 1.0),
    "square": (1.15, 1.0),
    "skinny and batched": (2.0, 1.0),
    "giant": (1.12, 0.97),
    "input gradient": (1.7, 1.0),
    "weight gradient": (1.7, 1.0),
    "5000x40000, fast": (1.3, 1.3),
}

# The same for the suites whose cases are not rows.
SUITE_LEADS = {"streams": (3.0, 2.0), "filters": (3.0, 1.0)}
_LEADS = GROUP_LEADS | SUITE_LEADS

# Each shipped model's lead over the faster of ONNX Runtime and OpenVINO.
MODEL_LEADS = {
    "piper": 1.7,
    "kokoro": 1.6,
    "whisper-tiny": 1.35,
    "wav2vec2-base": 1.3,
    "vit-base": 1.25,
    "minilm": 1.25,
    "detr": 1.3,
    "silero-vad": 2,
}

# Each quantized model's lead over the faster of ONNX Runtime and OpenVINO, and over our float32.
QUANTIZED_LEADS = {
    "resnet18:int8": (1.3, 1.4),
    "resnet50:int8": (1.1, 1.5),
    "mobilenet_v2:int8": (1.1, 1.4),
    "minilm:int8": (1.1, 1.4),
}

# Each network's lead over the fastest peer.
NETWORK_LEADS = {
    "fcn32s": 3.5,
    "resnet18": 1.9,
    "resnet50": 1.4,
    "unet": 2.0,
    "mobilenet_v2": 1.3,
    "efficientnet_b0": 1.3,
    "convnext_tiny": 1.3,
    "signal": 3.0,
    "signal-column": 3.0,
}

# A compiled step's lead over eager PyTorch and Inductor, and an accelerated model's over the first.
TRAINING_LEADS = {
    "signal:compiled": 6,
    "signal-column:compiled": 6,
    "mobilenet_v2:compiled": 2.2,
    "resnet18:compiled": 3,
    "resnet50:compiled": 2,
    "unet:compiled": 3,
    "resnet18:step": 1.6,
    "mobilenet_v2:step": 1.2,
    "signal:step": 1.05,
    "signal-column:step": 1.2,
    "resnet18:eager": 1.3,
    "fcn32s:eager": 2.2,
}

# A metric has one bound, or one for each name of a line that reports it.
TARGETS: dict[Metric, Bound | dict[str, Bound]] = {
    Metric.MEAN_LEAD: {name: at_least(mean) for name, (mean, _) in _LEADS.items()},
    Metric.WORST_LEAD: {name: at_least(worst) for name, (_, worst) in _LEADS.items()},
    Metric.WORST_FUNCTION_LEAD: at_least(1),
    Metric.SHARE_OF_PEAK: at_least(0.9),
    Metric.TINY_CALL_SECONDS: under(3e-6),
    Metric.TINY_CALL_LEAD: at_least(2),
    Metric.SWEEP_SLOW_SHARE: under(0.02),
    Metric.SWEEP_WORST_LEAD: at_least(0.8),
    Metric.SWEEP_WRONG_RESULTS: at_most(0),
    Metric.SPELLING_SPREAD: at_most(0.1),
    Metric.BIAS_OVERHEAD: at_most(0.03),
    Metric.STEM_SCRATCH_BYTES: under(2**20),
    Metric.TWO_THREAD_SPEEDUP: at_least(1.85),
    Metric.FLOAT16_RELATIVE_SPEED: at_least(0.85),
    Metric.WINOGRAD_CHECK_OVERHEAD: at_most(0.05),
    Metric.FFT_CHECK_OVERHEAD: at_most(0.15),
    Metric.FILL_VALUES_RELATIVE_TIME: at_most(1.5),
    Metric.WORST_PLANNING_SECONDS: under(50e-6),
    Metric.MEAN_CHOICE_RELATIVE_TIME: at_most(1.05),
    Metric.WORST_CHOICE_RELATIVE_TIME: at_most(1.3),
    Metric.VARYING_SIZE_RELATIVE_SPEED: at_least(0.9),
    Metric.TIGHT_WORKSPACE_RELATIVE_SPEED: at_least(0.8),
    Metric.POOL_LEAD: at_least(1),
    Metric.POOL_LEAD_OVER_ONE_THREAD: at_least(0.8),
    Metric.NETWORK_LEAD: {name: at_least(lead) for name, lead in NETWORK_LEADS.items()},
    Metric.MODEL_LEAD: {name: at_least(lead) for name, lead in MODEL_LEADS.items()},
    Metric.QUANTIZED_LEAD: {name: at_least(lead) for name, (lead, _) in QUANTIZED_LEADS.items()},
    Metric.QUANTIZED_SPEEDUP: {
        f"{name}, over float32": at_least(gain) for name, (_, gain) in QUANTIZED_LEADS.items()
    },
    Metric.QUANTIZED_MEMORY: at_most(0.6),
    Metric.QUANTIZED_ERROR: at_most(1.25),
    Metric.FIRST_RESULT_LEAD: at_least(1),
    Metric.MODEL_PEAK_MEMORY: at_most(1.1),
    Metric.OPERATOR_LEAD: at_least(0.9),
    Metric.TORCHVISION_LEAD: at_least(1.15),
    Metric.TORCHVISION_MEAN_LEAD: at_least(1.4),
    Metric.COMPILED_LEAD: at_least(1),
    Metric.FROZEN_OVERHEAD: at_most(0.1),
    Metric.NEW_SIZE_OVERHEAD: at_most(0.1),
    Metric.NEW_SIZE_MS: under(0.5),
    Metric.RELATIVE_PEAK_MEMORY: at_most(1.25),
    Metric.TRAINING_LEAD: {name: at_least(lead) for name, lead in TRAINING_LEADS.items()},
    Metric.FIRST_STEP_LEAD: at_least(1),
    Metric.STEP_MEMORY: at_most(1),
    Metric.ERROR: at_most(1e-4),
    Metric.GRADIENT_ERROR: at_most(2e-2),
    Metric.STREAM_LEAD: at_least(SUITE_LEADS["streams"][1]),
    Metric.STREAM_RELATIVE_SPEED: at_least(0.7),
    Metric.REAL_TIME_SPEED: at_least(100),
    Metric.SLOWEST_CHUNK_RELATIVE_TIME: under(5),
    Metric.FILTER_LEAD: at_least(SUITE_LEADS["filters"][1]),
    # On a GPU, a lead is over PyTorch with cudnn.benchmark on.
    Metric.GPU_THIN_LEAD: at_least(2),
    Metric.GPU_OWN_KERNEL_LEAD: at_least(1.5),
    Metric.GPU_VENDOR_KERNEL_LEAD: at_least(0.97),
    Metric.GPU_SHARE_OF_BANDWIDTH: at_least(0.7),
    Metric.GPU_NETWORK_LEAD: at_least(1.1),
    Metric.GPU_TIGHT_WORKSPACE_OVERHEAD: at_most(0.15),
    Metric.GPU_FIRST_CALL_RELATIVE_TIME: under(3),
}

# A line must meet the bounds of all its metrics, except that either of these two is enough.
ALTERNATIVES = {Metric.TINY_CALL_SECONDS, Metric.TINY_CALL_LEAD}


class Comparison(NamedTuple):
    name: str
    measured: str
    target: str
    verdict: str  # It is "met", "missed", "FAILED" or "not measured".


def bound_of(metric: Metric, name: str) -> Bound:
    target = TARGETS[metric]
    return target[name] if isinstance(target, dict) else target


def compare(results: dict[str, Any]) -> Iterator[Comparison]:
    """Takes the JSON of a run on the CPU or on a GPU, and yields each line that has a target."""
    for line in results["rows" if "gpu" in results["machine"] else "checks"]:
        if line["figures"]:
            yield _compare_line(line)


def _compare_line(line: dict[str, Any]) -> Comparison:
    figures = {Metric(key): value for key, value in line["figures"].items()}
    bounds = {metric: bound_of(metric, line["name"]) for metric in figures}
    holds = [bounds[key].holds_for(value) for key, value in figures.items() if value is not None]
    needs_one = figures.keys() == ALTERNATIVES
    if line.get("fault") or line.get("wrong"):
        verdict = "FAILED"
    elif len(holds) < (1 if needs_one else len(figures)):
        verdict = "not measured"
    else:
        verdict = "met" if (any if needs_one else all)(holds) else "missed"
    target = (" or " if needs_one else ", ").join(
        f"{metric.value} {bound.relation} {bound.limit:.7g}" for metric, bound in bounds.items()
    )
    return Comparison(line["name"], line["measured"] or line.get("skipped") or "", target, verdict)


def table_of(comparisons: list[Comparison]) -> str:
    rows = [Comparison("", "measured", "target", ""), *comparisons]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    counts = Counter(one.verdict for one in comparisons)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    return "\n".join([*lines, f"{tally or 'No line of these results has a target'}."])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", type=Path, nargs="+", help="what `faltung bench --json` wrote")
    comparisons: list[Comparison] = []
    for path in parser.parse_args(argv).files:
        try:
            comparisons += compare(json.loads(path.read_text()))
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{path} holds no results of this version's `faltung bench`: {error!r}")
    print(table_of(comparisons))


if __name__ == "__main__":
    main()
