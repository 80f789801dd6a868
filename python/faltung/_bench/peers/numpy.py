"""Runs NumPy's matrix product, which is that of its BLAS."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import threadpoolctl

from faltung._bench.implementation import Implementation, Unsupported, Variants
from faltung._bench.problem import Array, Convolution, Product

VERSION = np.__version__


def variants(problem: Convolution | Product, threads: int) -> Variants:
    return {"": partial(_matmul, problem, threads)} if isinstance(problem, Product) else {}


def describe_blas() -> str | None:
    """Names NumPy's BLAS and its kernel.

    OPENBLAS_CORETYPE, or an unknown CPU, can select a slow kernel.
    """
    found = [one for one in threadpoolctl.threadpool_info() if one["user_api"] == "blas"]
    if not found:
        return None
    # SciPy's wheel brings a BLAS of its own, beside the one in numpy.libs or numpy/.dylibs.
    library = max(found, key=lambda one: "numpy" in "".join(Path(one["filepath"]).parts[-3:]))
    kernel = f", {library['architecture']} kernel" if "architecture" in library else ""
    return f"{library['internal_api']} {library['version']}{kernel}"


def _matmul(product: Product, threads: int) -> Implementation:
    if product.activation not in (None, "relu"):
        raise Unsupported(f"no {product.activation}")
    plain = product.bias is None and product.activation is None
    call = partial(np.matmul, product.a, product.b) if plain else partial(_with_steps, product)
    blas = threadpoolctl.ThreadpoolController()
    return Implementation(call, scope=partial(blas.limit, limits=threads, user_api="blas"))


def _with_steps(product: Product) -> Array:
    out: Array = product.a @ product.b
    if product.bias is not None:
        out += product.bias
    return np.maximum(out, 0, out=out) if product.activation else out
