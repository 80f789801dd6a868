"""Finds the classes in a model's result: the most likely ones by name, or one for each pixel."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from faltung._cli.files import Array
from faltung._cli.score_kind import ScoreKind

_THRESHOLDS = {ScoreKind.PROBABILITIES: 0.5, ScoreKind.LOGITS: 0.0}


def read_labels(path: Path) -> list[str]:
    """Reads the names of the classes, one from each line that is not blank."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path} is not UTF-8 text, at line {line}; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text, since it holds a NUL; save it as UTF-8")
    return [line.strip() for line in text.split("\n") if line.strip()]


def is_scores(result: Array) -> bool:
    return (
        result.ndim > 1
        and result.shape[1] > 1
        and all(size == 1 for size in result.shape[2:])
        and result.dtype.kind == "f"
    )


def most_likely(
    result: Array, kind: ScoreKind, count: int, labels: list[str] | None
) -> list[list[str]]:
    """Returns a table of the most likely classes for each item of the batch."""
    result = np.atleast_2d(result)
    if not is_scores(result):
        raise ValueError(f"--top needs scores of (batch, classes); the result is {result.shape}")
    names = [""] * result.shape[1] if labels is None else labels
    if len(names) != result.shape[1]:
        raise ValueError(
            f"there are {result.shape[1]} classes, but {len(names)} labels; the file needs a line "
            "for each class, and no heading"
        )
    if np.isnan(result).any():
        raise ValueError("the scores hold NaN, so no class is the most likely")
    tables = []
    for scores in result.reshape(result.shape[:2]).astype(np.float64):
        shares, best = _probabilities(scores, kind), np.argsort(-scores, kind="stable")[:count]
        tables.append([f"{shares[at]:9.2%} {at:5} {names[at]}".rstrip() for at in best])
    return tables


def _probabilities(scores: Array, kind: ScoreKind) -> Array:
    add_up_to_one = scores.min() >= 0 and abs(scores.sum() - 1) < 1e-3
    if kind is ScoreKind.PROBABILITIES or (kind is ScoreKind.UNKNOWN and add_up_to_one):
        return scores
    powers = np.exp(scores - scores.max())
    shares: Array = powers / powers.sum()
    return shares


def threshold_for(kind: ScoreKind) -> float:
    if kind not in _THRESHOLDS:
        raise ValueError(
            "the model's operators do not tell whether its map holds probabilities or logits; "
            "give --threshold 0.5 for probabilities, or --threshold 0 for logits"
        )
    return _THRESHOLDS[kind]


def of_pixels(maps: Array, threshold: float | None) -> Array:
    """Returns each pixel's class: a single map is cut at the threshold, or the largest map wins."""
    if np.isnan(maps).any():
        raise ValueError("the result holds NaN, which belongs to no class; a .npy file keeps it")
    if len(maps) == 1:
        classes: Array = maps[0] if threshold is None else maps[0] > np.float64(threshold)
        return classes
    if maps.dtype.kind != "f":
        raise ValueError(f"a .png holds one map of classes; the result has {len(maps)}")
    if threshold is not None:
        raise ValueError(f"--threshold cuts one map; the result has {len(maps)}")
    return np.asarray(maps.argmax(0))
