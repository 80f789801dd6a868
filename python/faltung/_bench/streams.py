"""Measures streams: against ONNX Runtime with hand-made state, one whole call, and real time."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from functools import partial

import numpy as np

import faltung
from faltung._bench import checked_race, dilated_stack, timing
from faltung._bench.implementation import Implementation, Variants
from faltung._bench.metrics import Metric
from faltung._bench.problem import Array
from faltung._bench.results import FALTUNG, Measurement
from faltung._bench.workloads import STREAMS

_PEER = "onnxruntime"
_WHOLE = f"{FALTUNG} on the whole signal"

_CHANNELS = (16, 32, 64)
_CHUNKS = (32, 160, 480)
# Every chunk divides this length, and the check sees each history fill and turn over.
_RACED_SAMPLES = 4800
_WHOLE_SAMPLES, _WHOLE_CHUNK = 48_000, 160

_RATE = 48_000
_REVERB_TAPS, _REVERB_CHUNK = 3 * _RATE, 64
_REVERB_SAMPLES = 4 * _REVERB_TAPS
_WAKING_CHUNKS = 100

Stream = Callable[[Array], Array]


def _noise(channels: int, samples: int) -> Array:
    return np.random.default_rng(1).standard_normal((1, channels, samples), np.float32)


def _cut(signal: Array, chunk: int) -> list[Array]:
    return [part.copy() for part in np.split(signal, signal.shape[-1] // chunk, axis=-1)]


def _chunk_by_chunk(start: Callable[[], Stream], chunks: list[Array]) -> Implementation:
    """One call passes all chunks. The first call starts from silence, and later ones carry on."""
    stream = start()
    return Implementation(lambda: list(map(stream, chunks)), partial(np.concatenate, axis=-1))


def _against_hand_made_state(
    name: str, channels: int, chunk: int, peers: list[str], rounds: int
) -> list[Measurement]:
    layers, signal = dilated_stack.draw(channels), _noise(channels, _RACED_SAMPLES)
    model, chunks = faltung.load(dilated_stack.whole_model(layers)), _cut(signal, chunk)
    variants: Variants = {FALTUNG: partial(_chunk_by_chunk, model.stream, chunks)}
    if _PEER in peers:
        from faltung._bench.peers import onnxruntime

        for form in dilated_stack.FORMS:
            with_state = dilated_stack.model_with_state(layers, chunk, form)
            for way, driver in onnxruntime.STREAMS.items():
                start = partial(driver, with_state, faltung.get_num_threads())
                variants[f"{_PEER} {form}, {way}"] = partial(_chunk_by_chunk, start, chunks)
    expected = dilated_stack.by_definition(layers, signal)
    outcome = checked_race.run(variants, expected, "float32", rounds)
    return checked_race.measurements(
        name, outcome, Metric.STREAM_LEAD, lambda s: f"{s / len(chunks) * 1e6:.1f} µs a chunk"
    )


def _against_one_call(name: str, channels: int, rounds: int) -> list[Measurement]:
    layers, signal = dilated_stack.draw(channels), _noise(channels, _WHOLE_SAMPLES)
    model = faltung.load(dilated_stack.whole_model(layers))
    variants: Variants = {
        FALTUNG: partial(_chunk_by_chunk, model.stream, _cut(signal, _WHOLE_CHUNK)),
        _WHOLE: partial(Implementation, partial(model, signal)),
    }
    expected = dilated_stack.by_definition(layers, signal)
    outcome = checked_race.run(variants, expected, "float32", rounds)
    if fault := outcome.own_fault:
        return [Measurement(name, fault, {Metric.STREAM_RELATIVE_SPEED: None}, wrong=True)]
    streamed, whole = (outcome.seconds[way] / _WHOLE_SAMPLES for way in (FALTUNG, _WHOLE))
    measured = (
        f"{streamed * 1e9:.0f} ns a sample in chunks of {_WHOLE_CHUNK}, "
        f"{whole / streamed:.2f}x the speed of one call"
    )
    return [Measurement(name, measured, {Metric.STREAM_RELATIVE_SPEED: whole / streamed})]


def _seconds_of_each(stream: faltung.Stream, chunks: list[Array]) -> Array:
    timing.wait_until_idle()
    gc.disable()
    try:
        for chunk in chunks[:_WAKING_CHUNKS]:  # The wait has let the core's caches go cold.
            stream(chunk)
        stream.reset()
        clock = [time.perf_counter()]
        for chunk in chunks:
            stream(chunk)
            clock.append(time.perf_counter())
    finally:
        gc.enable()
    return np.diff(clock)


def _reverb(rounds: int) -> list[Measurement]:
    decay = np.logspace(0, -3, _REVERB_TAPS, dtype=np.float32)  # It falls by 60 dB.
    response = np.random.default_rng(0).standard_normal(_REVERB_TAPS, np.float32) * decay
    signal, size = _noise(1, _REVERB_SAMPLES), _REVERB_SAMPLES + _REVERB_TAPS
    spectra = [np.fft.rfft(operand.astype(np.float64), size) for operand in (signal, response)]
    expected = np.fft.irfft(spectra[0] * spectra[1], size)[..., :_REVERB_SAMPLES]
    chunks, passes = _cut(signal, _REVERB_CHUNK), []
    with faltung.options(threads=1):
        stream = faltung.Conv(response[None, None, ::-1], padding=[(_REVERB_TAPS - 1, 0)]).stream()
        result = np.concatenate(list(map(stream, chunks)), axis=-1)
        if fault := checked_race.fault_of(FALTUNG, result, expected, "float32"):
            return [Measurement("reverb", fault, {Metric.REAL_TIME_SPEED: None}, wrong=True)]
        for _ in range(rounds):
            passes.append(_seconds_of_each(stream, chunks))
    speed = _REVERB_SAMPLES / _RATE / min(float(seconds.sum()) for seconds in passes)
    # The algorithm's own peaks fall on the same chunks in every pass, and interruptions do not.
    least = np.min(passes, axis=0)
    median, slowest = float(np.median(least)), float(least.max())
    return [
        Measurement("reverb", f"{speed:.0f}x real time", {Metric.REAL_TIME_SPEED: speed}),
        Measurement(
            "reverb, slowest chunk",
            f"{slowest * 1e6:.1f} µs, {slowest / median:.2f}x the median; "
            f"{np.max(passes) * 1e6:.0f} µs with interruptions",
            {Metric.SLOWEST_CHUNK_RELATIVE_TIME: slowest / median},
        ),
    ]


def steps(prefixes: tuple[str, ...], peers: list[str], rounds: int) -> list[checked_race.Step]:
    cases: dict[str, Callable[[], list[Measurement]]] = {}
    for channels in _CHANNELS:
        for chunk in _CHUNKS:
            name = f"stack-{channels}-chunk-{chunk}"
            cases[name] = partial(_against_hand_made_state, name, channels, chunk, peers, rounds)
    race_count = len(cases)
    for channels in _CHANNELS:
        name = f"whole-{channels}"
        cases[name] = partial(_against_one_call, name, channels, rounds)
    cases["reverb"] = partial(_reverb, rounds)
    return checked_race.suite(STREAMS, cases, prefixes, Metric.STREAM_LEAD, race_count)
