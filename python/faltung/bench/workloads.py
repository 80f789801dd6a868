"""The benchmark's rows, and the words that pick among them."""

from __future__ import annotations

import csv
import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources

from faltung.bench.problem import parse

CHECKS = "checks"
PLANNER = "planner"
CUSTOM = "custom"  # The suite of rows that were given as lines.
_KINDS = ("conv", "conv_transpose", "matmul")
_LOGGED = "faltung:"
_ON_REQUEST = "giant"  # It takes minutes.

# Each network's target, over the fastest peer.
NETWORKS = {
    "fcn32s": 2.6,
    "resnet18": 1.6,
    "resnet50": 1.3,
    "unet": 2.0,
    "mobilenet_v2": 1.2,
    "efficientnet_b0": 1.2,
    "convnext_tiny": 1.2,
    "signal": 3.0,
    "signal-column": 3.0,
}

# One of each other family of torchvision's convolutional classifiers and segmenters.
ZOO = (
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
_NETWORKS_BY_WORD = {"networks": (*NETWORKS,), "torchvision": ZOO} | {
    name: (name,) for name in (*NETWORKS, *ZOO)
}


@dataclass(frozen=True)
class Row:
    suite: str
    name: str
    line: str


@dataclass(frozen=True)
class Selection:
    rows: list[Row]
    checks: bool
    planner: bool = False
    networks: tuple[str, ...] = ()


@cache
def all_rows() -> tuple[Row, ...]:
    convolutions = (_convolution(record) for record in _records("convolutions.csv"))
    products = (_product(record) for record in _records("matmuls.csv"))
    return (*convolutions, *products)


def named(name: str) -> Row:
    return next(row for row in all_rows() if row.name == name)


def select(words: Iterable[str]) -> Selection:
    """Each word is a suite, a row or a problem line. None at all means every quick suite."""
    words = rejoined(list(words))
    if not words:
        return Selection([row for row in all_rows() if row.suite != _ON_REQUEST], checks=True)
    rows: list[Row] = []
    lines = 0
    for word in dict.fromkeys(words):
        if is_line(word):
            parse(word)
            lines += 1
            rows.append(Row(CUSTOM, f"line-{lines}", without_log(word)))
        elif word not in (CHECKS, PLANNER, *_NETWORKS_BY_WORD):
            rows += matching(word)
    networks = dict.fromkeys(name for word in words for name in _NETWORKS_BY_WORD.get(word, ()))
    return Selection(list(dict.fromkeys(rows)), CHECKS in words, PLANNER in words, (*networks,))


def is_line(word: str) -> bool:
    return "=" in word or " " in word


def is_whole_line(text: str) -> bool:
    return text.startswith(tuple(f"{kind} " for kind in _KINDS)) and "=" in text


def without_log(line: str) -> str:
    """The problem in a line of FALTUNG_VERBOSE's log, or in what follows a launcher's own words."""
    return line.rpartition(f"{_LOGGED} ")[2].partition("|")[0].strip()


def rejoined(words: list[str]) -> list[str]:
    """A line that was typed without quotes, as one word."""
    return [" ".join(words)] if len(words) > 1 and words[0] in (*_KINDS, _LOGGED) else words


def as_raced(row: Row) -> list[str]:
    """The lines of the calls that Faltung makes in a row's race."""
    layer = f"{row.line} weights=prepared"
    if row.line.startswith("matmul"):
        return [row.line]
    return [row.line, layer, f"{layer} input=channels-last output=channels-last"]


def matching(word: str) -> list[Row]:
    if rows := [row for row in all_rows() if word in (row.suite, row.name)]:
        return rows
    suites = [
        *dict.fromkeys(row.suite for row in all_rows()),
        CHECKS,
        PLANNER,
        "networks",
        "torchvision",
    ]
    close = difflib.get_close_matches(word, [*suites, *(row.name for row in all_rows())], n=1)
    hint = f"did you mean '{close[0]}'?" if close else f"the suites are {', '.join(suites)}"
    raise ValueError(f"'{word}' is no suite, row or problem line; {hint} (--list shows all)")


def _records(file: str) -> Iterator[dict[str, str]]:
    text = (resources.files("faltung.bench") / "data" / file).read_text()
    return csv.DictReader(text.splitlines())


def _row(record: dict[str, str], words: list[str]) -> Row:
    return Row(record["suite"], record["name"], " ".join(words))


def _convolution(record: dict[str, str]) -> Row:
    words = ["conv_transpose" if record["transposed"] == "1" else "conv", record["dtype"]]
    words += [f"batch={record['batch']}", f"in={record['in_channels']}"]
    words += [
        f"out={record['out_channels']}",
        f"size={record['size']}",
        f"kernel={record['kernel']}",
    ]
    defaults = {"stride": "1", "padding": "0", "dilation": "1", "groups": "1"}
    words += [f"{key}={record[key]}" for key in defaults if record[key] != defaults[key]]
    return _row(record, [*words, "bias=vector"])


def _product(record: dict[str, str]) -> Row:
    words = ["matmul", record["dtype"]]
    words += [f"batch={record['batch']}"] if record["batch"] != "1" else []
    words += [f"{key}={record[key]}" for key in "mkn"]
    words += [f"{key}=transposed" for key in "ab" if record[f"{key}_transposed"] == "1"]
    return _row(record, words)
