"""Quantizes the pretrained ResNet-50 on photographs, and compares its answers with float32's.

The quantizer is ONNX Runtime's. The weights are timm's, which timm downloads. `make example`
installs what this needs.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import timm
import torch
from onnxruntime import quantization
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_images

import faltung


class Photographs(quantization.CalibrationDataReader):
    """Hands the quantizer the inputs from which it takes the range of each tensor."""

    def __init__(self, images: list[np.ndarray]) -> None:
        self.images = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"image": image} for image in self.images), None)


def load_twins(network: torch.nn.Module, samples: list[np.ndarray]) -> dict[str, faltung.Model]:
    with tempfile.TemporaryDirectory() as folder:
        real, quantized = Path(folder) / "float32.onnx", Path(folder) / "int8.onnx"
        example = torch.from_numpy(samples[0])
        torch.onnx.export(network, (example,), real, input_names=["image"], verbose=False)
        quantization.quantize_static(real, quantized, Photographs(samples), per_channel=True)
        return {path.stem: faltung.load(path) for path in (real, quantized)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", help="by default, three of scikit-image's")
    photos = {path: Image.open(path) for path in parser.parse_args().photos} or {
        name: Image.fromarray(getattr(data, name)()) for name in ("chelsea", "coffee", "rocket")
    }
    logging.disable(logging.WARNING)
    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))

    def as_input(photo: Image.Image) -> np.ndarray:
        return transform(photo.convert("RGB"))[None].numpy()

    others = [data.astronaut(), data.camera(), data.coins(), *load_sample_images().images]
    models = load_twins(network, [as_input(Image.fromarray(photo)) for photo in others])

    agree = True
    for label, photo in photos.items():
        shares = {
            kind: torch.from_numpy(model(as_input(photo)))[0].softmax(0)
            for kind, model in models.items()
        }
        for kind, its in shares.items():
            best = timm.data.ImageNetInfo().index_to_description(int(its.argmax()))
            print(f"{label:12}{kind:8}{its.max():7.1%}  {best}")
        agree &= shares["int8"].argmax() in shares["float32"].topk(3).indices
    image = as_input(photo)
    for kind, model in models.items():
        seconds = min(timeit.repeat(lambda model=model: model(image), number=1, repeat=20))
        print(f"{kind}: {1e3 * seconds:.1f} ms, {model.held_bytes / 2**20:.0f} MiB")
    print("The best classes are", "among" if agree else "NOT among", "the float model's top three.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
