"""Races FCN32s on a GPU, under `accelerate` and as PyTorch runs it."""

from __future__ import annotations

import copy
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

import faltung
import faltung.torch
from faltung._bench import architectures, networks
from faltung._bench.cuda import device, errors, jobs
from faltung._bench.cuda.harness import EntryAndBuilder, Harness
from faltung._bench.cuda.results import TUNED, UNTUNED, Outcome, fastest, own_fault
from faltung._bench.cuda.rows import against_tuned
from faltung._bench.implementation import Implementation
from faltung._bench.metrics import Metric
from faltung._bench.network_race import TOLERANCE
from faltung._bench.ours import LAYOUTS
from faltung._bench.results import FALTUNG, Entry

_TIGHT = f", {jobs.TIGHT_WORKSPACE}"
_NEW_SIZES = 12
_SEARCH_SECONDS = 5.0  # With cudnn.benchmark on, each new size may take PyTorch seconds.
_ERROR_GROWTH = 5  # TF32's error may grow by this factor over the layers.


class Fcn32s:
    def __init__(self, harness: Harness, accuracy: str) -> None:
        self._harness = harness
        self._bound = _ERROR_GROWTH * errors.TF32_ERROR if accuracy == "fast" else TOLERANCE

    @cached_property
    def _stock(self) -> Any:
        network = architectures.build(jobs.NETWORK, networks.example_for(jobs.NETWORK))
        return network.to(device.NAME)

    @cached_property
    def _example(self) -> Any:
        return networks.example_for(jobs.NETWORK).to(device.NAME)

    def _model(self, library: str, layout: str) -> Any:
        model = copy.deepcopy(self._stock)
        if layout == "channels-last":
            model = model.to(memory_format=torch.channels_last)
        return faltung.torch.accelerate(model) if library == FALTUNG else model

    def race(self, job: jobs.Network) -> list[Outcome]:
        expected = self._harness.run(UNTUNED, partial(self._stock, self._example))
        tight = partial(faltung.options, workspace_limit=jobs.TIGHT_WORKSPACE)
        builders: list[EntryAndBuilder] = []
        models = []
        for layout in LAYOUTS:
            x = device.in_layout(layout, self._example)
            stock, own = (self._model(library, layout) for library in (TUNED, FALTUNG))
            models.append(own)
            builders += [
                (Entry(UNTUNED, layout), partial(Implementation, partial(stock, x))),
                (Entry(TUNED, layout), partial(Implementation, partial(stock, x))),
                (Entry(FALTUNG, layout), partial(Implementation, partial(own, x))),
                (
                    Entry(FALTUNG, layout + _TIGHT),
                    partial(Implementation, partial(own, x), scope=tight),
                ),
            ]
        raced = self._harness.race(
            builders, lambda _, result: errors.against_pytorch(result, expected, self._bound)
        )
        route = _route(*models)
        entries = [replace(e, algorithm=route) if e.library == FALTUNG else e for e in raced]
        free = tuple(entry for entry in entries if not entry.variant.endswith(_TIGHT))
        limited = tuple(entry for entry in entries if entry not in free)
        first, second = job.empty_outcomes()
        second = replace(second, entries=limited, fault=own_fault(limited))
        without, within = fastest(free, FALTUNG), fastest(limited, FALTUNG)
        if not second.fault and without and without.seconds and within and within.seconds:
            loss = within.seconds / without.seconds - 1
            second = replace(
                second,
                measured=f"{loss:+.0%} of time",
                figures={Metric.GPU_TIGHT_WORKSPACE_OVERHEAD: loss},
            )
        return [against_tuned(first, free), second]

    def new_sizes(self, job: jobs.NewSizes) -> list[Outcome]:
        """Each size's first call is timed, so its result can be checked only afterwards."""
        own = self._model(FALTUNG, LAYOUTS[0])
        models = {FALTUNG: own, UNTUNED: self._stock, TUNED: self._stock}
        # A first call loads the libraries, which must not count against a size.
        for library, model in models.items():
            self._harness.run(library, partial(model, self._example))
        times: dict[str, list[float]] = {library: [] for library in models}
        stalls = []
        search_ends = time.monotonic() + _SEARCH_SECONDS
        for size in _sizes_around(*self._example.shape[2:]):
            x = torch.randn(*self._example.shape[:2], *size, device=device.NAME)
            # Faltung comes first, and so pays for loading any kernel of cuDNN's that all use.
            for library, model in models.items():
                if library != TUNED or not times[TUNED] or time.monotonic() < search_ends:
                    times[library].append(self._seconds(library, model, x))
            stalls.append(times[FALTUNG][-1] / self._seconds(FALTUNG, own, x))
            found, expected = (
                self._harness.run(library, partial(models[library], x))
                for library in (FALTUNG, UNTUNED)
            )
            if wrong := errors.against_pytorch(found, expected, self._bound):
                fault = f"wrong result: {wrong} (at {size[0]}x{size[1]})"
                return [replace(empty, fault=fault) for empty in job.empty_outcomes()]

        def entries(figure: Callable[[list[float]], float]) -> tuple[Entry, ...]:
            return tuple(
                Entry(name, "", figure(s), tuple(s), _route(own) if name == FALTUNG else None)
                for name, s in times.items()
            )

        median, worst = job.empty_outcomes()
        stall = max(stalls)
        return [
            against_tuned(median, entries(statistics.median)),
            replace(
                worst,
                entries=entries(max),
                measured=f"{stall:.1f}x its repeat",
                figures={Metric.GPU_FIRST_CALL_RELATIVE_TIME: stall},
            ),
        ]

    def _seconds(self, library: str, model: Any, x: Any) -> float:
        return self._harness.run(library, partial(device.seconds, partial(model, x)))


def _sizes_around(height: int, width: int) -> list[tuple[int, int]]:
    """Draws image sizes within a sixth of this one, with no side used twice."""
    generator = random.Random(0)

    def sides(usual: int) -> list[int]:
        near = range(usual - usual // 6, usual + usual // 6 + 1)
        return generator.sample([side for side in near if side != usual], _NEW_SIZES)

    return list(zip(sides(height), sides(width), strict=True))


def _route(*models: Any) -> str:
    """Returns the text for the algorithm column, which says if any layer ran on PyTorch."""
    layers = (layer for model in models for layer in faltung.torch.report(model))
    left = {layer.name for layer in layers if layer.fallbacks}
    return f"{len(left)} layers fell back" if left else "accelerate"
