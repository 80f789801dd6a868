"""Races one network: Faltung by both routes, against each peer that can run it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import faltung
from faltung._bench import timing
from faltung._bench.implementation import Implementation, Variants
from faltung._bench.problem import Array
from faltung._bench.results import FALTUNG

COMPILED = "faltung through torch.compile"
FROZEN = "faltung through torch.compile, frozen"
INDUCTOR = "torch.compile at its defaults"
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Outcome:
    seconds: dict[str, float]
    errors: dict[str, float]  # Each result's relative L2 distance from the first peer's.
    faults: dict[str, str]  # The error of each peer that could not run the network.

    @property
    def fastest_peer(self) -> str | None:
        peers = (name for name in self.seconds if not name.startswith(FALTUNG))
        return min(peers, key=self.seconds.__getitem__, default=None)


def from_file(
    path: Path, arrays: list[Array], peers: Iterable[str], model: faltung.Model | None = None
) -> Variants:
    """Returns the ways to run an ONNX file. `model` is that file, if the caller has loaded it."""

    def ours() -> Implementation:
        return Implementation(partial(model or faltung.load(path), *arrays), flat)

    def theirs(name: str) -> Implementation:
        peer = importlib.import_module(f"faltung._bench.peers.{name}")
        return Implementation(peer.network(path, arrays, faltung.get_num_threads()), flat)

    return {
        name: partial(theirs, name) for name in peers if name in ("onnxruntime", "openvino")
    } | {FALTUNG: ours}


def from_module(module: Any, example: Any, compiled: bool) -> Variants:
    import copy

    import torch

    torch.set_num_threads(faltung.get_num_threads())
    torch.compiler.reset()

    def implementation(wrap: Callable[[Any], Any], channels_last: bool = False) -> Implementation:
        own, x = module, example
        if channels_last and example.ndim == 4:
            own = copy.deepcopy(module).to(memory_format=torch.channels_last)
            x = example.contiguous(memory_format=torch.channels_last)
        return Implementation(partial(wrap(own), x), flat, torch.no_grad)

    def inductor(own: Any) -> Any:
        # Without frozen weights Inductor neither folds batch norms nor packs. Given as an option,
        # the setting also keeps this graph apart from the one at the defaults.
        with torch._inductor.config.patch(freezing=True), torch.no_grad():
            frozen = torch.compile(own, dynamic=False, options={"freezing": True})
            frozen(example)
        return frozen

    ways: Variants = {"pytorch": partial(implementation, lambda own: own)}
    if compiled:
        ways["pytorch channels-last"] = partial(implementation, lambda own: own, channels_last=True)
        ways["torch.compile"] = partial(implementation, inductor)
        ways[INDUCTOR] = partial(implementation, partial(torch.compile, dynamic=False))
        ours = partial(torch.compile, backend=FALTUNG, dynamic=False)
        ways[COMPILED] = partial(implementation, ours)
        ways[FROZEN] = partial(implementation, partial(ours, options={"freeze": True}))
    return ways


def flat(results: Any) -> Array:
    several = results if isinstance(results, list | tuple) else [results]
    return np.concatenate([np.asarray(one, np.float64).ravel() for one in several])


def race(variants: Variants, rounds: int) -> Outcome:
    implementations, errors, faults, first_calls = {}, {}, {}, {}
    reference = None
    for name, build in variants.items():
        try:
            implementation = build()
            result = implementation.to_numpy(timing.first_call(implementation)[0])
        except Exception as error:  # A peer's failure is reported, and the others still race.
            if name.startswith(FALTUNG):
                raise
            faults[name] = str(error).strip().partition("\n")[0][:100]
            continue
        if reference is not None:
            errors[name] = float(
                np.linalg.norm(result - reference) / (np.linalg.norm(reference) or 1)
            )
        reference = result if reference is None else reference
        implementations[name], first_calls[name] = (
            implementation,
            timing.first_call(implementation)[1],
        )
    peers = [
        name for name in implementations if not name.startswith(FALTUNG) and name != "onnxruntime"
    ]
    peak = partial(faltung.measure_peak, "float32", 0.005)
    timings = timing.time_in_turn(
        implementations, rounds, peak, groups=[peers], first_calls=first_calls
    )
    return Outcome({name: timings.best(name) for name in implementations}, errors, faults)
