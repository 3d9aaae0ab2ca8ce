"""Three small models, each with a place at which a fault can be planted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Plant = Callable[[Tensor], Tensor]
"""Takes rows × features, and returns the same shape."""


class Transformer(nn.Module):
    def __init__(self, plant: Plant, words: int = 100, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.plant, self.embedding = plant, nn.Embedding(words, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, words)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.plant(self.embedding(tokens.flatten())).view(*tokens.shape, -1)
        return nn.functional.cross_entropy(
            self.head(self.encoder(x)).flatten(0, 1), tokens.flatten()
        )


class Graph(nn.Module):
    def __init__(self, plant: Plant) -> None:
        from torch_geometric.nn import GATConv, GCNConv  # type: ignore[import-untyped]

        super().__init__()
        self.plant, self.first, self.second = plant, GCNConv(16, 64), GATConv(64, 8, heads=2)

    def forward(self, x: Tensor, edges: Tensor) -> Any:
        return self.second(self.plant(self.first(x, edges).relu()), edges).square().mean()


class Experts(nn.Module):
    def __init__(self, plant: Plant) -> None:
        super().__init__()
        self.plant, self.stem, self.router = plant, nn.Linear(16, 64), nn.Linear(64, 4)
        self.experts = nn.ModuleList(nn.Linear(64, 64) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        x = self.plant(self.stem(x))
        gates, chosen = self.router(x).softmax(-1).topk(2)
        out = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            token, slot = torch.where(chosen == number)
            out.index_add_(0, token, expert(x.index_select(0, token)) * gates[token, slot, None])
        return out.square().mean()


def training_step(model: nn.Module, *batch: Tensor) -> Callable[[], Tensor]:
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = model(*batch)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss

    return step


MODELS: dict[str, Callable[[Plant], Callable[[], Tensor]]] = {
    "transformer": lambda plant: training_step(Transformer(plant), torch.randint(100, (64, 16))),
    "PyG": lambda plant: training_step(
        Graph(plant), torch.randn(1024, 16), torch.randint(1024, (2, 4000))
    ),
    "experts": lambda plant: training_step(Experts(plant), torch.randn(1024, 16)),
}
