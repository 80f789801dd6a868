"""Prints what the checks of the transforms cost on the 3x3 layers of trained networks.

It downloads timm's ResNet-18 and -50, and runs them forward and backward on photographs.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import timm
import torch
from skimage import data, transform

import faltung
from faltung._bench.check_cost import time_against


def photographs() -> torch.Tensor:
    whole = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    views = whole + [one[::2, ::-1][:150, :200] for one in whole]
    views += [one[::-1] for one in views]
    batch = np.stack([(transform.resize(one, (224, 224)) - 0.45) / 0.225 for one in views])
    return torch.from_numpy(batch).float().permute(0, 3, 1, 2)


def operands_of(name: str) -> Iterator[tuple[Any, ...]]:
    """The input, the weight and grad_output of each 3x3 layer without a stride."""
    model, seen = timm.create_model(name, pretrained=True), []

    def note(layer: Any, inputs: Any, output: Any) -> None:
        output.register_hook(lambda gradient: seen.append((inputs[0], layer.weight, gradient)))

    for layer in model.modules():
        if getattr(layer, "kernel_size", 0) == (3, 3) and layer.stride == (1, 1):
            layer.register_forward_hook(note)
    batch = photographs()
    torch.nn.functional.cross_entropy(model(batch), torch.arange(len(batch))).backward()
    for tensors in seen:
        yield tuple(
            one.detach().contiguous(memory_format=torch.channels_last).numpy() for one in tensors
        )


def main() -> None:
    print("| Network | Pass | Mean | Worst |")
    print("|---|---|---|---|")
    for name in ("resnet18.a1_in1k", "resnet50.a1_in1k"):
        ratios = defaultdict(list)
        for x, w, dy in operands_of(name):
            calls = {
                "A layer, one image": partial(faltung.Conv(w, padding=1), x[:1]),
                "Input gradient, 16": partial(faltung.conv_grad_input, dy, w, x.shape, padding=1),
                "Weight gradient, 16": partial(faltung.conv_grad_weight, dy, x, w.shape, padding=1),
            }
            for kind, call in calls.items():
                ratios[kind].append(time_against("fast", call, 1))
        for kind, found in ratios.items():
            mean, worst = statistics.geometric_mean(found) - 1, max(found) - 1
            print(f"| {name.partition('.')[0]} | {kind} | {mean:+.0%} | {worst:+.0%} |")


if __name__ == "__main__":
    main()
