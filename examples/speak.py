"""Turns a sentence's phonemes into a WAV file, with a voice of piper's that it downloads.

`espeak-ng -q --ipa -v en-us "Some text"` prints the phonemes of other sentences.
"""

import argparse
import json
import time
import unicodedata
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import faltung

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001


def numbers_of(phonemes: str, table: dict[str, list[int]]) -> np.ndarray:
    """The voice wants a start, an end, and a pause after every symbol but the last."""
    symbols = "^" + unicodedata.normalize("NFD", " ".join(phonemes.split())) + "$"
    if unknown := sorted(set(symbols) - table.keys()):
        raise SystemExit(f"the voice has no phonemes {unknown}")
    return np.array([[number for symbol in "_".join(symbols) for number in table[symbol]]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phonemes", nargs="?", default=SENTENCE)
    parser.add_argument("-o", "--output", default="speech.wav")
    args = parser.parse_args()
    model = faltung.load(hf_hub_download(VOICES, VOICE))
    voice = json.loads(Path(hf_hub_download(VOICES, VOICE + ".json")).read_bytes())
    numbers, rate = (
        numbers_of(args.phonemes, voice["phoneme_id_map"]),
        voice["audio"]["sample_rate"],
    )
    scales = [voice["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]

    start = time.perf_counter()
    sound = model(numbers, np.array([numbers.size]), np.float32(scales)).ravel()
    seconds = time.perf_counter() - start

    with wave.open(args.output, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((sound.clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"{args.output}: {sound.size / rate:.1f} s of speech in {seconds * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
