"""PyTorch's own samples, through each function that the back end and `enabled()` take over."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def report():
    """One process serves both routes, since importing the OpInfos takes seconds."""
    command = [sys.executable, Path(__file__).with_name("opinfo_runner.py")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def test_the_back_end_gives_pytorchs_values_and_strides(report):
    faults, subgraphs = report["compile"]
    assert faults == []
    assert [name for name, count in subgraphs.items() if count == 0] == []
    assert all(subgraphs[name] for name in ("conv2d", "interpolate", "batch_norm", "pad", "matmul"))


def test_enabled_gives_pytorchs_products_with_and_without_autocast(report):
    faults, products = report["enabled"]
    assert faults == []
    taken = {name for name, count in products.items() if count > 0}
    assert products.keys() - taken == {"__rmatmul__"}  # It has no substitute, and stays right.
    assert taken == {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm"}
