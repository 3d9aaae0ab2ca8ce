"""The GPUs that a run can see, each lent to one gate at a time."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes import locks

VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Card:
    index: int
    """Its number in a process that sees all of the run's cards."""
    selector: str
    """The value of CUDA_VISIBLE_DEVICES under which a process sees this card alone."""
    identity: str
    """What other runs know it by: its UUID, or its selector where torch gives none."""
    name: str


def visible(lab: Lab) -> list[Card]:
    """The cards that torch sees. This starts CUDA, so call it through `lab.apart`."""
    cuda = require("torch", extra="torch").cuda
    count = cuda.device_count() if cuda.is_available() else 0
    named = os.environ.get(VISIBLE)
    cards = []
    for index in range(count):
        properties = cuda.get_device_properties(index)
        selector = named.split(",")[index].strip() if named else str(index)
        # The slices of a partitioned card share its UUID, and torch 2.4 gives none.
        is_slice = selector.startswith("MIG-")
        identity = selector if is_slice else str(getattr(properties, "uuid", selector))
        cards.append(Card(index, selector, identity, properties.name))
    return cards


@contextlib.contextmanager
def any_free(cards: Sequence[Card], waiting: Callable[[], None]) -> Iterator[Card]:
    """Hold a card that no gate holds, in any run of this user on this machine."""
    with locks.any_free([_lock_file(card) for card in cards], waiting) as index:
        yield cards[index]


def _lock_file(card: Card) -> Path:
    identity = re.sub(r"[^\w-]", "-", card.identity)
    return Path(tempfile.gettempdir(), f"labgates-{os.getuid()}-{identity}.lock")
