"""Measures the error of a result on a GPU, and says how large it may be."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from faltung._bench.race import PEER_ERROR, promised_error
from faltung._bench.reference import Reference
from faltung._bench.results import FALTUNG

TF32_ERROR = 2e-3


def tolerance(library: str, dtype: str, accuracy: str) -> float:
    """Returns the relative L2 error that a library's result may have.

    Unless the accuracy is "fast", PyTorch's bound admits Winograd, but no TF32.
    """
    if dtype != "float32":  # PyTorch rounds after each of its steps.
        return promised_error(dtype, accuracy) * (1 if library == FALTUNG else 2)
    if accuracy == "fast":
        return TF32_ERROR
    return promised_error(dtype, accuracy) if library == FALTUNG else PEER_ERROR[dtype]


def against_definition(result: Any, expected: Reference, bound: float) -> str | None:
    """Returns what is wrong with a sample of the result, or None.

    Only the sample leaves the GPU.
    """
    if fault := _malformed(result, expected.shape):
        return fault
    index = np.unravel_index(expected.where, expected.shape)
    sample = result[tuple(torch.tensor(axis, device=result.device) for axis in index)]
    return expected.fault_of_sample(sample.double().cpu().numpy(), bound)


def against_pytorch(result: Any, theirs: Any, bound: float) -> str | None:
    """Returns how the result differs from PyTorch's, or None.

    It compares all elements, and so finds the one bad tile that a sample misses.
    """
    if fault := _malformed(result, tuple(theirs.shape)):
        return fault
    distance, size = (
        float(torch.linalg.vector_norm(one)) for one in (result.float() - theirs, theirs.float())
    )
    # Sums are about 1, so that is the scale even where a ReLU has left little.
    error = distance / max(size, theirs.numel() ** 0.5)
    return None if error <= bound else f"{error:.1e} from PyTorch's, above {bound:.0e}"


def _malformed(result: Any, shape: tuple[int, ...]) -> str | None:
    if tuple(result.shape) != shape:
        return f"shape {tuple(result.shape)} in place of {shape}"
    return None if torch.isfinite(result).all() else "values that are not finite"
