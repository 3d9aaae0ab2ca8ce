"""A small network of leaky integrate-and-fire neurons, simulated in float32."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

SYNAPSE = np.float32(0.275)
THRESHOLD = 12 * SYNAPSE
"""A whole number of synapses, so that now and then a sum's last bit decides a spike."""
DECAY = np.float32(0.5)


@dataclass(frozen=True)
class Run:
    spikes: pa.Table
    inputs: NDArray[np.float32]
    """Steps × neurons: the summed synaptic input."""
    potentials: NDArray[np.float32]
    """Steps × neurons: what the threshold was tested on."""


@dataclass(frozen=True)
class Network:
    pre: NDArray[np.int64]
    post: NDArray[np.int64]
    weights: NDArray[np.float32]
    driven: NDArray[np.bool_]
    """Steps × neurons: the spikes that come from outside, which every run shares."""
    delay: int = 2

    @classmethod
    def random(cls, seed: int, neurons: int = 80, steps: int = 400) -> Network:
        random = np.random.default_rng(seed)
        pre, post = np.nonzero(random.random((neurons, neurons)) < 0.25)
        counts = random.integers(1, 8, len(pre)) * np.where(pre % 3, 1, -2)
        driven = random.random((steps, neurons)) < 0.03
        return cls(pre, post, counts.astype(np.float32) * SYNAPSE, driven)

    def edges(self) -> pa.Table:
        return pa.table({"pre": self.pre, "post": self.post, "weight": self.weights})

    def simulate(self, backwards: bool = False, loses_update_at: int | None = None) -> Run:
        """`backwards` adds each step's terms in the opposite order."""
        fired, inputs = self.driven.copy(), np.zeros(self.driven.shape, np.float32)
        potential, potentials = np.zeros_like(inputs[0]), np.zeros_like(inputs)
        for step in range(self.delay, len(fired)):
            edges = np.flatnonzero(fired[step - self.delay][self.pre])
            if backwards:
                edges = edges[::-1]
            if step == loses_update_at:
                edges = edges[1:]
            np.add.at(inputs[step], self.post[edges], self.weights[edges])
            potential = potential * DECAY + inputs[step]
            potentials[step] = potential
            fired[step] |= potential >= THRESHOLD
            potential[fired[step]] = 0
        steps, neurons = np.nonzero(fired)
        return Run(pa.table({"step": steps, "neuron_idx": neurons}), inputs, potentials)
