"""Trains a small network on handwritten digits from one seed: stock, accelerated and compiled.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository). `make example` installs what this needs.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import faltung.torch

EPOCHS = 8
TEST_IMAGES = 360

# The runs round differently, and training lets them drift apart a little.
LOSS_TOLERANCE = 1e-3
IMAGE_TOLERANCE = 1


def digits() -> tuple[TensorDataset, TensorDataset]:
    """For training, and for testing."""
    data = load_digits()
    order = torch.randperm(len(data.target))
    images = torch.tensor(data.images / 16, dtype=torch.float32)[order, None]
    labels = torch.tensor(data.target)[order]
    return (
        TensorDataset(images[TEST_IMAGES:], labels[TEST_IMAGES:]),
        TensorDataset(images[:TEST_IMAGES], labels[:TEST_IMAGES]),
    )


def network() -> nn.Module:
    def block(inputs: int, outputs: int, kernel: int, **more: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **more)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())

    return nn.Sequential(
        block(1, 32, 3),
        block(32, 32, 3),
        block(32, 32, 3, stride=2, groups=32),
        block(32, 64, 1),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 10),
    )


def train(model: nn.Module, data: TensorDataset) -> Tensor:
    """The loss at each step of each epoch."""
    batches = DataLoader(data, 64, shuffle=True, generator=torch.Generator().manual_seed(0))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    losses = torch.empty(EPOCHS, len(batches))
    for epoch in range(EPOCHS):
        for step, (images, labels) in enumerate(batches):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            losses[epoch, step] = loss.item()
    return losses


@torch.no_grad()
def count_right(model: nn.Module, data: TensorDataset) -> int:
    images, labels = data.tensors
    return int((model.eval()(images).argmax(1) == labels).sum())


def compare(
    stock: nn.Module,
    training: TensorDataset,
    testing: TensorDataset,
    wrap: Callable[[nn.Module], nn.Module] = lambda model: model,
    is_shown: bool = True,
) -> bool:
    """Trains three copies of the network, and returns whether they have learned the same."""
    models = {
        "PyTorch": wrap(stock),
        # Either of these lines is all that differs.
        "accelerate": wrap(faltung.torch.accelerate(copy.deepcopy(stock))),
        "compile": wrap(torch.compile(copy.deepcopy(stock), backend="faltung")),
    }
    losses = torch.stack([train(model, training) for model in models.values()])
    right = torch.tensor([count_right(model, testing) for model in models.values()])
    apart = float((losses - losses[0]).abs().max())
    match = apart <= LOSS_TOLERANCE and int((right - right[0]).abs().max()) <= IMAGE_TOLERANCE
    if is_shown:
        print(f"{'':16}", *(f"{name:>10}" for name in models))
        for epoch, means in enumerate(losses.mean(2).t(), 1):
            print(f"{f'loss, epoch {epoch}':16}", *(f"{mean:10.5f}" for mean in means))
        print(f"{'test accuracy':16}", *(f"{count / TEST_IMAGES:10.1%}" for count in right))
        print(f"Over {losses[0].numel()} steps, the losses are at most {apart:.1e} apart.")
        print("The runs", "match." if match else "DIFFER.")
    return match


def main() -> int:
    torch.manual_seed(0)
    training, testing = digits()
    return 0 if compare(network(), training, testing) else 1


if __name__ == "__main__":
    sys.exit(main())
