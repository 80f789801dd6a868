"""Draws seeded random problems over all parameters, each with a strictly larger sibling."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from faltung._bench.lines import Line
from faltung._bench.problem import parse

_MIN_FLOPS, _MAX_FLOPS = 1e6, 1e10
# An operand has at most this many elements, since the peers need several times its memory.
_MAX_ELEMENTS = 2**25
_LONGEST = {1: 100_000, 2: 600, 3: 64}
_LARGEST_KERNEL = {1: 512, 2: 31, 3: 9}

Words = dict[str, Any]


@dataclass(frozen=True)
class RandomProblem:
    line: str
    larger: str


def draw(count: int, seed: int) -> Iterator[RandomProblem]:
    """Yields random problems whose work is log-uniform from 1 MFLOP to 10 GFLOP."""
    generator = random.Random(seed)
    for _ in range(count):
        wanted = _log_uniform(generator, _MIN_FLOPS, _MAX_FLOPS)
        kind = generator.choices(["conv", "conv_transpose", "matmul"], [65, 15, 20])[0]
        kind += generator.choices([" f32", " f64"], [85, 15])[0]
        words: Words = {}
        while not 0.8 < _flops(_line(kind, words)) / wanted < 1.25:
            product = kind.startswith("matmul")
            words = _product(generator) if product else _convolution(generator, "transpose" in kind)
        yield RandomProblem(_line(kind, words), _line(kind, _enlarged(words, generator)))


def _log_uniform(generator: random.Random, low: float, high: float) -> int:
    return round(math.exp(generator.uniform(math.log(low), math.log(high))))


def _product(generator: random.Random) -> Words:
    words: Words = {key: _log_uniform(generator, 1, 8192) for key in "mkn"}
    if generator.random() < 0.3:
        words["batch"] = _log_uniform(generator, 2, 1000)
    return words | {key: "transposed" for key in "ab" if generator.random() < 0.4}


def _convolution(generator: random.Random, transposed: bool) -> Words:
    rank = generator.choices([1, 2, 3], [25, 60, 15])[0]

    def per_axis(pick: Any) -> list[int]:
        return [pick()] * rank if generator.random() < 0.7 else [pick() for _ in range(rank)]

    def kernel_size() -> int:
        common = generator.choice([1, 1, 2, 3, 3, 3, 4, 5, 7])
        return (
            common
            if generator.random() < 0.8
            else _log_uniform(generator, 2, _LARGEST_KERNEL[rank])
        )

    groups = _log_uniform(generator, 2, 512) if generator.random() < 0.3 else 1
    ins, outs = (_log_uniform(generator, 1, 1024 / groups) for _ in range(2))
    if groups > 1 and generator.random() < 0.6:
        ins, outs = 1, generator.choice([1, 1, 1, 2])
    kernel = per_axis(kernel_size)
    dilation = per_axis(lambda: generator.choice([1] * 10 + [2, 3, 8]))
    half = [(taps - 1) * step // 2 for taps, step in zip(kernel, dilation, strict=True)]
    words: Words = {
        "batch": generator.choice([1, _log_uniform(generator, 1, 64)]),
        "in": groups * ins,
        "out": groups * outs,
        "size": per_axis(lambda: _log_uniform(generator, 3, _LONGEST[rank])),
        "kernel": kernel,
        "stride": per_axis(
            lambda: generator.choice([1] * (2 if transposed else 9) + [2, 2, 2, 3, 4])
        ),
        "padding": generator.choice([half, half, [0]]),
        "dilation": dilation,
        "groups": groups,
        "bias": "vector",
    }
    if not transposed and generator.random() < 0.1:
        words["padding_mode"] = generator.choice(["reflect", "replicate", "circular"])
    if generator.random() < 0.4:
        words["input"] = "channels-last"
    return words


def _enlarged(words: Words, generator: random.Random) -> Words:
    """Rounds one size up to a value that is likely to fill a micro-kernel's tiles."""
    key = generator.choice([key for key in ("m", "k", "n", "in", "out", "size") if key in words])
    if key == "size":
        return words | {key: [*words[key][:-1], (words[key][-1] // 16 + 1) * 16]}
    groups = words.get("groups", 1)
    return words | {key: groups * 2 ** (words[key] // groups).bit_length()}


def _line(kind: str, words: Words) -> str:
    usual = {"stride": {1}, "padding": {0}, "dilation": {1}}
    shown = {k: v for k, v in words.items() if k not in usual or set(v) != usual[k]}
    return str(Line.of(kind).with_values(**shown))


def _flops(line: str) -> float:
    """Returns a problem's operations, or 0 if it is not valid or is too large to hold."""
    try:
        fields = parse(line)
    except ValueError:
        return 0
    shapes = {name: shape for name, (shape, _) in fields["operands"].items()}
    if max(map(math.prod, shapes.values())) > _MAX_ELEMENTS:
        return 0
    if fields["op"] == "matmul":
        return float(2 * math.prod(shapes["out"]) * shapes["a"][-1])
    places = shapes["input" if fields["op"] == "conv_transpose" else "out"]
    return float(2 * math.prod(places) // places[1] * math.prod(shapes["weight"]))
