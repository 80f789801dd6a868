"""Prints the table in docs/accuracy.md: each algorithm's error in float32, against float64."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

import faltung

# The algorithm, its accuracy, the two operands' shapes, and the other arguments.
CASES = [
    ("direct-channels", "strict", (1, 64, 56, 56), (64, 64, 3, 3), {}),
    ("direct-channels", "strict", (1, 512, 22, 27), (64, 512, 7, 7), {}),
    ("direct-pixels", "strict", (1, 1, 300, 300), (1, 1, 63, 63), {}),
    ("direct-groups", "strict", (1, 96, 56, 56), (96, 1, 7, 7), {"groups": 96}),
    ("shift-add", "strict", (1, 256, 64, 64), (3, 256, 9, 9), {}),
    ("winograd", "standard", (1, 64, 56, 56), (64, 64, 3, 3), {}),
    ("winograd", "standard", (1, 256, 100, 100), (256, 256, 3, 3), {}),
    ("winograd", "standard", (1, 512, 22, 27), (64, 512, 7, 7), {}),
    ("winograd", "standard", (2, 3, 224, 224), (64, 3, 7, 7), {"stride": 2}),
    ("winograd", "standard", (1, 128, 8192), (128, 128, 11), {}),
    ("winograd", "standard", (1, 32, 32, 32, 32), (32, 32, 3, 3, 3), {}),
    ("winograd", "fast", (1, 32, 32, 32, 32), (32, 32, 3, 3, 3), {}),
    ("fft", "standard", (1, 1, 300, 300), (1, 1, 63, 63), {}),
    ("fft", "standard", (1, 1, 100_000), (1, 1, 4096), {}),
    ("gemm", "strict", (1024, 8192), (8192, 1024), {}),
    ("gemm-paired", "standard", (1024, 8192), (8192, 1024), {}),
    ("split-k", "strict", (32, 1_000_000), (1_000_000, 32), {}),
    ("strassen", "fast", (4096, 8192), (8192, 4096), {}),
]

# Of conv_grad_weight. The second shape is that of grad_output.
GRADIENTS = [
    ("direct-channels", "strict", (64, 3, 224, 224), (64, 16, 222, 222), (16, 3, 3, 3)),
    ("direct-pixels", "strict", (64, 1, 100_000), (64, 8, 99_996), (8, 1, 5)),
    ("winograd", "standard", (16, 64, 56, 56), (16, 64, 54, 54), (64, 64, 3, 3)),
    ("winograd", "standard", (1, 64, 680, 840), (1, 64, 678, 838), (64, 64, 3, 3)),
]


def errors(
    function: Callable[..., Any], x: Any, other: Any, algorithm: str, accuracy: str
) -> Iterator[str]:
    for mean in (0, 100):
        with faltung.options(accuracy="strict"):
            exact = function(np.float64(x + mean), np.float64(other))
        with faltung.options(algorithm=algorithm, accuracy=accuracy):
            found = function(x + mean, other)
        yield f"{np.linalg.norm(found - exact) / np.linalg.norm(exact):.1e}"


def weight_gradient(x: Any, grad_output: Any, shape: tuple[int, ...]) -> Any:
    return faltung.conv_grad_weight(grad_output, x, shape)


def print_row(name: str, accuracy: str, shapes: Iterable[Any], figures: Iterable[str]) -> None:
    sizes = ("x".join(map(str, shape)) for shape in shapes)
    print("|", " | ".join([name, accuracy, *sizes, *figures]), "|")


def main() -> None:
    generator = np.random.default_rng(0)
    print("| Algorithm | Accuracy | Input | Weight | Mean 0 | Mean 100 |")
    print("|---|---|---|---|---|---|")
    for algorithm, accuracy, *shapes, keywords in CASES:
        x, w = (generator.standard_normal(shape, np.float32) for shape in shapes)
        function = faltung.matmul if x.ndim == 2 else getattr(faltung, f"conv{x.ndim - 2}d")
        figures = errors(partial(function, **keywords), x, w, algorithm, accuracy)
        print_row(f"`{algorithm}`", accuracy, shapes, figures)
    for algorithm, accuracy, *shapes, weight in GRADIENTS:
        x, dy = (generator.standard_normal(shape, np.float32) for shape in shapes)
        figures = errors(partial(weight_gradient, shape=weight), x, dy, algorithm, accuracy)
        print_row(f"`{algorithm}`, weight gradient", accuracy, (shapes[0], weight), figures)


if __name__ == "__main__":
    main()
