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
CUSTOM = "custom"  # The suite of rows that were given as lines.
_ON_REQUEST = "giant"  # It takes minutes.


@dataclass(frozen=True)
class Row:
    suite: str
    name: str
    line: str


@dataclass(frozen=True)
class Selection:
    rows: list[Row]
    checks: bool


@cache
def all_rows() -> tuple[Row, ...]:
    convolutions = (_convolution(record) for record in _records("convolutions.csv"))
    products = (_product(record) for record in _records("matmuls.csv"))
    return (*convolutions, *products)


def named(name: str) -> Row:
    return next(row for row in all_rows() if row.name == name)


def select(words: Iterable[str]) -> Selection:
    """Each word is a suite, a row or a problem line. None at all means every quick suite."""
    words = list(words)
    if not words:
        return Selection([row for row in all_rows() if row.suite != _ON_REQUEST], checks=True)
    rows: list[Row] = []
    lines = 0
    for word in dict.fromkeys(words):
        if "=" in word or " " in word:
            parse(word)
            lines += 1
            rows.append(Row(CUSTOM, f"line-{lines}", word))
        elif word != CHECKS:
            rows += _matching(word)
    return Selection(list(dict.fromkeys(rows)), checks=CHECKS in words)


def _matching(word: str) -> list[Row]:
    if rows := [row for row in all_rows() if word in (row.suite, row.name)]:
        return rows
    suites = [*dict.fromkeys(row.suite for row in all_rows()), CHECKS]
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
