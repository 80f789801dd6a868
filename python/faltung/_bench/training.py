"""Races an accelerated PyTorch model against its stock copy, in training and in eager inference."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

import faltung
import faltung.torch
from faltung._bench import architectures, networks, timing
from faltung._bench.implementation import Implementation
from faltung._bench.metrics import Metric
from faltung._bench.network_race import TOLERANCE
from faltung._bench.race import measure_peak
from faltung._bench.results import FALTUNG, Measurement, error_measurement, milliseconds

_STOCK = "pytorch"
FORMATS = {"channels-first": torch.contiguous_format, "channels-last": torch.channels_last}
_CLASSIFIER_BATCH = 16

# Where a rounding error switches a ReLU or moves a pool's maximum, a whole term of a gradient
# changes. In a deep network that sets even PyTorch's two formats far further apart than rounding.
_TOLERANCES = {"output": TOLERANCE, "loss": TOLERANCE, "gradients": 2e-2}


@dataclass(frozen=True)
class _Variant:
    implementation: Implementation
    # The tensors that are compared before timing, by their names in _TOLERANCES.
    results: dict[str, list[Any]]


def _inference(model: Any, x: Any) -> _Variant:
    with torch.no_grad():
        return _Variant(
            Implementation(partial(model, x), scope=torch.no_grad), {"output": [model(x)]}
        )


def criterion_for(output: Any) -> Callable[[Any], Any]:
    """Returns a loss against random targets, which are the same in either memory format."""
    generator = torch.Generator().manual_seed(1)
    if output.ndim == 2:
        labels = torch.randint(output.shape[1], (len(output),), generator=generator)
        return partial(nn.functional.cross_entropy, target=labels)
    target = torch.empty_like(output).copy_(torch.randn(output.shape, generator=generator))
    return partial(nn.functional.mse_loss, target=target)


def step_of(model: Any, x: Any, criterion: Callable[[Any], Any]) -> Callable[[], None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        criterion(model(x)).backward()
        optimizer.step()

    return step


def formats_for(example: Any) -> list[str]:
    """PyTorch has no channels-last format in one dimension."""
    return list(FORMATS) if example.ndim == 4 else ["channels-first"]


def _training(model: Any, x: Any) -> _Variant:
    # The pass that is compared goes without dropout, and without the batch's statistics: in an
    # untrained network they magnify rounding errors until a wrong gradient could hide in them.
    output = model.eval()(x)
    criterion = criterion_for(output)
    loss = criterion(output)
    loss.backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    step = step_of(model.train(), x, criterion)
    return _Variant(Implementation(step), {"loss": [loss.detach()], "gradients": gradients})


def _variants(name: str) -> dict[str, dict[str, _Variant]]:
    """Returns the variants of a workload, by library and by memory format."""
    network, _, work = name.partition(":")
    trains = work == "step"
    batch = _CLASSIFIER_BATCH if trains and not network.startswith("signal") else None
    example = networks.example_for(network, batch)
    original = architectures.build(network, example)

    def build(library: str, memory_format: Any) -> _Variant:
        model = copy.deepcopy(original).to(memory_format=memory_format)
        if library == FALTUNG:
            faltung.torch.accelerate(model)
        x = example.contiguous(memory_format=memory_format)
        return _training(model, x) if trains else _inference(model, x)

    return {
        library: {form: build(library, FORMATS[form]) for form in formats_for(example)}
        for library in (_STOCK, FALTUNG)
    }


def _agreement(
    name: str, ours: dict[str, _Variant], stock: dict[str, _Variant]
) -> list[Measurement]:
    checks = []
    for what in stock["channels-first"].results:
        errors = [
            torch.dist(found, wanted) / wanted.norm()
            for form in stock
            for found, wanted in zip(
                ours[form].results[what], stock[form].results[what], strict=True
            )
        ]
        title, error = f"{name}, error of the {what}", float(torch.stack(errors).max())
        metric = Metric.GRADIENT_ERROR if what == "gradients" else Metric.ERROR
        checks.append(error_measurement(title, metric, error, _TOLERANCES[what]))
    return checks


def _lead(title: str, ours: float, stock: float, metric: Metric | None = None) -> Measurement:
    ratio = stock / ours
    measured = f"{milliseconds(ours)} ms, {ratio:.2f}x {_STOCK}'s {milliseconds(stock)} ms"
    return Measurement(title, measured, {metric: ratio} if metric else {})


def race(name: str, rounds: int) -> list[Measurement]:
    """Races an accelerated model. Nothing is timed unless the results agree."""
    torch.set_num_threads(faltung.get_num_threads())
    variants = _variants(name)
    agreement = _agreement(name, variants[FALTUNG], variants[_STOCK])
    if any(check.wrong for check in agreement):
        return agreement

    formats = list(variants[_STOCK])
    implementations = {
        f"{library} {form}": variants[library][form].implementation
        for form in formats
        for library in variants
    }
    # A turn is often a single call, so these take more rounds than a row.
    timings = timing.time_in_turn(implementations, 3 * rounds, partial(measure_peak, "float32"))
    ours, stock = (
        {form: timings.best(f"{library} {form}") for form in formats}
        for library in (FALTUNG, _STOCK)
    )
    best = _lead(name, min(ours.values()), min(stock.values()), Metric.TRAINING_LEAD)
    each = [_lead(f"{name}, {form}", ours[form], stock[form]) for form in formats]
    return [best, *(each if len(each) > 1 else []), *agreement]
