"""Streams a WAV file, chunk by chunk, through a reverb and through piper's vocoder.

Without a file, it first makes one, by streaming the frames of a sentence through that vocoder. The
vocoder knows one voice, which it downloads, so any other sound comes back as a rough imitation.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from piper_parts import HOP, Voice
from scipy.io import wavfile
from speak import SENTENCE

import faltung
import faltung.signal

REVERB_SECONDS = 3
TOLERANCE = 1e-3


def read(path: Path) -> tuple[int, np.ndarray]:
    """Returns the rate, and the samples in [-1, 1] as a batch with one signal for each channel."""
    try:
        rate, samples = wavfile.read(path)
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None
    if len(samples) < rate // 10:
        raise SystemExit(f"{path} is shorter than a tenth of a second")
    if samples.dtype.kind != "f":
        half_range = 2.0 ** (8 * samples.itemsize - 1)
        samples = samples / half_range - (samples.dtype.kind == "u")
    return rate, samples.reshape(len(samples), 1, -1).T.astype(np.float32)


def reverb(rate: int) -> faltung.Conv:
    """The response is the sound itself, and then noise that falls by 60 dB."""
    taps = REVERB_SECONDS * rate
    response = np.random.default_rng(0).standard_normal(taps) * np.logspace(0, -3, taps)
    response *= 0.5 / np.linalg.norm(response)
    response[0] = 1
    # A layer correlates, so the response is reversed. The padding at the end lets it ring out.
    return faltung.Conv(np.float32(response[None, None, ::-1]), padding=taps - 1)


def stream_to_file(
    model: faltung.Model | faltung.Conv, signal: np.ndarray, chunk: int, path: Path, rate: int
) -> None:
    stream = model.stream()
    start = time.perf_counter()
    parts = [stream(signal[..., at : at + chunk]) for at in range(0, signal.shape[-1], chunk)]
    sound = np.concatenate([*parts, stream.flush()], axis=-1)
    seconds = time.perf_counter() - start

    whole = model(signal)
    error = np.linalg.norm(sound - whole) / (np.linalg.norm(whole) or 1)
    print(
        f"{path}: chunks of {chunk}, a delay of {stream.delay}, "
        f"{sound.shape[-1] / rate / seconds:.0f}x real time, {error:.0e} from one call on the whole"
    )
    if not error <= TOLERANCE:
        raise SystemExit("the joined chunks differ from one call on the whole")
    wavfile.write(path, rate, np.int16(sound[:, 0].T * 32767 / max(1, abs(sound).max())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", nargs="?", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("stream"), metavar="FOLDER")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    voice, source = Voice(), args.wav or args.output / "speech.wav"
    print("Chunks and delays are in steps of the input: frames for speech.wav, or else samples.")
    if not args.wav:
        stream_to_file(voice.vocoder, voice.frames_of(SENTENCE), 8, source, voice.rate)

    rate, sound = read(source)
    stream_to_file(reverb(rate), sound, 64, args.output / f"{source.stem}-reverb.wav", rate)

    mono = faltung.signal.resample_poly(sound.mean(0, keepdims=True), voice.rate, rate, axis=-1)
    target = args.output / f"{source.stem}-vocoded.wav"
    stream_to_file(voice.encoder_and_vocoder(), mono, 8 * HOP, target, voice.rate)


if __name__ == "__main__":
    main()
