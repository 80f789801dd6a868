"""Keeps the user's tuning results out of the tests, and the tests' out of the user's.

With FALTUNG_FORBID_SKIPS=1, as on a machine that has all that the tests need, a skip is a failure.
The tests in gpu/ may still skip, since test_gpu_emulated.py runs them and checks their skips.
"""

import os
import tempfile

import pytest

_FOLDER = tempfile.TemporaryDirectory(prefix="faltung-tests-")
os.environ["FALTUNG_CACHE_DIR"] = _FOLDER.name


def pytest_configure(config):
    config.addinivalue_line("markers", "own_kernels: the GPU tests to run under compute-sanitizer")


def pytest_unconfigure():
    _FOLDER.cleanup()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    is_forbidden = os.environ.get("FALTUNG_FORBID_SKIPS") == "1" and item.path.parent.name != "gpu"
    if is_forbidden and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"FALTUNG_FORBID_SKIPS=1: {report.longrepr[2]}"


@pytest.fixture
def ran(monkeypatch):
    """The names of the native entries that have been called."""
    import torch

    from faltung._torch import kernels

    torch.manual_seed(0)
    names, call = [], kernels.on_torch_threads

    def spy(entry, *arguments):
        result = call(entry, *arguments)
        names.append(entry.__name__)
        return result

    monkeypatch.setattr(kernels, "on_torch_threads", spy)
    return names


@pytest.fixture
def one_torch_thread():
    """Keeps PyTorch's float64 oracles on one thread.

    They are many tiny parallel regions, one for each group of a convolution, and on a busy machine
    each region waits for a time slice.
    """
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def left_to_pytorch(monkeypatch, capsys):
    """Compiles anew, and gives the operators of training graphs that have stayed with PyTorch."""
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    monkeypatch.setenv("FALTUNG_VERBOSE", "1")

    def left():
        lines = [line for line in capsys.readouterr().err.splitlines() if "torch.compile" in line]
        assert any("forward pass" in line for line in lines), lines
        names = {name for line in lines for name in line.partition("PyTorch: ")[2].split(", ")}
        return names - {"nothing"}

    return left
