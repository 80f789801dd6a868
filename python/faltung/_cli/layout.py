"""Finds the axis of a model's result that holds its maps.

The shape need not tell: (1, 21, 16, 12) has an image's proportions in either layout. So the
channels are followed through the operators, and the proportions decide only where that trail ends.
"""

from __future__ import annotations

import math

import numpy as np

import faltung
from faltung._cli.files import Array

_CHANNELS_FIRST = ("Conv", "ConvTranspose", "AveragePool", "MaxPool", "DepthToSpace")
_RENUMBER_THE_AXES = ("Flatten", "Gather", "Reshape", "Shape", "Squeeze", "Unsqueeze")
_MAX_DISTORTION = math.log(1.3)


def channel_axis(model: faltung.Model) -> int | None:
    """Returns the channel axis of the first output, or None if the operators do not tell."""
    state = model.__getstate__()
    axes: dict[int, int] = {}
    for op, _, operands, results, attributes in state["nodes"]:
        known = [1] if op in _CHANNELS_FIRST else [axes[one] for one in operands if one in axes]
        if not known or op in _RENUMBER_THE_AXES or not attributes.get("keepdims", 1):
            continue
        if op != "Transpose":
            axes |= dict.fromkeys(results, known[0])
        elif "perm" in attributes:
            axes[results[0]] = list(attributes["perm"]).index(known[0])
    return axes.get(state["outputs"][0][0])


def maps_of(result: Array, axis: int | None, image: Array, channels_last: bool) -> Array:
    """Gives the result for `image` as (maps, height, width). `channels_last` is the image's."""
    is_batch = image.ndim == 4 and len(image) > 1
    candidates = []
    if result.ndim == 4 and len(result) == 1 and axis:
        candidates = [np.moveaxis(result[0], axis - 1, 0)]
    elif result.ndim in (2, 3, 4) and (len(result) == 1 or (result.ndim < 4 and not is_batch)):
        maps = result[0] if result.ndim == 4 else result[None] if result.ndim == 2 else result
        candidates = [np.moveaxis(maps, -1, 0), maps][:: 1 if channels_last else -1]
    candidates = [maps for maps in candidates if maps.size and min(maps.shape[1:]) > 1]
    if not candidates:
        raise ValueError(f"a .png needs the maps of one image; the result is {result.shape}")
    if len(candidates) > 1:
        candidates = _matching_sides(
            image.shape[-3:-1] if channels_last else image.shape[-2:], candidates
        )
    if len(candidates) != 1:
        raise ValueError(
            f"neither the model's operators nor the image's size tell which axis of {result.shape} "
            "holds the classes; a .npy file keeps the result"
        )
    return candidates[0]


def _matching_sides(sides: tuple[int, ...], candidates: list[Array]) -> list[Array]:
    """Returns the first candidate with these sides, or else those with about their proportions."""
    if len(sides) != 2 or 0 in sides:
        return []
    return [maps for maps in candidates if maps.shape[1:] == sides][:1] or [
        maps
        for maps in candidates
        if abs(math.log(maps.shape[1] * sides[1] / (maps.shape[2] * sides[0]))) < _MAX_DISTORTION
    ]
