"""Finds out whether a model gives probabilities or logits.

The values of one result cannot tell: logits may all lie in [0, 1], and resized probabilities may
pass 1. So the answer comes from the operators, by carrying an interval through the network.
"""

from __future__ import annotations

import math
from enum import Enum
from typing import Any, NamedTuple

import faltung


class ScoreKind(Enum):
    PROBABILITIES = "probabilities"
    LOGITS = "logits"
    UNKNOWN = "unknown"


class _Range(NamedTuple):
    low: float
    high: float

    @property
    def is_within_unit(self) -> bool:
        return self.low >= -_ROUNDING and self.high <= 1 + _ROUNDING


_ROUNDING = 1e-3  # The weights of an average may add up to a little more than 1.
_UNIT = _Range(0, 1)
_REALS = _Range(-math.inf, math.inf)


def _each(names: str) -> list[str]:
    return names.split()


_OWN_RANGES = {
    **dict.fromkeys(_each("Sigmoid HardSigmoid Softmax"), _UNIT),
    **dict.fromkeys(_each("Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not"), _UNIT),
    **dict.fromkeys(_each("Tanh Softsign Erf"), _Range(-1, 1)),
    **dict.fromkeys(_each("Exp Softplus"), _Range(0, math.inf)),
    **dict.fromkeys(_each("LeakyRelu PRelu"), _REALS),
    **{f"{kind}Normalization": _REALS for kind in _each("Batch Instance Group Layer RMS")},
}
_PRODUCTS = _each("Conv ConvTranspose Gemm Linear MatMul")
# These move, select or average the elements of their first operand.
_KEEP_THE_RANGE = _each(
    "Cast CastLike DepthToSpace Dropout Expand Flatten Gather Identity Pad Reshape Resize Round "
    "Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze "
    "AveragePool GlobalAveragePool GlobalMaxPool MaxPool ReduceMax ReduceMean ReduceMin"
)


def of_first_output(model: faltung.Model) -> ScoreKind:
    state = model.__getstate__()
    ranges: dict[int, _Range | None] = {
        number: _Range(float(array.min()), float(array.max()))
        for number, array in state["constants"].items()
        if array.size and array.dtype.kind in "biuf"
    }
    for op, _, operands, results, _ in state["nodes"]:
        given = [ranges.get(number) for number in operands if number >= 0 or op == "Clip"]
        ranges |= dict.fromkeys(results, _range_of(op, given, operands))
    found = ranges.get(state["outputs"][0][0])
    if found is None:
        return ScoreKind.UNKNOWN
    if found.is_within_unit:
        return ScoreKind.PROBABILITIES if found.high > 0.5 else ScoreKind.UNKNOWN
    is_centred = found.low < 0 and math.isclose(-found.low, found.high)
    return ScoreKind.LOGITS if is_centred else ScoreKind.UNKNOWN


def _range_of(op: str, operands: list[_Range | None], numbers: list[Any]) -> _Range | None:
    """Returns the range of a node's results. None stands for an unknown range, as of an input."""
    first = operands[0] if operands else None
    if op in _OWN_RANGES:
        return _OWN_RANGES[op]
    if op in _KEEP_THE_RANGE:
        return first
    if op in _PRODUCTS:
        # A blur of probabilities gives no logits, and perhaps no probabilities either.
        blurs = first and first.is_within_unit and operands[1] and operands[1].low >= 0
        return None if blurs else _REALS
    if op == "Relu":
        return _Range(*(max(end, 0) for end in first or _REALS))
    if op == "Clip":
        low, high = first or _REALS
        for limit, number, choose in zip(operands[1:], numbers[1:], (max, min), strict=False):
            if limit is None and number >= 0:
                return None
            if limit is not None:
                low, high = choose(low, limit.low), choose(high, limit.high)
        return _Range(low, high)
    known = [one for one in operands[op == "Where" :] if one is not None]
    return _combined(op, known) if len(known) == len(operands) - (op == "Where") else None


def _combined(op: str, ranges: list[_Range]) -> _Range | None:
    lows, highs = zip(*ranges, strict=True)
    match op:
        case "Concat" | "Mean" | "Where":
            return _Range(min(lows), max(highs))
        case "Max":
            return _Range(max(lows), max(highs))
        case "Min":
            return _Range(min(lows), min(highs))
        case "Add" | "Sum":
            return _Range(sum(lows), sum(highs))
        case "Sub":
            return _Range(lows[0] - highs[1], highs[0] - lows[1])
        case "Neg":
            return _Range(-highs[0], -lows[0])
        case "Mul":
            corners = [a * b if a and b else 0 for a in ranges[0] for b in ranges[1]]
            return _Range(min(corners), max(corners))
        case "Div" if lows[1] > 0:
            return _combined("Mul", [ranges[0], _Range(1 / highs[1], 1 / lows[1])])
    return None
