"""What the tests share."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import faltung

EMULATED_LIBRARY = Path(__file__).parents[2] / "build" / "cpp" / "libfaltung_cuda_emulated.so"


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def assert_close(found, expected, tolerance=None):
    """To the relative L2 error that the default accuracy promises."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    tolerance = tolerance or (1e-5 if found.dtype == np.float32 else 1e-12)
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)


def by_every_algorithm(fn, *args, **kwargs):
    """The result of each algorithm that takes the call, on each instruction set."""
    results = []
    for isa in faltung.info().available_isas:
        with faltung.options(isa=isa):
            for candidate in faltung.explain(fn, *args, **kwargs).candidates:
                if not candidate.refused:
                    with faltung.options(algorithm=candidate.algorithm):
                        results.append(fn(*args, **kwargs))
    assert len(results) > 1
    return results


def run_python(code, check=True, **environment):
    """Runs the code in a new process that has only these of Faltung's options."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("FALTUNG_", "OMP_"))}
    inherited["FALTUNG_CACHE_DIR"] = os.environ["FALTUNG_CACHE_DIR"]
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def run_on_the_emulated_gpu(*arguments):
    """Runs pytest with the emulated CUDA library, and returns the reasons of its skips.

    That takes a process of its own, since a library that is loaded adds to the algorithms' names.
    """
    environment = {"FALTUNG_CUDA_LIBRARY": emulated_library(), "FALTUNG_REQUIRE_GPU": "1"}
    environment["OMP_NUM_THREADS"] = "1"  # The oracles are tiny, and their threads would only wait.
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    return re.findall(r"^SKIPPED .*?: (.*)", done.stdout, re.MULTILINE)


def emulated_library():
    """Returns the path of the emulated CUDA library, or fails the test if it is not built."""
    if not EMULATED_LIBRARY.exists():
        pytest.fail(
            f"{EMULATED_LIBRARY} is missing; `make test-python` builds it, and so does "
            "`cmake --build build/cpp --target faltung_cuda_emulated`",
            pytrace=False,
        )
    return str(EMULATED_LIBRARY)
