"""The records in which the library explains a call."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Candidate:
    """One algorithm's estimate for a problem, or its refusal.

    Attributes:
        algorithm: The name that `options(algorithm=...)` takes.
        refused: The reason that it cannot run, or None. The numbers are then 0.
        cost: The estimated cycles on one core, or nanoseconds on a GPU.
        workspace_bytes: The scratch that it would need.
    """

    algorithm: str
    refused: str | None
    cost: float
    workspace_bytes: int


@dataclass(frozen=True)
class Explanation:
    """A description of what a call does. `print` shows it with a table of the candidates.

    Attributes:
        problem: The canonical problem line that `explain` and `tune` take.
        algorithm: The algorithm that runs, or "none" if the result is empty.
        basis: What chose it: "model", "tuning" or "forced".
        details: The algorithm's blocking, for people.
        device: The device, which is "cpu" or such as "cuda:0".
        isa: The instruction set or, on a GPU, the architecture, such as "sm_90".
        threads: The number of threads that work on the call.
        workspace_bytes: The scratch of all threads together.
        packed_bytes: The size of the packed weights that a layer keeps for this plan.
        candidates: Every algorithm: the cheapest first, and refusals last.
    """

    problem: str
    algorithm: str
    basis: str
    details: str
    device: str
    isa: str
    threads: int
    workspace_bytes: int
    packed_bytes: int
    candidates: tuple[Candidate, ...] = field(repr=False)
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def from_native(fields: dict[str, Any]) -> Explanation:
    candidates = tuple(Candidate(*answer) for answer in fields.pop("candidates"))
    return Explanation(candidates=candidates, _text=fields.pop("text"), **fields)
