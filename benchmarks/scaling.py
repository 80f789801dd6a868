"""Checks that ten times the batch, the image or the nodes takes about ten times the time.

    python benchmarks/scaling.py

Both sizes of a call are beyond the caches. The status is 1 if a ratio is above 20, which no
difference between caches explains; a quadratic pass would give 100.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import faltung

MAX_RATIO = 20
NODES = 3000

Row = tuple[str, float, float]


def seconds(function: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def ones(*shape: int) -> np.ndarray:
    return np.ones(shape, np.float32)


def layers(batch: int, rows: int) -> Iterator[tuple[str, Callable[[], object]]]:
    x = ones(batch, 32, rows, 256)
    dense, thin, wide = ones(32, 32, 3, 3), ones(32, 1, 3, 3), ones(32, 1, 15, 15)
    out = np.empty_like(x)
    yield "3x3", partial(faltung.conv2d, x, dense, padding=1, out=out)
    yield "1x1", partial(faltung.conv2d, x, ones(32, 32, 1, 1), out=out)
    yield "depthwise", partial(faltung.conv2d, x, thin, padding=1, groups=32, out=out)
    yield "15x15", partial(faltung.conv2d, x, wide, padding=7, groups=32, out=out)
    yield "transposed", partial(faltung.conv_transpose2d, x, ones(32, 8, 4, 4), stride=2, padding=1)
    yield "weight gradient", partial(faltung.conv_grad_weight, x, x, dense.shape, padding=1)
    yield "product", partial(faltung.matmul, x, ones(256, 256), out=out)
    graph = faltung.Graph()
    block(graph, graph.input("x"), 32, 4)
    yield "network", partial(graph.compile(), x)


def time_layers() -> Iterator[Row]:
    def measure(batch: int, rows: int) -> dict[str, float]:
        return {name: seconds(call) for name, call in layers(batch, rows)}

    small = measure(4, 256)
    for what, large in (("batch", measure(40, 256)), ("image", measure(4, 2560))):
        for name, base in small.items():
            yield f"{what}: {name}", base, large[name]


def block(graph: faltung.Graph, x: faltung.Value, channels: int, nodes: int) -> None:
    weight = graph.constant(np.zeros((channels, channels, 3, 3), np.float32))
    for _ in range(nodes // 4):
        x = graph.add("Relu", graph.add("Add", graph.add("Conv", x, weight, pads=[1] * 4), x))
        x = graph.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    graph.output("y", x)


def deep(graph: faltung.Graph, x: faltung.Value, nodes: int) -> None:
    block(graph, x, 2, nodes)


def wide(graph: faltung.Graph, x: faltung.Value, nodes: int) -> None:
    """Tensors of many sizes, which are all alive at once."""
    live = [graph.add("Tile", x, [1 + node % 7, 1, 1, 1]) for node in range(nodes // 2)]
    graph.output("y", graph.add("Sum", *(graph.add("ReduceSum", one) for one in reversed(live))))


def nested(graph: faltung.Graph, x: faltung.Value, nodes: int) -> None:
    whole = x
    for _ in range(nodes):
        whole = graph.add("Concat", whole, x, axis=0)
    graph.output("y", whole)


def heads(graph: faltung.Graph, x: faltung.Value, nodes: int) -> None:
    for head in range(nodes // 2):
        graph.output(f"y{head}", graph.add("Linear", graph.add("Reshape", x, [1, 32]), ones(3, 32)))


def stages(build: Callable[[faltung.Graph, faltung.Value, int], None], nodes: int) -> list[float]:
    """The seconds to build, to compile, to plan for a shape, and to run."""
    x = ones(1, 2, 4, 4)
    marks = [time.process_time()]
    graph = faltung.Graph()
    build(graph, graph.input("x", x.shape), nodes)
    marks.append(time.process_time())
    model = graph.compile()
    for _ in range(2):
        marks.append(time.process_time())
        model(x)
    marks.append(time.process_time())
    return list(np.diff(marks))


def time_graphs() -> Iterator[Row]:
    for build in (deep, wide, nested, heads):
        small, large = (
            np.min([stages(build, nodes) for _ in range(3)], axis=0)
            for nodes in (NODES, 10 * NODES)
        )
        for at, stage in enumerate(("build", "compile", "first call", "call")):
            yield f"nodes: {build.__name__}, {stage}", small[at], large[at]


def main() -> int:
    faltung.configure(threads=1)
    print(f"{'Ten times the':32}{'ms':>10}{'then ms':>10}{'ratio':>8}")
    worst = 0.0
    for rows in (time_layers(), time_graphs()):
        for name, small, large in rows:
            print(
                f"{name:32}{small * 1e3:10.2f}{large * 1e3:10.2f}{large / small:8.1f}", flush=True
            )
            worst = max(worst, large / small)
    return int(worst > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
