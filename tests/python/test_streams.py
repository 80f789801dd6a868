"""What a stream promises besides its results, and the streams of layers."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import faltung
from streaming import assert_streams, model_of, streamed
from support import assert_close, noise, run_python


def echo():
    return faltung.Conv(noise(8, 4, 5), noise(8), padding=2, activation="relu")


def through(stream, x, **how):
    return np.concatenate([part for (part,) in streamed(stream, x, **how)], -1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"padding": "same", "dilation": 3, "activation": "silu"},
        {"padding": ((7, 2),), "stride": 3, "activation": "relu6"},
        {"padding": 3, "padding_mode": "reflect", "activation": faltung.LeakyRelu(0.2)},
        {"padding": 3, "padding_mode": "replicate", "pool": faltung.MaxPool(3, 2, 1, True)},
        {"transposed": True, "stride": 3, "padding": 1, "output_padding": 2, "activation": "tanh"},
    ],
    ids=str,
)
def test_a_layer_streams_with_or_without_a_batch(keywords, dtype):
    layer = faltung.Conv(noise(8, 8, 4, dtype=dtype) / 4, noise(8, dtype=dtype), **keywords)
    assert_streams(layer, noise(2, 8, 61, dtype=dtype), moves=True)
    assert_streams(layer, noise(8, 61, dtype=dtype))


@pytest.mark.parametrize("axis", [-1, -2, -3])
def test_a_layer_streams_along_any_spatial_axis(axis):
    layer = faltung.Conv(noise(6, 1, 3, 2, 3), 0.5, groups=3, padding=1, stride=(1, 2, 1))
    assert_streams(layer, noise(2, 3, 9, 10, 11), axis=axis, largest=4)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_layer_of_integers_streams_exactly(dtype):
    layer = faltung.Conv((noise(8, 4, 3) * 40).astype("i1"), np.arange(8, dtype="i4"), padding=1)
    assert_streams(layer, (noise(2, 4, 50) * 40).astype("i1").view(dtype))


@pytest.mark.parametrize(
    ("keywords", "delay"),
    [
        ({"padding": ((4, 0),)}, 0),
        ({"padding": 2}, 2),
        ({}, 4),
        ({"padding": ((8, 0),), "dilation": 2, "stride": 3}, 0),
        ({"padding": ((4, 0),), "padding_mode": "reflect"}, 4),
        ({"transposed": True, "stride": 2}, 0),
        ({"transposed": True, "stride": 2, "padding": 3}, 1),
    ],
    ids=str,
)
def test_no_output_comes_later_than_the_delay_says(keywords, delay):
    stream = faltung.Conv(noise(1, 1, 5), **keywords).stream()
    rate = keywords.get("stride", 1) ** (1 if "transposed" in keywords else -1)
    counts = np.cumsum([stream(noise(1, 1)).shape[-1] for _ in range(30)])
    lags = np.arange(1, 31) - counts / rate
    assert stream.delay == max(0, np.ceil(lags.max() - 1e-9))
    assert stream.delay in (delay, delay + (rate > 1))


def test_padding_that_is_cropped_again_adds_no_delay():
    def build(graph, x):
        return graph.add("Slice", graph.add("Conv", x, noise(4, 4, 7), pads=[6, 6]), [0], [-6], [2])

    stream = model_of(build).stream()
    assert (stream.delay, stream(noise(1, 4, 3)).shape, stream.flush().shape[-1]) == (
        0,
        (1, 4, 3),
        0,
    )


def test_flush_and_reset_start_anew_and_then_the_batch_may_change():
    layer, x = echo(), noise(2, 4, 40)
    stream = layer.stream()
    assert stream.flush().shape[-1] == 0
    first = through(stream, x)
    stream(x[:1])
    stream.reset()
    np.testing.assert_array_equal(through(stream, x), first)


def test_a_refused_chunk_loses_nothing():
    layer, x = echo(), noise(2, 4, 40)
    stream = layer.stream()
    head = stream(x[..., :9])
    with pytest.raises(ValueError, match=r"is float32 \(1, 4, 40\); until flush\(\) or reset"):
        stream(x[:1])
    with pytest.raises(TypeError, match="is float64; cast it to float32"):
        stream(x.astype("d"))
    with pytest.raises(TypeError, match="takes the inputs"):
        stream(x, x)
    assert_close(np.concatenate([head, stream(x[..., 9:]), stream.flush()], -1), layer(x))


def test_a_signal_cannot_end_where_the_model_would_fail_and_may_then_go_on():
    def build(graph, x):
        pooled = graph.add("MaxPool", x, kernel_shape=[4], strides=[4])
        return graph.add("Add", x, graph.add("Resize", pooled, None, [1.0, 1.0, 4.0]), name="skip")

    model, x = model_of(build), noise(1, 4, 12)
    stream = model.stream()
    head = stream(x[..., :10])
    with pytest.raises(ValueError, match="'skip' would get operands of the lengths 10 and 8"):
        stream.flush()
    assert_close(np.concatenate([head, stream(x[..., 10:]), stream.flush()], -1), model(x))


def test_a_call_that_fails_halfway_is_not_continued():
    stream = model_of(lambda g, x: g.add("Gather", noise(5, 3), x), (None,), "int64").stream()
    with pytest.raises(ValueError, match=r"Gather.*7"):
        stream([1, 7])
    with pytest.raises(ValueError, match="call reset"):
        stream([1])
    stream.reset()
    np.testing.assert_array_equal(stream([1, 4]), noise(5, 3)[[1, 4]])


def test_an_input_without_time_holds_until_the_signal_ends():
    graph = faltung.Graph()
    x, voice = graph.input("x", (1, 4, None)), graph.input("voice", (1, 3, 1))
    shift = graph.add("Conv", voice, noise(8, 3, 1))
    graph.output("y", graph.add("Add", graph.add("Conv", x, noise(8, 4, 3)), shift))
    model = graph.compile()
    assert_streams(model, noise(1, 4, 50), noise(1, 3, 1), moves=True)
    stream = model.stream()
    stream(noise(1, 4, 5), voice=noise(1, 3, 1))
    with pytest.raises(ValueError, match="'voice' has no axis of time"):
        stream(noise(1, 4, 5), noise(1, 3, 1, seed=1))


def test_several_signals_come_in_chunks_of_one_length():
    graph = faltung.Graph()
    a, b = graph.input("a", (2, None)), graph.input("b", (None,))
    graph.output("y", graph.add("Mul", a, b))
    stream = graph.compile().stream()
    assert_close(stream(noise(2, 7), b=noise(7)), noise(2, 7) * noise(7))
    with pytest.raises(ValueError, match="must have one length"):
        stream(noise(2, 7), noise(6))


def test_misuse_is_named():
    with pytest.raises(ValueError, match=r"no input has a free axis -1.*shapes="):
        model_of(lambda g, x: g.add("Relu", x), (None, 4, 16)).stream()
    with pytest.raises(ValueError, match="from -1 to -1"):
        echo().stream(axis=2)
    with pytest.raises(ValueError, match="circular"):
        faltung.Conv(noise(1, 1, 3), padding=1, padding_mode="circular").stream()
    with pytest.raises(TypeError, match="axis is 'time'"):
        echo().stream("time")
    with pytest.raises(TypeError, match=r"comes from the stream\(\)"):
        faltung.Stream()


def test_a_model_that_declares_no_shape_is_wired_by_its_first_chunk():
    stream = model_of(lambda g, x: g.add("Abs", x), None).stream()
    with pytest.raises(ValueError, match="give it a chunk first"):
        stream.delay  # noqa: B018
    assert_close(stream(noise(3, 5)), abs(noise(3, 5)))
    assert stream.delay == 0


def test_tensors_give_tensors():
    layer, x = echo(), torch.tensor(noise(1, 4, 30))
    stream = layer.stream()
    assert_close(torch.cat([stream(x[..., :7]), stream(x[..., 7:]), stream.flush()], -1), layer(x))
    with pytest.raises(Exception, match="Stream does not pass on"):
        stream(x.requires_grad_())


@pytest.mark.parametrize(
    "twin_of", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
@pytest.mark.parametrize("taps", [5, 30_000])
def test_a_twin_goes_on_with_the_same_bits_and_by_itself(twin_of, taps):
    stream = faltung.Conv(noise(2, 1, taps), padding=((taps - 1, 3),)).stream()
    stream(noise(1, 77_777))
    twin, x = twin_of(stream), noise(1, 5000)
    np.testing.assert_array_equal(through(twin, x, largest=99), through(stream, x, largest=99))


def test_many_streams_of_one_model_run_at_once():
    layer = faltung.Conv(noise(32, 32, 3), dilation=7, padding=7)
    signals = [noise(32, 3000, seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = pool.map(lambda x: through(layer.stream(), x, largest=300), signals)
    for x, y in zip(signals, results, strict=True):
        assert_close(y, layer(x))


def test_a_second_thread_is_refused():
    stream, x = faltung.Conv(noise(64, 64, 9)).stream(), noise(64, 50_000)
    refused = threading.Event()

    def feed():
        for _ in range(500):
            try:
                stream(x)
            except ValueError as error:
                if "another thread" in str(error):
                    refused.set()
            if refused.is_set():
                return

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: feed(), range(2)))
    assert refused.is_set()


def test_streams_share_the_packed_weights_and_keep_a_bounded_history():
    code = """
        import resource, sys, numpy as np, faltung
        def peak():
            unit = 1 if sys.platform == "darwin" else 1024
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        layer, x = faltung.Conv(np.ones((1024, 1024, 3), "f")), np.ones((1024, 4), "f")
        streams, small = [layer.stream()], faltung.Conv(np.ones((1, 1, 3), "f")).stream()
        streams[0](x)
        before = peak()
        streams += [layer.stream() for _ in range(30)]
        for stream in streams:
            stream(x)
        for _ in range(1000):
            small(np.ones((1, 30_000), "f"))
        print(peak() - before)
    """
    assert int(run_python(code).stdout) < 24 << 20  # Each copy of the weights would take 12 MiB.


def reverb(taps, dtype=np.float32):
    return (noise(taps, dtype=np.float64) * np.exp(-np.arange(taps) * 9 / taps)).astype(dtype)


def filtered(response, x, **how):
    layer = faltung.Conv(response[None, None, ::-1], padding=len(response) - 1)
    stream = layer.stream()
    assert ("partitioned fft" in stream.explain(), stream.delay) == (True, 0)
    return through(stream, x[None], **how)[0]


@pytest.mark.parametrize("isa", faltung.info().available_isas)
@pytest.mark.parametrize("taps", [1024, 2500, 25_089, 210_000])
def test_a_long_kernel_is_partitioned_without_delay(taps, isa):
    response, x = reverb(taps), noise(40_000)
    size = 1 << 18
    spectra = [np.fft.rfft(one.astype("d"), size) for one in (response, x)]
    with faltung.options(isa=isa):
        found = filtered(response, x, largest=700)
    assert_close(found, np.fft.irfft(spectra[0] * spectra[1])[: taps + len(x) - 1], 1e-7)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"padding": 1500, "groups": 2, "activation": "relu"}, {"padding": ((100, 7),)}],
    ids=str,
)
def test_a_long_kernel_may_have_channels_groups_and_an_output_stage(keywords):
    layer = faltung.Conv(noise(6, 4 // keywords.get("groups", 1), 1300), noise(6), **keywords)
    assert_streams(layer, noise(2, 4, 5000), largest=500, moves=True)


def hostile_signals():
    loud = noise(9000, dtype=np.float64)
    gate = np.arange(9000) // 1500 % 3
    yield np.where(gate == 1, loud, 0)
    yield loud * np.choose(gate, [1, 1e-12, 1e9])
    yield np.where(np.arange(9000) == 3000, 1e30, loud)
    for bad in (np.nan, np.inf):
        yield np.where(np.arange(9000) == 2100, bad, loud)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_long_kernel_keeps_the_promise_for_each_output(dtype, tolerance, is_sparse):
    response = reverb(2600, dtype) * (np.arange(2600) % 700 == 699 if is_sparse else 1)
    for x in (one.astype(dtype) for one in hostile_signals()):
        found = filtered(response.astype(dtype), x, largest=300)
        wide = [one.astype(np.longdouble) for one in (response, x)]
        with np.errstate(invalid="ignore"):
            exact, magnitude = np.convolve(*wide), np.convolve(*map(abs, wide))
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(found[~finite], exact[~finite].astype(dtype))
        assert np.all(abs(found[finite] - exact[finite]) <= tolerance * magnitude[finite])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_kernel_is_exact_on_integers(dtype):
    response, x = (noise(3000) * 3).astype(int), (noise(8000) * 3).astype(int)
    found = filtered(response.astype(dtype), x.astype(dtype), largest=300)
    np.testing.assert_array_equal(found, np.convolve(response, x))


def test_strict_accuracy_takes_no_transform_and_stays_with_a_pickle():
    layer, x = faltung.Conv(noise(1, 1, 1500), padding=700), noise(1, 4000)
    with faltung.options(accuracy="strict"):
        stream = layer.stream()
    head = stream(x[:, :999])
    stream = pickle.loads(pickle.dumps(stream))
    assert "fft" not in stream.explain()
    assert_close(np.concatenate([head, stream(x[:, 999:]), stream.flush()], -1), layer(x))
