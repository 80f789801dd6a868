"""What the tests of streams share."""

import copy
import pickle

import numpy as np

import faltung


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def cuts_of(length, rng, largest):
    """Ranges that cover the length. Many are empty, or have one element."""
    start = 0
    while start < length:
        size = int(rng.choice([0, 1, 1, 2, 3, rng.integers(largest + 1), largest]))
        yield start, min(start + size, length)
        start += size


def streamed(stream, x, *others, axis=-1, largest=20, seed=0, moves=False):
    """The results of all chunks and of the end. If it `moves`, copies and pickles take over."""
    rng, parts = np.random.default_rng(seed), []
    for start, end in cuts_of(x.shape[axis], rng, largest):
        parts.append(as_tuple(stream(np.take(x, range(start, end), axis), *others)))
        if moves and rng.random() < 0.1:
            stream = copy.copy(stream) if rng.random() < 0.5 else pickle.loads(pickle.dumps(stream))
    return [*parts, as_tuple(stream.flush())]


def joined(parts, like):
    """Joins one output's parts along the only axis on which they can make up its shape."""
    axes = [a for a in range(like.ndim) if any(p.shape[a] != like.shape[a] for p in parts)]
    assert len(axes) == 1, ([part.shape for part in parts], like.shape)
    return np.concatenate(parts, axes[0])


def assert_streams(model, x, *others, axis=-1, **how):
    whole = as_tuple(model(x, *others))
    parts = streamed(model.stream(axis), x, *others, axis=axis, **how)
    for own, expected in zip(zip(*parts, strict=True), whole, strict=True):
        found = joined(own, expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(found, expected)
        else:
            share = {2: 2e-3, 4: 2e-5, 8: 1e-12}[expected.itemsize]
            finite = np.abs(expected[np.isfinite(expected)])
            np.testing.assert_allclose(found, expected, 0, share * finite.max(initial=0))


def model_of(build, shape=(None, 4, None), dtype="float32"):
    """`build(graph, x)` returns the output, or a tuple of them."""
    graph = faltung.Graph()
    for number, y in enumerate(as_tuple(build(graph, graph.input("x", shape, dtype)))):
        graph.output(f"y{number}", y)
    return graph.compile()
