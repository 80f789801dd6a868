"""The fused steps that have parameters, and the spellings of the other arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class LeakyRelu:
    """The activation that multiplies negative values by `slope`."""

    slope: float = 0.01

    def __post_init__(self) -> None:
        if not isinstance(self.slope, Real):
            raise TypeError(f"slope is {self.slope!r}; it must be a number")
        object.__setattr__(self, "slope", float(self.slope))


@dataclass(frozen=True)
class MaxPool:
    """Max-pooling as in `torch.nn.MaxPool2d`, for any rank. The stride defaults to the kernel."""

    kernel_size: PerAxis
    stride: PerAxis | None = None
    padding: PerAxis = 0
    ceil_mode: bool = False


Activation: TypeAlias = str | LeakyRelu | None
