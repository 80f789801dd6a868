"""Lists the GPUs that Faltung can use, or what it lacks, and counts those that PyTorch sees."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import faltung


@dataclass(frozen=True)
class Gpus:
    usable: tuple[faltung.Gpu, ...]
    missing: str | None  # What is missing if no GPU is usable: the build, a library or the driver.
    seen_by_pytorch: int  # The number of GPUs that PyTorch sees, or 0 if it is not imported.

    def lines(self) -> Iterator[str]:
        if self.missing:
            yield f"none: {self.missing}"
        for gpu in self.usable:
            yield (
                f"cuda:{gpu.index} {gpu.name} ({gpu.architecture}), "
                f"{gpu.memory_bytes / 2**30:.0f} GiB, {gpu.libraries} (experimental)"
            )


def survey() -> Gpus:
    torch = sys.modules.get("torch")
    seen = torch.cuda.device_count() if torch and torch.cuda.is_available() else 0
    try:
        return Gpus(faltung.gpus(), None, seen)
    except faltung.DeviceError as error:
        return Gpus((), str(error), seen)
