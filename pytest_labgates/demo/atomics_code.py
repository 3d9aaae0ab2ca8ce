"""Scatter kernels and training steps, as a lab would write them."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn


def deliver(out: Tensor, index: Tensor, values: Tensor) -> None:
    """Adds every spike, in two batches."""
    for targets, weights in zip(index.chunk(2), values.chunk(2), strict=True):
        out.index_add_(0, targets, weights)


def deliver_last_only(out: Tensor, index: Tensor, values: Tensor) -> None:
    """Reads, adds, then writes: of the spikes that meet at a neuron, one survives."""
    out[index] += values


def train(device: str, allocate: Callable[..., Tensor] = torch.zeros) -> Callable[[], Tensor]:
    """A step of a small model on a batch that is padded to 32 rows."""
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 1)).to(device)
    rows = torch.randn(30, 8, device=device)

    def step() -> Tensor:
        batch = allocate(32, 8, device=device)
        batch[: len(rows)] = rows
        loss: Tensor = model(batch).square().mean()
        torch.autograd.backward(loss)
        return loss

    return step


def train_unpadded(device: str) -> Callable[[], Tensor]:
    """The padding is whatever the memory held."""
    return train(device, torch.empty)
