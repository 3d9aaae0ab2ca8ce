"""What a tiled decode will cost, without making it.

The real tiler is rehearsed at the full size, with a network that returns blank tiles at once. That
gives its own time and memory, and every tile. A few real tiles say what the network adds.
"""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_labgates.tiling.diagnose.stand_in import StandIn
from pytest_labgates.tiling.runtime.axes import COLUMNS, FRAMES, ROWS, Shape
from pytest_labgates.tiling.runtime.cost import Cost, held_bytes, with_cost
from pytest_labgates.tiling.runtime.decoder import Tiling
from pytest_labgates.tiling.runtime.pictures import Array


@dataclass(frozen=True)
class Rehearsal:
    own: Cost
    """Of the tiler alone."""
    terms: Array
    """For each tile: 1, its volume, and that squared, which is how attention grows."""
    held: Array
    """For each tile, the bytes that the tiler held while it was decoded."""

    @property
    def held_at_peak(self) -> float:
        """The network needs most for the largest tiles."""
        volumes = self.terms[:, 1]
        return float(self.held[volumes == volumes.max()].max())


def rehearse(stand_in: StandIn, tiling: Tiling, shape: Shape) -> Rehearsal:
    probe, backend = stand_in.probe(shape), stand_in.real.backend
    blank = _BlankNetwork(stand_in, stand_in.decoder_for(probe).stand_in)
    decoder, latent = dataclasses.replace(stand_in.real, stand_in=blank), probe.values()
    (before, decoded), cost = with_cost(
        lambda: (held_bytes(backend), decoder.run(tiling, latent)), backend
    )
    volumes = np.array([math.prod(call.shape[FRAMES:]) for call in decoded.calls], float)
    own = dataclasses.replace(cost, seconds=cost.seconds - blank.seconds)
    return Rehearsal(own, volumes[:, None] ** [0, 1, 2], np.array(blank.held) - before)


@dataclass
class _BlankNetwork:
    """Asks the stand-in for one cell of each tile, and repeats that to the tile's size."""

    stand_in: StandIn
    network: Any
    seconds: float = 0
    held: list[int] = field(default_factory=list)

    def __call__(self, tile: Any, *arguments: Any, **options: Any) -> Any:
        start, real = time.perf_counter(), self.stand_in.real
        self.held.append(held_bytes(real.backend))
        given, made = self.stand_in.axes_of(tile.ndim)
        scales = {"H": self.stand_in.scale.along(ROWS), "W": self.stand_in.scale.along(COLUMNS)}
        cell = tuple(slice(scales[axis].input_step if axis in scales else None) for axis in given)
        output = self.network(tile[cell], *arguments, **options)
        first = output[0] if isinstance(output, tuple) else output
        shape = list(first.shape)
        for axis, scale in scales.items():
            length = scale.output_length(scale.cells(tile.shape[given.index(axis)]))
            shape[made.index(axis)] = length
        first = first[tuple(slice(1 if axis in scales else None) for axis in made)]
        if isinstance(first, np.ndarray):
            first = np.broadcast_to(first, shape).astype(real.backend.dtype)
        else:
            first = first.to(tile.dtype).expand(shape).clone()
        self.seconds += time.perf_counter() - start
        return (first, *output[1:]) if isinstance(output, tuple) else first


@dataclass
class Forecast:
    """The network's time and memory for a tile, fitted to real decodes."""

    seen: list[tuple[Rehearsal, Cost]] = field(default_factory=list)

    def of(self, rehearsal: Rehearsal) -> Cost:
        time_fit = _fit([(r.terms.sum(0), c.seconds - r.own.seconds) for r, c in self.seen])
        memory_fit = _fit(
            [(r.terms.max(0), (c.peak_bytes or 0) - r.held_at_peak) for r, c in self.seen]
        )
        seconds = rehearsal.own.seconds + float(rehearsal.terms.sum(0) @ time_fit)
        decoding = (rehearsal.held + rehearsal.terms @ memory_fit).max()
        return Cost(seconds, int(max(decoding, rehearsal.own.peak_bytes or 0)))


def _fit(points: Sequence[tuple[Array, float]]) -> Array:
    """Coefficients of at least zero. It takes three points to show a square, and two a constant."""
    from scipy.optimize import nnls

    terms, values = (np.array(column) for column in zip(*points, strict=True))
    terms = terms * [len(points) > 1, 1, len(points) > 2]
    weights = np.sqrt(terms[:, 1])  # Large tiles matter more, and small ones still count.
    sizes = np.maximum(terms.max(axis=0), 1)
    fitted: Array = nnls(terms / sizes / weights[:, None], values / weights)[0] / sizes
    return fitted
