"""Small torch steps, and ways to read what was found in one."""

import inspect
from pathlib import Path

import torch
from torch import nn

INDEX = torch.arange(600) % 20
VALUES = torch.randn(600, 4, generator=torch.Generator().manual_seed(0))


def added(values=VALUES, index=INDEX):
    return values.new_zeros(20, 4).index_add_(0, index, values)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    number = first + next(n for n, line in enumerate(lines) if text in line)
    return f"{Path(inspect.getfile(function)).name}:{number}"


def found(judged):
    return [(one.operation, one.cause) for one in judged.evidence.differences]


def reseeds():
    torch.seed()
    return nn.functional.dropout(VALUES)
