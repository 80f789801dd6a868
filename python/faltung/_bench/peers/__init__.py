"""Drives the other libraries, one to a module, each in the way that makes it fastest.

A module has `VERSION` and `variants(problem, threads)`. Importing it imports its library.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from faltung._bench.implementation import Variants
from faltung._bench.problem import Convolution, Product

CONVOLUTION_PEERS = ("pytorch", "onednn", "onnxruntime", "openvino", "ncnn", "scipy")
GRADIENT_PEERS = ("pytorch",)
PRODUCT_PEERS = ("numpy", "pytorch")
# Each of these peers has a module with `filters(case, operands)` and the context `threads(count)`.
FILTER_PEERS = {"scipy": "scipy_filters", "opencv": "opencv"}
NAMES = tuple(dict.fromkeys([*CONVOLUTION_PEERS, *PRODUCT_PEERS, *FILTER_PEERS]))


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    variants: Callable[[Convolution | Product, int], Variants]


def load(names: Iterable[str]) -> tuple[list[Peer], dict[str, str]]:
    """Returns the peers that can be imported, and the reason for each that cannot."""
    peers, missing = [], {}
    for name in names:
        try:
            module = importlib.import_module(f"{__name__}.{name}")
            peers.append(Peer(name, module.VERSION, module.variants))
        except (ImportError, OSError) as error:
            missing[name] = str(error)
    return peers, missing
