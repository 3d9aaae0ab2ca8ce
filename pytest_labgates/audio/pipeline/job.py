"""What a worker needs to know, beside its rows."""

from __future__ import annotations

from dataclasses import dataclass, field

from pytest_labgates.audio.clips import Storage
from pytest_labgates.audio.containers.verdict import Depth
from pytest_labgates.audio.layouts.members import Pair, by_name
from pytest_labgates.audio.settings import Settings

PATIENCE_S = 60.0
"""How long one read, or the decoding of one block, may take before it counts as stuck."""


@dataclass(frozen=True)
class Job:
    root: str
    settings: Settings
    storage: Storage
    depth: Depth = "headers"
    pair: Pair = by_name
    complete: bool = True
    """Whether a shard comes with all its rows, and not only those of a sample."""
    patience_s: float = field(default_factory=lambda: PATIENCE_S)
