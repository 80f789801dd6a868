"""These tests need a GPU, or FALTUNG_CUDA_LIBRARY set to the emulated library.

Without either they skip, unless FALTUNG_REQUIRE_GPU=1 makes them fail.
"""

import functools
import os

import pytest
import torch

import emulated
import faltung

_REQUIRED = os.environ.get("FALTUNG_REQUIRE_GPU", "0") not in ("", "0")


@functools.cache
def _what_is_missing():
    if emulated.machine() is not None:
        return None
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
    try:
        faltung.gpus()
    except faltung.DeviceError as error:
        return str(error)
    return None


def pytest_itemcollected(item):
    """Unlike a fixture that skips, a mark gives one line for each file in the summary."""
    if not _REQUIRED and (reason := _what_is_missing()):
        item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="module", autouse=True)
def machine():
    """The emulated one, or None on a real GPU."""
    if reason := _what_is_missing():
        pytest.fail(reason, pytrace=False)
    state = emulated.machine()
    with pytest.MonkeyPatch.context() as patch:
        if state is not None:
            emulated.install(patch)
        yield state


@pytest.fixture(autouse=True)
def _blame_faults_on_their_test(machine):
    torch.manual_seed(0)
    yield
    torch.cuda.synchronize()
    faltung.release_memory()  # It forgets a shortage.


@pytest.fixture(autouse=True)
def _without_tf32():
    """PyTorch allows it for convolutions by default, and Faltung follows that."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = cudnn.allow_tf32, matmul.allow_tf32
    cudnn.allow_tf32 = matmul.allow_tf32 = False
    yield
    cudnn.allow_tf32, matmul.allow_tf32 = before


@pytest.fixture
def controls(machine):
    """The emulated machine, whose settings are put back afterwards."""
    if machine is None:
        pytest.skip("only the emulated machine can be made to fail")
    before = machine.free_bytes, machine.has_driver
    yield machine
    machine.free_bytes, machine.has_driver = before


@pytest.fixture(scope="module")
def cupy(machine):
    if machine is not None:
        with pytest.MonkeyPatch.context() as patch:
            yield emulated.install_cupy(patch)
        return
    try:
        import cupy
    except ImportError as error:
        (pytest.fail if _REQUIRED else pytest.skip)(f"CuPy cannot be imported: {error}")
    yield cupy
