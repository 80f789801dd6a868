"""Keeps the models that hold a subgraph's weights packed, and knows when each is out of date.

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

# A set of weights is identified by each one's storage and offset. Dynamo guards the rest.
WeightIds: TypeAlias = tuple[tuple[int, int], ...]

_MAX_PACKINGS = 64  # A subgraph keeps this many packings. Beyond that, the oldest is dropped.
_STEADY_CALLS = 32  # Packing takes about as long as it saves in this many calls.
# After this many packings in a row that did not pay, the weights must stop changing before they are
# packed again.
_MAX_WASTED = 2

_caches: weakref.WeakSet[PackingCache] = weakref.WeakSet()


def refresh() -> None:
    """Makes the graphs that were compiled with `options={"freeze": True}` pack their weights anew.

    All other graphs always compute with the present weights.
    """
    for cache in list(_caches):
        if cache.is_frozen:
            cache.packings.clear()


@dataclass
class _Packing:
    model: Model | None  # The model is None while the weights are still changing too often.
    fingerprint: bytes
    weak_references: list[weakref.ref[Any]]
    calls: int = 1


class PackingCache:
    """Holds a packed model for each set of weights, since modules of one class share a graph."""

    def __init__(self, is_frozen: bool) -> None:
        self.is_frozen = is_frozen
        self.packings: dict[WeightIds, _Packing] = {}
        self._wasted = 0
        _caches.add(self)

    def model_for(
        self, weights: Sequence[Any], build: Callable[[Sequence[Any]], Model]
    ) -> Model | None:
        """Returns the model that holds these weights, or None if they change too often to pack."""
        storages = list(map(torch.Tensor.untyped_storage, weights))
        weight_ids = tuple(
            zip(map(id, storages), map(torch.Tensor.storage_offset, weights), strict=True)
        )
        known = self.packings.get(weight_ids)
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
            self._drop_outdated(weight_ids, fingerprint)

        model = None
        if self.is_frozen or self._wasted < _MAX_WASTED:
            model = build(weights)
            donors = [other._native for other in _models_that_hold_any_of(weight_ids)]
            model._native = model._native.sharing_weights(donors)
        # A weak reference to a tensor would forbid `swap_tensors`; one to its storage does not.
        weak_references = [
            weakref.ref(storage, lambda _: self._drop(weight_ids)) for storage in storages
        ]
        self.packings[weight_ids] = _Packing(model, fingerprint, weak_references)
        for oldest in list(self.packings)[:-_MAX_PACKINGS]:
            self._drop(oldest)
        return model

    def _drop(self, weight_ids: WeightIds) -> None:
        packing = self.packings.pop(weight_ids, None)
        if packing is not None and packing.model is not None:
            self._wasted = self._wasted + 1 if packing.calls <= _STEADY_CALLS else 0

    def _drop_outdated(self, weight_ids: WeightIds, fingerprint: bytes) -> None:
        """Drops the stale packings of these weights, also in the graphs for other sizes.

        Those graphs may never be called again.
        """
        for cache in list(_caches):
            packing = cache.packings.get(weight_ids)
            if packing and cache.is_frozen == self.is_frozen and packing.fingerprint != fingerprint:
                cache._drop(weight_ids)


def _fingerprint_of(weights: Sequence[Any]) -> bytes:
    fingerprint: bytes = on_torch_threads(_native.fingerprint, list(map(to_dlpack, weights)))
    return fingerprint


def _models_that_hold_any_of(weight_ids: WeightIds) -> Iterator[Model]:
    wanted = set(weight_ids)
    for cache in list(_caches):
        for held, packing in list(cache.packings.items()):
            if packing.model is not None and not wanted.isdisjoint(held):
                yield packing.model
