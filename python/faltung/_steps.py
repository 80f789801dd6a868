"""The parameters of the fused output steps, and the types of the other arguments."""

# The annotations are not postponed: they would be looked up in `faltung`, the classes' module.

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from faltung import _arguments

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class LeakyRelu:
    """An `activation=` that multiplies negative values by `slope`."""

    slope: float = 0.01

    def __post_init__(self) -> None:
        object.__setattr__(self, "slope", _arguments.real("slope", self.slope))


@dataclass(frozen=True)
class MaxPool:
    """The `pool=` of a `Conv`: max-pooling as in `torch.nn.MaxPool2d`, for any rank.

    Each size is a number, or one for each spatial axis. The stride defaults to the kernel.
    """

    kernel_size: PerAxis
    stride: PerAxis | None = None
    padding: PerAxis = 0
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "ceil_mode", _arguments.flag("ceil_mode", self.ceil_mode))
        for name in ("kernel_size", "stride", "padding"):
            # A list could change, and has no hash.
            if isinstance(sizes := getattr(self, name), list):
                object.__setattr__(self, name, tuple(sizes))


Activation: TypeAlias = str | LeakyRelu | None
