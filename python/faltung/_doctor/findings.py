"""Finds what slows a machine down in the facts about it, and says what to do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from faltung._doctor.facts import Facts
from faltung._doctor.libraries import NOT_INSTALLED, REFERENCE_BLAS
from faltung._doctor.speeds import PRODUCT

# A tuned product reaches 70% of the peak or more, and a busy neighbour may take a third of that.
_SLOW_SHARE = 0.35
_IDLE_SHARE = 0.7  # A library should keep at least this share of its threads' cores busy.
_TIGHT_WORKSPACE = 2 << 20

# These variables set each library's threads. The first that is set counts.
_THREAD_VARIABLES = {
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"),
    "mkl": ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    "blis": ("BLIS_NUM_THREADS", "OMP_NUM_THREADS"),
    "Faltung": ("FALTUNG_NUM_THREADS", "OMP_NUM_THREADS"),
    "PyTorch": ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
}


@dataclass(frozen=True)
class Finding:
    kind: str  # A stable name of the finding, for programs.
    problem: str
    fix: str


@dataclass(frozen=True)
class _Pool:
    """The threads of one library."""

    owner: str  # The library's name, as `Speed.library` has it.
    label: str
    threads: int
    variable: str  # The environment variable or flag that sets the threads.
    setting: str | None  # That variable's value, or None if it is not set.


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _pools(facts: Facts) -> Iterator[_Pool]:
    def pool(owner: str, label: str, threads: int, key: str) -> _Pool:
        names = _THREAD_VARIABLES.get(key, ("OMP_NUM_THREADS",))
        name = next((name for name in names if facts.variables.get(name)), names[0])
        return _Pool(owner, label, threads, name, facts.variables.get(name))

    if facts.faltung.threads_source in ("options", "configure"):
        yield _Pool(
            "Faltung", "Faltung", facts.faltung.threads, "--threads", str(facts.faltung.threads)
        )
    else:
        yield pool("Faltung", "Faltung", facts.faltung.threads, "Faltung")
    for blas in facts.numpy.libraries:
        if blas.kind == "blas" and blas.name != REFERENCE_BLAS:
            yield pool("NumPy", f"NumPy's BLAS ({blas.name})", blas.threads, blas.name)
    if facts.pytorch.threads is not None:
        yield pool("PyTorch", "PyTorch", facts.pytorch.threads, "PyTorch")


def _threads(facts: Facts) -> Iterator[Finding]:
    cores = facts.faltung.cores
    usable = f"{_plural(cores, 'core')} {'is' if cores == 1 else 'are'} usable"
    for pool in _pools(facts):
        cause = f", because of {pool.variable}={pool.setting}" if pool.setting else ""
        threads = "one thread" if pool.threads == 1 else f"{pool.threads} threads"
        if pool.threads > cores:
            yield Finding(
                "too-many-threads",
                f"{pool.label} runs more threads than there are cores: {threads}{cause}, while "
                f"only {usable}. They take turns, and wait for each other.",
                f"Set {pool.variable}={cores}.",
            )
        # Some libraries leave out the second thread of each core by themselves, and lose nothing.
        elif pool.threads < cores and (pool.setting or pool.threads == 1):
            remedy = (
                f"Set {pool.variable}={cores}, unless you run one process for each core."
                if pool.setting
                else f"Set {pool.variable}={cores}. If that changes nothing, it was built without "
                "threads: install one that has them."
            )
            yield Finding(
                "too-few-threads",
                f"{pool.label} is held to {threads}{cause}, while {usable}.",
                remedy,
            )
        elif (
            speed := facts.speed(pool.owner, PRODUCT)
        ) and speed.all_threads.busy_cores < _IDLE_SHARE * pool.threads:
            yield Finding(
                "idle-cores",
                f"{pool.label} has {threads} but kept only {speed.all_threads.busy_cores:.1f} "
                "cores busy.",
                "See with `top` whether other programs take the cores, and whether "
                "OMP_PROC_BIND, OMP_PLACES or KMP_AFFINITY ties the threads to one.",
            )


def _cores(facts: Facts) -> Iterator[Finding]:
    info = facts.faltung
    if info.cores < info.machine_cores:
        fixes = {
            "affinity mask": "Start it without taskset or numactl, or ask the batch system or "
            "the container (--cpuset-cpus) for more.",
            "cgroup quota": "Raise the container's CPU limit (docker --cpus, or "
            "resources.limits.cpu in Kubernetes).",
        }
        yield Finding(
            "few-cores",
            f"The {info.cores_source} leaves this process {info.cores} of the machine's "
            f"{info.machine_cores} cores.",
            fixes[info.cores_source],
        )
    gain = facts.all_cores.peak_gflops / facts.one_core.peak_gflops
    if gain < _IDLE_SHARE * info.cores:
        yield Finding(
            "shared-cores",
            f"{info.cores} cores together do only {gain:.1f} times the arithmetic of one. They "
            "are hyper-threads, or other programs or virtual machines use them too.",
            "Stop what else is running. If they are hyper-threads, nothing is wrong: expect the "
            "speed of half as many cores.",
        )


def _blas(facts: Facts) -> Iterator[Finding]:
    reference = next((one for one in facts.numpy.libraries if one.name == REFERENCE_BLAS), None)
    for package in (facts.numpy, facts.pytorch):
        if (speed := facts.speed(package.name, PRODUCT)) is None:
            continue
        share = speed.one_thread.gflops / facts.one_core.peak_gflops
        figure = f"reaches {share:.0%} of one core's peak"
        if package is facts.numpy and reference is not None:
            yield Finding(
                "reference-blas",
                f"NumPy uses the reference BLAS ({reference.path}), which is not tuned and has "
                f"one thread. Its product {figure}.",
                "Install a tuned BLAS (Debian: apt install libopenblas0-pthread; conda: "
                "'libblas=*=*openblas'), or NumPy's own wheel with pip.",
            )
        elif share < _SLOW_SHARE:
            kernels = [f", on its {one.kernel} kernel" for one in package.libraries if one.kernel]
            names = (
                ("OPENBLAS_CORETYPE",)
                if package is facts.numpy
                else ("MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR")
            )
            forced = [name for name in names if name in facts.variables]
            yield Finding(
                "slow-blas",
                f"{package.name}'s product {figure}{''.join(kernels[:1])}; a tuned BLAS reaches "
                "70% or more.",
                f"Unset {' and '.join(forced)}."
                if forced
                else f"Install a newer {package.name}, whose BLAS knows this CPU, or call "
                "faltung.matmul.",
            )


def _runtimes(facts: Facts) -> Iterator[Finding]:
    if facts.pytorch.fault not in (None, NOT_INSTALLED):
        yield Finding(
            "broken-pytorch",
            f"PyTorch cannot be imported: {facts.pytorch.fault}",
            "Install it anew.",
        )
    names = {
        one.name
        for one in (*facts.numpy.libraries, *facts.pytorch.libraries)
        if one.kind == "openmp"
    }
    if len(names) > 1:
        yield Finding(
            "several-openmp",
            f"Several OpenMP runtimes are loaded ({', '.join(sorted(names))}). The idle threads "
            "of one spin while the other works.",
            "Install NumPy and PyTorch from one source, either pip or conda.",
        )


def _gpus(facts: Facts) -> Iterator[Finding]:
    if facts.gpus.seen_by_pytorch and not facts.gpus.usable:
        yield Finding(
            "unusable-gpu",
            f"PyTorch sees {_plural(facts.gpus.seen_by_pytorch, 'GPU')} that Faltung cannot use: "
            f"{facts.gpus.missing}.",
            "Mend what that names, if Faltung is to run on CUDA tensors. The CPU is not affected.",
        )


def _settings(facts: Facts) -> Iterator[Finding]:
    info = facts.faltung
    if info.isa != info.available_isas[0]:
        yield Finding(
            "forced-isa",
            f"Faltung is held to {info.isa}, while this CPU has {info.available_isas[0]}.",
            "Unset FALTUNG_ISA.",
        )
    elif info.isa == "baseline":
        yield Finding(
            "old-cpu",
            "The CPU shows neither AVX2 with FMA nor NEON, so Faltung runs its slowest kernels.",
            "In a virtual machine, pass the host's CPU through (QEMU: -cpu host). Under an "
            "emulator, install a native Python.",
        )
    if info.algorithm != "auto":
        yield Finding(
            "forced-algorithm",
            f"Faltung is held to the algorithm {info.algorithm}, whatever the shape. The figures "
            "above are without that.",
            "Unset FALTUNG_ALGORITHM.",
        )
    if info.workspace_limit < max(_TIGHT_WORKSPACE, info.threads * info.l2_bytes // 4):
        yield Finding(
            "tight-workspace",
            f"The workspace limit of {info.workspace_limit} bytes rules out fast algorithms, or "
            "keeps threads idle.",
            "Unset FALTUNG_WORKSPACE_LIMIT, or allow at least 1 MiB for each thread.",
        )
    if facts.huge_pages == "never":
        yield Finding(
            "no-huge-pages",
            "Transparent huge pages are off, so filling a new large array takes several times as "
            "long.",
            "Write madvise to /sys/kernel/mm/transparent_hugepage/enabled, or pass out= to reuse "
            "arrays.",
        )
    for message in facts.warnings:
        yield Finding("warning", f"A warning came up: {message}", "Mend what it names.")


_RULES: tuple[Callable[[Facts], Iterator[Finding]], ...] = (
    _blas,
    _threads,
    _cores,
    _settings,
    _runtimes,
    _gpus,
)


def find(facts: Facts) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(facts)]
