"""Describes the machine, and measures its limits."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass
from typing import Any

from faltung import _arguments, _native, _tensors

_STORAGES = "faltung._torch_interop.storages"  # The first call on tensors imports this module.


@dataclass(frozen=True)
class Info:
    """The machine, and the options of this thread's next call. `print` shows it as a table.

    Attributes:
        isa: The instruction set in use, of the `available_isas`, which list the best first.
        l1_bytes, l2_bytes, l3_bytes: The data caches; the first two are those of one core.
        cores: The cores that an affinity mask and a cgroup quota leave of the `machine_cores`.
        cores_source: What decided the `cores`: "cores", "affinity mask" or "cgroup quota".
        threads_source: What decided the `threads`, such as "OMP_NUM_THREADS".
        workspace_limit: The limit on a call's scratch. Unless it was set, a GPU's is larger.
        tuning_file: The path of the tuning file, which need not exist.
        prepared_bytes: The memory of all layers' weights and their packed forms.
        pooled_bytes: The memory of freed results that is kept for reuse, up to `pool_limit`.
    """

    version: str
    cpu: str
    isa: str
    available_isas: tuple[str, ...]
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    cores: int
    machine_cores: int
    cores_source: str
    threads: int
    threads_source: str
    accuracy: str
    workspace_limit: int
    algorithm: str
    tune: bool
    tune_seconds: float
    tuning_file: str
    prepared_bytes: int
    pooled_bytes: int
    pool_limit: int

    def __str__(self) -> str:
        fields = asdict(self) | {"available_isas": ", ".join(self.available_isas)}
        return "\n".join(f"{name:16}{value}" for name, value in fields.items())


def info() -> Info:
    """Returns facts about this machine, and the options of this thread's next call."""
    fields = _native.info()
    if storages := sys.modules.get(_STORAGES):
        fields["pooled_bytes"] += storages.idle_bytes()
    return Info(**fields)


@dataclass(frozen=True)
class Gpu:
    """A GPU that calls can run on.

    Attributes:
        architecture: Its architecture, such as "sm_90".
        libraries: The versions of cuDNN and cuBLASLt.
        shared_bytes: The most shared memory that a block can ask for.
        bandwidth: The peak of its memory, in GB/s.
        gflops: The peak of its float32 multiply-adds.
    """

    index: int
    name: str
    architecture: str
    libraries: str
    memory_bytes: int
    shared_bytes: int
    multiprocessors: int
    bandwidth: float
    gflops: float


def gpus() -> tuple[Gpu, ...]:
    """Returns the GPUs that calls can run on. Without any, a `DeviceError` says what is missing."""
    return tuple(Gpu(*fields) for fields in _native.gpus())


def measure_peak(dtype: Any = "float32", seconds: float = 0.05) -> float:
    """Measures the rate of bare multiply-adds under the present options, in GFLOP/s."""
    name = _tensors.type_name(dtype)
    if name not in ("float32", "float64"):
        raise TypeError(f"dtype is {name}; it must be float32 or float64")
    return _native.measure_peak(name, _arguments.real("seconds", seconds))


def measure_bandwidth(seconds: float = 0.1) -> float:
    """Measures how fast a large copy reads and writes under the present options, in GB/s."""
    return _native.measure_bandwidth(_arguments.real("seconds", seconds))


def release_memory() -> None:
    """Returns the memory that is kept for later results to the system."""
    _native.release_memory()
    if storages := sys.modules.get(_STORAGES):
        storages.release()
