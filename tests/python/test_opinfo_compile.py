"""PyTorch's own samples, through each function that the back end and `enabled()` take over."""

import json
import subprocess
import sys
from pathlib import Path


def report(route):
    command = [sys.executable, Path(__file__).with_name("opinfo_runner.py"), route]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def test_the_back_end_gives_pytorchs_values_and_strides():
    faults, subgraphs = report("compile")
    assert faults == []
    assert sum(count > 0 for count in subgraphs.values()) >= 70
    assert all(subgraphs[name] for name in ("conv2d", "interpolate", "batch_norm", "pad", "matmul"))


def test_enabled_gives_pytorchs_products_with_and_without_autocast():
    faults, samples = report("enabled")
    assert faults == []
    assert len(samples) == 7
