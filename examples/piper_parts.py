"""Cuts the vocoder out of a voice of piper's, and fits an encoder to it, for stream.py.

The vocoder turns each frame of 192 numbers into 256 samples, and the front of the voice makes such
frames from phonemes. The encoder that made them from sound during training is not in the published
file. A linear map of the log spectrum stands in for it, fitted to the voice's own babble.
"""

import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from speak import VOICE, VOICES, numbers_of

import faltung

FRAMES, SOUND = "/Mul_7_output_0", "/dec/Tanh_output_0"  # These enter and leave the /dec/ nodes.
CHANNELS, HOP, WINDOW = 192, 256, 1024
PADDING = (WINDOW - HOP) // 2  # This centres each window on the samples of its frame.
CONSONANTS, VOWELS = list("ptkbdmnŋfvθðszʃhlɹwj"), list("iɪɛæɑɔʊuʌəɚ")  # noqa: RUF001
FLOOR = 1e-4  # Fainter power in a bin counts as silence.
RIDGE = 1.0  # More makes the encoder less exact, and less sensitive to small changes of the sound.

ENCODER = f"""
encoder (float[1, 1, samples] sound) => (float[1, {CHANNELS}, length] frames) {{
    real = Conv <strides = [{HOP}], pads = [{PADDING}, {PADDING}]> (sound, cosines)
    imaginary = Conv <strides = [{HOP}], pads = [{PADDING}, {PADDING}]> (sound, sines)
    real_power = Mul (real, real)
    imaginary_power = Mul (imaginary, imaginary)
    power = Sum (real_power, imaginary_power, floor)
    levels = Log (power)
    frames = Conv (levels, weight, bias)
}}"""


class Voice:
    def __init__(self) -> None:
        self.settings = json.loads(Path(hf_hub_download(VOICES, VOICE + ".json")).read_bytes())
        self.rate = self.settings["audio"]["sample_rate"]
        whole = onnx.load(hf_hub_download(VOICES, VOICE))
        # A stream needs the axis of time to be free.
        for name, shape in {FRAMES: (1, CHANNELS, "length"), SOUND: (1, 1, "spoken")}.items():
            port = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            whole.graph.value_info.append(port)
        cut = onnx.utils.Extractor(whole).extract_model
        front = cut([port.name for port in whole.graph.input], [FRAMES])
        self._front = faltung.load(front.SerializeToString())
        self._vocoder = cut([FRAMES], [SOUND])
        self.vocoder = faltung.load(self._vocoder.SerializeToString())

    def frames_of(self, phonemes: str) -> np.ndarray:
        numbers = numbers_of(phonemes, self.settings["phoneme_id_map"])
        keys = ("noise_scale", "length_scale", "noise_w")
        scales = np.float32([self.settings["inference"][key] for key in keys])
        return self._front(numbers, np.array([numbers.size]), scales)

    def encoder_and_vocoder(self) -> faltung.Model:
        """Returns a model from sound to sound, both at the voice's rate."""
        graph = onnx.parser.parse_graph(ENCODER)
        for name, array in self._fit_encoder().items():
            graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
        versions = {"ir_version": self._vocoder.ir_version}
        encoder = onnx.helper.make_model(
            graph, opset_imports=self._vocoder.opset_import, **versions
        )
        both = onnx.compose.merge_models(encoder, self._vocoder, [("frames", FRAMES)])
        return faltung.load(both.SerializeToString())

    def _fit_encoder(self) -> dict[str, np.ndarray]:
        pick = np.random.default_rng(0).choice
        words = [f"{pick(CONSONANTS)}ˈ{pick(VOWELS)}{pick(CONSONANTS)}" for _ in range(200)]  # noqa: RUF001
        sentences = (" ".join(part) + "." for part in np.reshape(words, (10, -1)))
        frames = np.concatenate([self.frames_of(sentence) for sentence in sentences], axis=-1)

        waves = np.fft.rfft(np.diag(np.hanning(WINDOW)), axis=0)[:, None].astype(np.complex64)
        sound, geometry = self.vocoder(frames), {"stride": HOP, "padding": PADDING}
        power = sum(faltung.conv1d(sound, w, **geometry) ** 2 for w in (waves.real, waves.imag))
        levels, frames = np.log(power[0] + FLOOR), frames[0]

        covariance, count = np.cov(levels, frames), len(levels)
        ridged = covariance[:count, :count] + RIDGE * np.eye(count)
        weight = np.linalg.solve(ridged, covariance[:count, count:]).T
        bias = frames.mean(axis=1) - weight @ levels.mean(axis=1)
        spectrum = {"cosines": waves.real, "sines": waves.imag, "floor": np.array([FLOOR])}
        return spectrum | {"weight": weight[..., None], "bias": bias}
