"""Tells whether the weights that a compiled graph has packed are still the model's.

PyTorch counts a tensor's versions, with two gaps: a batch norm updates its statistics without
counting, and so does a fused optimiser its parameters.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

_edition = 0
_version_of = operator.attrgetter("_version")


def refresh() -> None:
    """Makes compiled graphs pack their weights anew. Needed after a write through `.data`."""
    global _edition
    _edition += 1


def _count_fused_step(optimizer: Any, *_: Any) -> None:
    for group in optimizer.param_groups:
        if group.get("fused"):
            torch.autograd.graph.increment_version(
                [p for p in group["params"] if p.grad is not None]
            )


register_optimizer_step_post_hook(_count_fused_step)


def addresses_of(weights: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(torch.Tensor.data_ptr, weights))


class Snapshot:
    """Of weights at certain addresses, which it keeps from being reused."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._held = [weight.detach() for weight in weights]
        self._originals = [weakref.ref(weight) for weight in weights]
        self._edition = _edition
        self._versions = list(map(_version_of, weights))
        self._statistics = [
            weight.detach().numpy()
            for weight in weights
            if weight.ndim == 1 and not isinstance(weight, torch.nn.Parameter)
        ]
        self._contents = self._read_statistics()

    def is_alive(self) -> bool:
        """Whether the tensors still exist, and still have that memory."""
        originals = [original() for original in self._originals]
        if any(original is None for original in originals):
            return False
        return addresses_of(originals) == addresses_of(self._held)

    def is_current(self, weights: Sequence[Any]) -> bool:
        return (
            self._edition == _edition
            and self._versions == list(map(_version_of, weights))
            and self._contents == self._read_statistics()
        )

    def _read_statistics(self) -> list[bytes]:
        return [array.tobytes() for array in self._statistics]
