"""Each operator by itself, at a size at which networks use it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Input:
    """An operand that each call passes. Its elements are uniform from `low` to below `high`."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    is_constant: bool = False  # A weight is stored in the model instead.

    def draw(self, rng: np.random.Generator) -> Any:
        values = rng.uniform(self.low, self.high, self.shape)
        return values > 0 if self.dtype == "bool" else values.astype(self.dtype)


@dataclass(frozen=True)
class Case:
    name: str  # It starts with the operator.
    operands: tuple[Any, ...]  # Each is an Input, a constant, or None.
    attributes: dict[str, Any] = field(default_factory=dict)
    results: int = 1

    @property
    def op(self) -> str:
        return self.name.partition(",")[0]


def _case(name: str, *operands: Any, results: int = 1, **attributes: Any) -> Case:
    return Case(name, operands, attributes, results)


def _reals(*shape: int, low: float = -2, high: float = 2) -> Input:
    return Input(shape, "float32", low, high)


def _weight(*shape: int) -> Input:
    return Input(shape, "float32", -0.1, 0.1, is_constant=True)


def _indices(high: int, *shape: int) -> Input:
    return Input(shape, "int64", 0, high)


def _floats(*values: float) -> Any:
    return np.array(values, np.float32)


_MAPS, _TOKENS, _MATRIX = (1, 64, 112, 112), (4, 256, 768), (1000, 1000)
_IMAGE, _ROWS, _SQUARE = _reals(*_MAPS), _reals(*_TOKENS), _reals(*_MATRIX)
_POSITIVE, _TRUTHS = _reals(*_TOKENS, low=1, high=3), Input(_TOKENS, "bool")
_NUMBERS, _BYTES = Input(_TOKENS, "int64", 1, 100), Input(_TOKENS, "uint8", 0, 8)


def _elementwise() -> Iterator[Case]:
    for op in [
        "Relu",
        "LeakyRelu",
        "Sigmoid",
        "Tanh",
        "HardSwish",
        "HardSigmoid",
        "Gelu",
        "Elu",
        "Celu",
        "Selu",
        "ThresholdedRelu",
        "Softplus",
        "Softsign",
        "Mish",
        "Shrink",
        "Abs",
        "Neg",
        "Sign",
        "Floor",
        "Ceil",
        "Round",
        "Exp",
        "Erf",
        "Sin",
        "Cos",
        "Tan",
        "Atan",
        "Sinh",
        "Cosh",
        "Asinh",
        "IsNaN",
        "IsInf",
    ]:
        yield _case(op, _ROWS)
    yield from (_case(op, _POSITIVE) for op in ("Sqrt", "Log", "Reciprocal", "Acosh"))
    yield from (_case(op, _reals(*_TOKENS, low=-0.9, high=0.9)) for op in ("Asin", "Acos", "Atanh"))
    for op in [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Min",
        "Max",
        "Sum",
        "Mean",
        "Equal",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
    ]:
        yield _case(op, _ROWS, _POSITIVE)
    for op in [
        "Add",
        "Mul",
        "Div",
        "Mod",
        "Max",
        "Equal",
        "Less",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
    ]:
        yield _case(f"{op}, int64", _NUMBERS, _NUMBERS)
    yield from (_case(op, _TRUTHS, _TRUTHS) for op in ("And", "Or", "Xor"))
    yield from (_case(f"Pow, by {by}", _POSITIVE, np.float32(by)) for by in (2, 3, 0.5, 1.7))
    yield _case("Add, of a row", _ROWS, _reals(768))
    yield _case("Mul, by a column", _ROWS, _reals(4, 256, 1))
    yield _case("Mod", _ROWS, _POSITIVE, fmod=1)
    yield _case("PRelu", _IMAGE, _weight(64, 1, 1))
    yield _case("Clip", _ROWS, np.float32(-1), np.float32(1))
    yield _case("Not", _TRUTHS)
    yield _case("BitwiseNot", _NUMBERS)
    yield _case("BitShift", _BYTES, _BYTES, direction="LEFT")
    yield _case("Where", _TRUTHS, _ROWS, _ROWS)
    for name, code in {
        "uint8": 2,
        "int32": 6,
        "int64": 7,
        "bool": 9,
        "float16": 10,
        "float64": 11,
    }.items():
        yield _case(f"Cast, to {name}", _POSITIVE, to=code)
    yield from (_case(f"Cast, from {x.dtype}", x, to=1) for x in (_BYTES, _NUMBERS, _TRUTHS))


def _reducing() -> Iterator[Case]:
    for op in ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]:
        yield from (_case(f"Reduce{op}, axis {axis}", _POSITIVE, [axis]) for axis in (1, 2))
    yield _case("ReduceProd", _reals(*_TOKENS, low=0.99, high=1.01), [2])
    yield from (_case(f"Reduce{op}, int64", _NUMBERS, [2]) for op in ("Sum", "Max"))
    for op in ("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization"):
        yield _case(f"{op}, last axis", _ROWS, axis=-1)
        yield _case(f"{op}, channels", _IMAGE, axis=1)
    yield from (_case(f"CumSum, axis {axis}", _ROWS, np.int64(axis)) for axis in (1, 2))
    yield from (_case(f"TopK, {k}", _reals(16, 30000), [k], results=2) for k in (1, 5, 1000))
    yield _case("LayerNormalization", _ROWS, _weight(768), _weight(768))
    yield _case("RMSNormalization", _ROWS, _weight(768))
    yield _case("InstanceNormalization", _IMAGE, _weight(64), _weight(64))
    yield _case("GroupNormalization", _IMAGE, _weight(64), _weight(64), num_groups=8)
    yield _case("BatchNormalization", _IMAGE, *[_weight(64)] * 3, np.ones(64, np.float32))
    yield _case("MeanVarianceNormalization", _IMAGE)
    yield _case("LRN", _IMAGE, size=5)


def _images() -> Iterator[Case]:
    two, three = (
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [3, 3], "pads": [1] * 4},
    )
    windows: dict[str, Any] = {"2x2": two, "3x3": three, "3x3 by 2": three | {"strides": [2, 2]}}
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield from (_case(f"{op}, {name}", _IMAGE, **window) for name, window in windows.items())
    yield _case("MaxPool, with indices", _IMAGE, results=2, **windows["2x2"])
    yield from (_case(op, _IMAGE) for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"))
    for mode in ("nearest", "linear", "cubic"):
        for by in (0.5, 2):
            yield _case(f"Resize, {mode} by {by}", _IMAGE, None, _floats(1, 1, by, by), mode=mode)
        yield _case(
            f"Resize, {mode} of a photo",
            _reals(1, 3, 720, 1280),
            None,
            None,
            [1, 3, 224, 224],
            mode=mode,
        )
    yield _case("GridSample", _IMAGE, _reals(1, 112, 112, 2, low=-1, high=1))
    yield _case(
        "GridSample, of a photo", _reals(1, 3, 480, 640), _reals(1, 480, 640, 2, low=-1, high=1)
    )
    yield _case("AffineGrid", _reals(4, 2, 3), [4, 3, 224, 224])
    boxes = (
        np.sort(np.random.default_rng(0).uniform(0, 50, (200, 2, 2)), 1)
        .astype(np.float32)
        .reshape(-1, 4)
    )
    features = _reals(1, 256, 50, 50)
    yield _case("RoiAlign", features, boxes, _indices(1, 200), output_height=7, output_width=7)
    yield _case("MaxRoiPool", features, np.pad(boxes, [(0, 0), (1, 0)]), pooled_shape=[7, 7])
    yield _case(
        "DeformConv",
        _reals(1, 64, 56, 56),
        _weight(64, 64, 3, 3),
        _reals(1, 18, 56, 56),
        pads=[1] * 4,
    )
    yield _case("Col2Im", _reals(1, 288, 54 * 54), [56, 56], [3, 3])
    yield from (_case(op, _IMAGE, blocksize=2) for op in ("DepthToSpace", "SpaceToDepth"))
    yield from (
        _case(f"Pad, {mode}", _IMAGE, [0, 0, 2, 2] * 2, mode=mode)
        for mode in ("constant", "reflect", "edge")
    )
    yield _case(
        "NonMaxSuppression",
        _reals(1, 5000, 4, low=0, high=100),
        _reals(1, 8, 5000),
        [200],
        _floats(0.5),
        _floats(0),
    )


def _moving() -> Iterator[Case]:
    yield _case("Gather, of rows", _weight(30000, 384), _indices(30000, 4, 256))
    yield _case("Gather, last axis", _ROWS, _indices(768, 512), axis=2)
    yield from (
        _case(f"GatherElements, axis {axis}", _SQUARE, _indices(1000, *_MATRIX), axis=axis)
        for axis in (0, 1)
    )
    yield _case("GatherND, of elements", _SQUARE, _indices(1000, 100000, 2))
    yield _case("GatherND, of rows", _ROWS, _indices(4, 1000, 2))
    yield _case(
        "ScatterElements",
        _SQUARE,
        _indices(1000, 1000, 200),
        _reals(1000, 200),
        axis=1,
        reduction="add",
    )
    yield _case("ScatterND", _SQUARE, np.arange(0, 1000, 2)[:, None], _reals(500, 1000))
    yield _case("TensorScatter", _reals(1, 8, 1024, 64), _reals(1, 8, 16, 64), _indices(1000, 1))
    yield _case("Transpose, of a matrix", _SQUARE)
    yield _case("Transpose, of heads", _reals(4, 256, 12, 64), perm=[0, 2, 1, 3])
    yield _case("Concat", _IMAGE, _IMAGE, axis=1)
    yield _case("Split", _ROWS, results=3, axis=2, num_outputs=3)
    yield _case("Slice", _IMAGE, [0, 0], [112, 112], [2, 3], [2, 2])
    yield _case("Tile", _reals(256, 768), [2, 2])
    yield _case("Expand", _reals(4, 256, 1), list(_TOKENS))
    yield _case("CenterCropPad", _IMAGE, [100, 120], axes=[2, 3])
    yield _case("Trilu", _SQUARE)
    yield _case("EyeLike", _SQUARE)
    yield _case("OneHot", _indices(1000, 1000), np.int64(1000), _floats(0, 1))
    yield _case("ReverseSequence", _ROWS, _indices(256, 4), batch_axis=0, time_axis=1)
    yield _case("NonZero", _TRUTHS)
    yield _case("Compress", _SQUARE, Input((1000,), "bool"), axis=0)
    yield _case("Unique", _indices(1000, 100000), results=4)


def _sequences() -> Iterator[Case]:
    for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        weights = (
            _weight(2, gates * 256, 256),
            _weight(2, gates * 256, 256),
            _weight(2, gates * 512),
        )
        for batch in (1, 16):
            yield _case(
                f"{op}, batch {batch}",
                _reals(100, batch, 256),
                *weights,
                hidden_size=256,
                direction="bidirectional",
            )
    heads = _reals(1, 12, 512, 64)
    yield _case("Attention", heads, heads, heads)
    yield _case("Attention, causal", heads, heads, heads, is_causal=1)
    yield _case("Attention, of one query", _reals(1, 12, 1, 64), heads, heads)
    yield _case("RotaryEmbedding", heads, _weight(512, 32), _weight(512, 32), _indices(512, 1, 512))
    yield _case("Einsum", heads, heads, equation="bhid,bhjd->bhij")
    yield from (
        _case(f"STFT, {n}", _reals(1, 80000, 1), np.int64(160), _weight(n)) for n in (400, 512)
    )
    yield _case("DFT", _reals(256, 1024, 2))
    yield _case("Det", _reals(1000, 4, 4))
    yield _case("SoftmaxCrossEntropyLoss", _SQUARE, _indices(1000, 1000))
    yield from (_case(op, _ROWS) for op in ("RandomNormalLike", "RandomUniformLike"))


def all_cases() -> list[Case]:
    return [*_elementwise(), *_reducing(), *_images(), *_moving(), *_sequences()]
