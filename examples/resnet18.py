"""Classifies a photograph with a pretrained ResNet-18 whose every layer runs in Faltung.

Each batch norm is folded into its convolution; ReLUs, shortcuts and the max-pool are fused. The
weights are timm/resnet18.a1_in1k, which timm downloads. `make example` installs what this needs.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

import timm
import torch
from PIL import Image
from skimage import data
from torch import Tensor, nn

import faltung


def fold(conv: nn.Conv2d, norm: nn.BatchNorm2d, **steps: Any) -> faltung.Conv:
    weight, bias = nn.utils.fuse_conv_bn_weights(
        conv.weight,
        conv.bias,
        norm.running_mean,
        norm.running_var,
        norm.eps,
        norm.weight,
        norm.bias,
    )
    return faltung.Conv(weight, bias, stride=conv.stride, padding=conv.padding, **steps)


class Block:
    def __init__(self, block: nn.Module) -> None:
        self.first = fold(block.conv1, block.bn1, activation="relu")
        self.second = fold(block.conv2, block.bn2, activation="relu")
        self.shortcut = fold(*block.downsample) if block.downsample else None

    def __call__(self, x: Tensor) -> Tensor:
        return self.second(self.first(x), residual=self.shortcut(x) if self.shortcut else x)


class ResNet:
    def __init__(self, model: nn.Module) -> None:
        pool = faltung.MaxPool(3, stride=2, padding=1)
        self.stem = fold(model.conv1, model.bn1, activation="relu", pool=pool)
        stages = (model.layer1, model.layer2, model.layer3, model.layer4)
        self.blocks = [Block(block) for stage in stages for block in stage]
        self.classifier = faltung.Linear(model.fc.weight, model.fc.bias)

    def __call__(self, images: Tensor) -> Tensor:
        x = self.stem(images.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            x = block(x)
        return self.classifier(x.mean((2, 3)))


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="by default, scikit-image's cat")
    path = parser.parse_args().photo
    photo = Image.open(path).convert("RGB") if path else Image.fromarray(data.chelsea())

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = transform(photo)[None]
    ours, theirs = (net(images)[0].softmax(0).topk(5) for net in (ResNet(model), model))

    names = timm.data.ImageNetInfo()
    print("Faltung  PyTorch")
    for index, our_share, their_share in zip(ours.indices, ours.values, theirs.values, strict=True):
        print(f"{our_share:7.2%}  {their_share:7.2%}  {names.index_to_description(int(index))}")
    same = torch.equal(ours.indices, theirs.indices)
    print("The top five classes", "are PyTorch's." if same else "DIFFER from PyTorch's.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
