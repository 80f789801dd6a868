"""The benchmark's networks in PyTorch, with random weights, and their export to ONNX."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn


def _block(
    inputs: int, outputs: int, count: int, padding: int = 1, norm: bool = False
) -> list[Any]:
    layers = []
    for at in range(count):
        layers.append(
            nn.Conv2d(outputs if at else inputs, outputs, 3, padding=1 if at else padding)
        )
        layers += [nn.BatchNorm2d(outputs)] * norm + [nn.ReLU(inplace=True)]
    return layers


class Fcn32s(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        layers: list[Any] = []
        inputs = 3
        for factor, count in ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3)):
            layers += _block(inputs, width * factor, count, padding=1 if layers else 100)
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
            inputs = width * factor
        for kernel in (7, 1):
            layers += [nn.Conv2d(inputs, 64 * width, kernel), nn.ReLU(inplace=True), nn.Dropout2d()]
            inputs = 64 * width
        self.layers = nn.Sequential(
            *layers, nn.Conv2d(inputs, 21, 1), nn.ConvTranspose2d(21, 21, 64, stride=32, bias=False)
        )

    def forward(self, x: Any) -> Any:
        return self.layers(x)[:, :, 19 : 19 + x.shape[2], 19 : 19 + x.shape[3]].contiguous()


class UNet(nn.Module):  # type: ignore[misc]
    """A U-Net of four levels, with batch norms and transposed convolutions."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        widths = [width << level for level in range(5)]
        self.down = nn.ModuleList(
            nn.Sequential(*_block(a, b, 2, norm=True))
            for a, b in zip([3, *widths], widths, strict=False)
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in widths[-2::-1])
        self.merge = nn.ModuleList(
            nn.Sequential(*_block(2 * w, w, 2, norm=True)) for w in widths[-2::-1]
        )
        self.last = nn.Conv2d(width, 2, 1)

    def forward(self, x: Any) -> Any:
        skips: list[Any] = []
        for block in self.down:
            skips.append(x := block(nn.functional.max_pool2d(x, 2) if skips else x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.last(x)


def _signal_block(column: bool) -> Any:
    if column:
        return nn.Sequential(
            nn.Conv2d(1, 8, (5, 1)),
            nn.BatchNorm2d(8),
            nn.Dropout(),
            nn.ReLU(),
            nn.MaxPool2d((2, 1)),
        )
    return nn.Sequential(
        nn.Conv1d(1, 8, 5), nn.BatchNorm1d(8), nn.Dropout(), nn.ReLU(), nn.MaxPool1d(2)
    )


class _MainOutput(nn.Module):  # type: ignore[misc]
    def __init__(self, segmenter: Any) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, x: Any) -> Any:
        return self.segmenter(x)["out"]


def _from_torchvision(name: str) -> Any:
    import torchvision

    if name in torchvision.models.list_models(torchvision.models.segmentation):
        return _MainOutput(torchvision.models.get_model(name, weights_backbone=None))
    return torchvision.models.get_model(
        name, **({"init_weights": False} if name in ("googlenet", "inception_v3") else {})
    )


def build(name: str, example: Any) -> Any:
    """Builds a network in evaluation mode, with weights that keep the example's signal alive."""
    torch.manual_seed(0)
    own: dict[str, Callable[[], Any]] = {
        "fcn32s": Fcn32s,
        "unet": UNet,
        "signal": lambda: _signal_block(False),
        "signal-column": lambda: _signal_block(True),
    }
    network = (own[name]() if name in own else _from_torchvision(name)).eval()

    def rescale(layer: Any, inputs: Any, result: Any) -> Any:
        factor = 1 / float(result.square().mean().sqrt() or 1)
        for parameter in layer.parameters():
            parameter *= factor
        return result * factor

    hooks = []
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.running_mean.normal_(0, 0.1)
                layer.running_var.uniform_(0.8, 1.25)
                layer.weight.uniform_(0.5, 1)
            elif isinstance(layer, nn.modules.conv._ConvNd | nn.Linear):
                hooks.append(layer.register_forward_hook(rescale))
            elif hasattr(layer, "layer_scale"):
                layer.layer_scale.fill_(0.3)
        network(example)
    for hook in hooks:
        hook.remove()
    return network


def export(
    network: Any, example: Any, path: Path, *, dynamo: bool = False, free: bool = False, **more: Any
) -> None:
    """Writes the network as an ONNX file. `free` leaves the batch and the image's size open."""
    axes = [axis for axis in range(example.ndim) if axis != 1]
    if free and dynamo:
        more["dynamic_shapes"] = [dict.fromkeys(axes, torch.export.Dim.AUTO)]
    elif free:
        more["dynamic_axes"] = {"image": {axis: f"size_{axis}" for axis in axes}}
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                network, (example,), str(path), input_names=["image"], dynamo=dynamo, **more
            )
    finally:
        logging.disable(logging.NOTSET)
