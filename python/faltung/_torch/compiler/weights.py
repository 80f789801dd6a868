"""Keeps the models that hold a segment's weights packed, and knows when each is out of date.

Nothing in PyTorch tells of every write to a tensor. So each call takes a fingerprint of the
weights' whole contents, unless the user has frozen them.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.utils.dlpack import to_dlpack

from faltung import _native
from faltung._model import Model
from faltung._torch_interop.threads import on_torch_threads

# For each weight, the identity of its storage and its offset there. Dynamo guards the rest.
Places: TypeAlias = tuple[tuple[int, int], ...]

_MOST_PACKINGS = 64  # Of one segment. Beyond this, the oldest is dropped.
_STEADY_CALLS = 32  # Packing takes about as long as it saves in this many calls.
_MOST_WASTED = 2  # After so many packings in a row that did not pay, weights must hold still first.

_stores: weakref.WeakSet[Store] = weakref.WeakSet()


def refresh() -> None:
    """Makes the graphs that were compiled with `options={"freeze": True}` pack their weights anew.

    All other graphs always compute with the present weights.
    """
    for store in list(_stores):
        if store.is_frozen:
            store.packings.clear()


@dataclass
class _Packing:
    model: Model | None  # None while it waits for the weights to hold still.
    fingerprint: bytes
    watches: list[weakref.ref[Any]]
    calls: int = 1


class Store:
    """Modules of one class share a compiled graph, so it has a packing for each set of weights."""

    def __init__(self, is_frozen: bool) -> None:
        self.is_frozen = is_frozen
        self.packings: dict[Places, _Packing] = {}
        self._wasted = 0
        _stores.add(self)

    def model_for(
        self, weights: Sequence[Any], build: Callable[[Sequence[Any]], Model]
    ) -> Model | None:
        """Returns None if the weights change too often to be worth packing."""
        storages = list(map(torch.Tensor.untyped_storage, weights))
        places = tuple(
            zip(map(id, storages), map(torch.Tensor.storage_offset, weights), strict=True)
        )
        known = self.packings.get(places)
        if known is not None:
            known.calls += 1
            if self.is_frozen or (known.model is None and known.calls <= _STEADY_CALLS):
                return known.model

        fingerprint = b"" if self.is_frozen else _fingerprint_of(weights)
        if known is not None and known.fingerprint == fingerprint:
            if known.model is not None:
                return known.model
            self._wasted = 0
        else:
            self._drop_outdated(places, fingerprint)

        model = None
        if self.is_frozen or self._wasted < _MOST_WASTED:
            model = build(weights)
            donors = [other._native for other in _models_that_hold_any_of(places)]
            model._native = model._native.sharing_weights(donors)
        # A weak reference to a tensor would forbid `swap_tensors`; one to its storage does not.
        watches = [weakref.ref(storage, lambda _: self._drop(places)) for storage in storages]
        self.packings[places] = _Packing(model, fingerprint, watches)
        for oldest in list(self.packings)[:-_MOST_PACKINGS]:
            self._drop(oldest)
        return model

    def _drop(self, places: Places) -> None:
        packing = self.packings.pop(places, None)
        if packing is not None and packing.model is not None:
            self._wasted = self._wasted + 1 if packing.calls <= _STEADY_CALLS else 0

    def _drop_outdated(self, places: Places, fingerprint: bytes) -> None:
        """Also those of the graphs for other sizes, which may never be called again."""
        for store in list(_stores):
            packing = store.packings.get(places)
            if packing and store.is_frozen == self.is_frozen and packing.fingerprint != fingerprint:
                store._drop(places)


def _fingerprint_of(weights: Sequence[Any]) -> bytes:
    fingerprint: bytes = on_torch_threads(_native.fingerprint, list(map(to_dlpack, weights)))
    return fingerprint


def _models_that_hold_any_of(places: Places) -> Iterator[Model]:
    wanted = set(places)
    for store in list(_stores):
        for held, packing in list(store.packings.items()):
            if packing.model is not None and not wanted.isdisjoint(held):
                yield packing.model
