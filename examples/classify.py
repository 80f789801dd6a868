"""Classifies photographs with pretrained ResNets, through an ONNX file and through torch.compile.

The weights are timm's, which timm downloads. `make example` installs what this needs.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import timm
import torch
from PIL import Image
from skimage import data

import faltung


@torch.no_grad()
def classify(name: str, photos: dict[str, Image.Image]) -> bool:
    """Returns whether both routes agree with PyTorch."""
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([transform(photo.convert("RGB")) for photo in photos.values()])

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        torch.onnx.export(model, (images,), path, verbose=False)
        routes = {"load": faltung.load(path), "compile": torch.compile(model, backend="faltung")}

    expected, agree = model(images), True
    for route, network in routes.items():
        scores = network(images)
        error = float((scores - expected).norm() / expected.norm())
        agree &= error < 1e-4 and torch.equal(scores.topk(5).indices, expected.topk(5).indices)
        print(f"{name}, by {route}: {error:.1e} from PyTorch's scores")
        for label, shares in zip(photos, scores.softmax(1), strict=True):
            best = timm.data.ImageNetInfo().index_to_description(int(shares.argmax()))
            print(f"  {label:12}{shares.max():7.1%}  {best}")
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", help="by default, three of scikit-image's")
    photos = {path: Image.open(path) for path in parser.parse_args().photos} or {
        name: Image.fromarray(getattr(data, name)()) for name in ("chelsea", "coffee", "rocket")
    }
    agree = [classify(name, photos) for name in ("resnet18.a1_in1k", "resnet50.a1_in1k")]
    print("The top five classes", "are PyTorch's." if all(agree) else "DIFFER from PyTorch's.")
    return 0 if all(agree) else 1


if __name__ == "__main__":
    sys.exit(main())
