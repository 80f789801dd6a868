"""Writes what examples/cpp/classify.cpp reads: a pretrained ResNet, its labels and a photograph.

The weights are timm's, which timm downloads, and the photograph is scikit-image's.
"""

import argparse
from pathlib import Path

import timm
import torch
from PIL import Image
from skimage import data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.onnx.export(
        model, (torch.zeros(1, 3, 224, 224),), folder / "resnet18.onnx", verbose=False
    )
    labels = map(timm.data.ImageNetInfo().index_to_description, range(model.num_classes))
    (folder / "labels.txt").write_text("\n".join(labels) + "\n")
    Image.fromarray(data.chelsea()).save(folder / "cat.jpg")


if __name__ == "__main__":
    main()
