"""The benchmark's rows, and the words that pick among them."""

from __future__ import annotations

import csv
import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources

from faltung._bench.lines import Line, is_line, rejoined, without_log
from faltung._bench.problem import parse

BACKWARD = "backward"
CHECKS = "checks"
PLANNER = "planner"
CUSTOM = "custom"  # Rows that were given as lines belong to this suite.
_ON_REQUEST = "giant"  # This suite takes minutes, so it runs only if it is named.
# The suite `backward` has the gradients of these suites' rows.
_DIFFERENTIATED = ("dense", "transform", "grouped")
_GRADIENTS = {"input": ("input",), "weight": ("weight",), BACKWARD: ("input", "weight")}

NETWORKS = (
    "fcn32s",
    "resnet18",
    "resnet50",
    "unet",
    "mobilenet_v2",
    "efficientnet_b0",
    "convnext_tiny",
    "signal",
    "signal-column",
)

# These are one model of each other family of torchvision's convolutional networks.
TORCHVISION = (
    "alexnet",
    "densenet121",
    "efficientnet_v2_s",
    "googlenet",
    "inception_v3",
    "mnasnet1_0",
    "mobilenet_v3_large",
    "regnet_x_800mf",
    "regnet_y_800mf",
    "resnext50_32x4d",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "vgg16",
    "wide_resnet50_2",
    "deeplabv3_mobilenet_v3_large",
    "deeplabv3_resnet50",
    "fcn_resnet50",
    "lraspp_mobilenet_v3_large",
)
_NETWORKS_BY_WORD: dict[str, tuple[str, ...]] = {
    "networks": NETWORKS,
    "torchvision": TORCHVISION,
} | {name: (name,) for name in (*NETWORKS, *TORCHVISION)}

# These are pretrained models as people ship them, which the benchmark downloads.
MODELS = (
    "piper",
    "kokoro",
    "whisper-tiny",
    "wav2vec2-base",
    "vit-base",
    "minilm",
    "detr",
    "silero-vad",
)

# Each of these races its float twin too.
QUANTIZED = ("resnet18:int8", "resnet50:int8", "mobilenet_v2:int8", "minilm:int8")
_MODELS_BY_WORD: dict[str, tuple[str, ...]] = {"models": MODELS, "quantized": QUANTIZED} | {
    name: (name,) for name in (*MODELS, *QUANTIZED)
}

# This suite has one node of each kind, and `operators:Gather` a few of them.
OPERATORS = "operators"
# These two take the start of their cases' names likewise, as in `filters:gaussian`.
STREAMS = "streams"
FILTERS = "filters"

# Each is a training step under `torch.compile`, against eager PyTorch's and Inductor's.
COMPILED_STEPS = tuple(
    f"{network}:compiled"
    for network in ("signal", "signal-column", "mobilenet_v2", "resnet18", "resnet50", "unet")
)
# The others are an accelerated model's training step or eager inference, against stock PyTorch's.
TRAINING = (
    *COMPILED_STEPS,
    "resnet18:step",
    "mobilenet_v2:step",
    "signal:step",
    "signal-column:step",
    "resnet18:eager",
    "fcn32s:eager",
)
_TRAINING_BY_WORD: dict[str, tuple[str, ...]] = {"training": TRAINING} | {
    name: (name,) for name in TRAINING
}


@dataclass(frozen=True)
class Row:
    suite: str
    name: str
    line: str
    gradient: str | None = None  # It is "input" or "weight" if the row is a gradient.

    @property
    def is_product(self) -> bool:
        return Line.of(self.line).kind == "matmul"

    def with_values(self, **values: object) -> Row:
        """Returns the row with these words changed in its line, or added to it."""
        return replace(self, line=str(Line.of(self.line).with_values(**values)))


@dataclass(frozen=True)
class Selection:
    rows: list[Row]
    checks: bool
    planner: bool = False
    networks: tuple[str, ...] = ()
    training: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    # In each of these suites, the names of the cases start with one of the strings.
    operators: tuple[str, ...] = ()
    streams: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()


@cache
def all_rows() -> tuple[Row, ...]:
    convolutions = (_convolution(record) for record in _records("convolutions.csv"))
    products = (_product(record) for record in _records("matmuls.csv"))
    return (*convolutions, *products)


@cache
def backward_rows() -> tuple[Row, ...]:
    rows = [row for row in all_rows() if row.suite in _DIFFERENTIATED]
    return tuple(_gradient(row, which) for row in rows for which in _GRADIENTS[BACKWARD])


def named(name: str) -> Row:
    return next(row for row in all_rows() if row.name == name)


def select(words: Iterable[str]) -> Selection:
    """Returns what the words name or, without words, every quick suite.

    Each word is a suite, a row or a problem line.
    """
    words = rejoined(list(words))
    if not words:
        return Selection([row for row in all_rows() if row.suite != _ON_REQUEST], checks=True)
    rows: list[Row] = []
    prefixes: dict[str, list[str]] = {OPERATORS: [], STREAMS: [], FILTERS: []}
    lines = 0
    for word in dict.fromkeys(words):
        if is_line(word):
            if "int" in parse(word)["dtype"]:
                raise ValueError(
                    f"no peer is raced on a line of integers, as '{word}' is; "
                    "`faltung tune` times its algorithms, and the suite quantized races networks"
                )
            gradient = "weight" if parse(word)["op"] == "conv_grad_weight" else None
            lines += 1
            rows.append(Row(CUSTOM, f"line-{lines}", without_log(word), gradient))
        elif (suite := word.partition(":")[0]) in prefixes:
            prefixes[suite].append(word.partition(":")[2])
        elif word not in (
            CHECKS,
            PLANNER,
            *_NETWORKS_BY_WORD,
            *_TRAINING_BY_WORD,
            *_MODELS_BY_WORD,
        ):
            rows += matching(word)
    networks, training, models = (
        tuple(dict.fromkeys(name for word in words for name in by_word.get(word, ())))
        for by_word in (_NETWORKS_BY_WORD, _TRAINING_BY_WORD, _MODELS_BY_WORD)
    )
    rows = list(dict.fromkeys(rows))
    cases = {suite: tuple(starts) for suite, starts in prefixes.items()}
    return Selection(rows, CHECKS in words, PLANNER in words, networks, training, models, **cases)


def as_raced(row: Row) -> list[str]:
    """Returns the lines of the calls that Faltung makes in a row's race."""
    if row.is_product:
        return [row.line]
    last = "channels-last"
    if row.gradient:
        return [row.line, row.with_values(input=last, weight=last, output=last).line]
    layer = row.with_values(weights="prepared")
    return [row.line, layer.line, layer.with_values(input=last, output=last).line]


def matching(word: str) -> list[Row]:
    """Returns the rows of a suite or a row's name.

    With `:input`, `:weight` or `:backward` after the name, it returns their gradients.
    """
    known = all_rows() + backward_rows()
    if rows := [row for row in known if word in (row.suite, row.name)]:
        return rows
    forward, _, suffix = word.partition(":")
    if suffix in _GRADIENTS:
        if forward == BACKWARD:
            return [row for row in backward_rows() if row.gradient in _GRADIENTS[suffix]]
        return [_gradient(row, which) for row in matching(forward) for which in _GRADIENTS[suffix]]
    suites = [
        *dict.fromkeys(row.suite for row in known),
        CHECKS,
        PLANNER,
        "networks",
        "torchvision",
        "training",
        "models",
        "quantized",
        OPERATORS,
        STREAMS,
        FILTERS,
    ]
    close = difflib.get_close_matches(word, [*suites, *(row.name for row in known), *TRAINING], n=1)
    hint = f"did you mean '{close[0]}'?" if close else f"the suites are {', '.join(suites)}"
    raise ValueError(f"'{word}' is no suite, row or problem line; {hint} (--list shows all)")


def _records(file: str) -> Iterator[dict[str, str]]:
    text = (resources.files("faltung._bench") / "data" / file).read_text()
    return csv.DictReader(text.splitlines())


def _row(record: dict[str, str], kind: str, values: dict[str, str]) -> Row:
    return Row(record["suite"], record["name"], str(Line(kind, (record["dtype"],), values)))


def _convolution(record: dict[str, str]) -> Row:
    values = {"batch": record["batch"], "in": record["in_channels"], "out": record["out_channels"]}
    values |= {key: record[key] for key in ("size", "kernel")}
    defaults = {"stride": "1", "padding": "0", "dilation": "1", "groups": "1"}
    values |= {key: record[key] for key in defaults if record[key] != defaults[key]}
    kind = "conv_transpose" if record["transposed"] == "1" else "conv"
    return _row(record, kind, values | {"bias": "vector"})


def _product(record: dict[str, str]) -> Row:
    values = {"batch": record["batch"]} if record["batch"] != "1" else {}
    values |= {key: record[key] for key in "mkn"}
    values |= {key: "transposed" for key in "ab" if record[f"{key}_transposed"] == "1"}
    return _row(record, "matmul", values)


def _gradient(row: Row, which: str) -> Row:
    conv = Line.of(row.line)
    if conv.kind != "conv":
        raise ValueError(
            f"'{row.name}' is a {conv.kind} row; only conv rows have gradients to race"
        )
    conv = replace(conv, values={key: value for key, value in conv.values.items() if key != "bias"})
    line = replace(conv, kind="conv_grad_weight") if which == "weight" else _input_gradient_of(conv)
    suite = BACKWARD if row.suite in _DIFFERENTIATED else CUSTOM
    return Row(suite, f"{row.name}:{which}", str(line), which)


def _input_gradient_of(conv: Line) -> Line:
    """Returns the line that leads from a convolution's output back to the shape of its input."""
    fields = parse(str(conv))
    before, weight, after = (fields["operands"][name][0] for name in ("input", "weight", "out"))
    axes = (before[2:], weight[2:], fields["stride"], fields["padding"], fields["dilation"])
    unreached = [
        (size + sum(padding) - dilation * (kernel - 1) - 1) % stride
        for size, kernel, stride, padding, dilation in zip(*axes, strict=True)
    ]
    values = {"in": after[1], "out": before[1], "size": after[2:]}
    if any(unreached):
        values["output_padding"] = unreached
    return replace(conv, kind="conv_transpose").with_values(**values)
