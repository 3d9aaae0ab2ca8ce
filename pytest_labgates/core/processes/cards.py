"""The GPUs that a run can see, each given to one gate at a time."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_labgates.core.extras import require
from pytest_labgates.core.processes import locks


@dataclass(frozen=True)
class Card:
    name: str
    identity: str
    """What other runs know it by: its UUID, or its selector where torch gives none."""
    variables: Mapping[str, str]
    """The environment variables under which a process sees this card alone."""


def visible() -> list[Card]:
    """The cards that torch sees. This starts CUDA, so call it in a child process."""
    torch = require("torch", extra="torch")
    if not torch.cuda.is_available():
        return []
    torch.cuda.init()  # Until then torch asks NVML, which counts too many under MIG.
    names = ["CUDA_VISIBLE_DEVICES"]
    if torch.version.hip:
        names.insert(0, "HIP_VISIBLE_DEVICES")
    named = next(filter(None, map(os.environ.get, names)), None)
    cards = []
    for index in range(torch.cuda.device_count()):
        properties = torch.cuda.get_device_properties(index)
        selector = named.split(",")[index].strip() if named else str(index)
        # The slices of a partitioned card share its UUID, and torch 2.4 gives none.
        is_slice = selector.startswith("MIG-")
        identity = selector if is_slice else str(getattr(properties, "uuid", selector))
        cards.append(Card(properties.name, identity, dict.fromkeys(names, selector)))
    return cards


@contextlib.contextmanager
def any_free(cards: Sequence[Card], waiting: Callable[[], None]) -> Iterator[Card]:
    """Hold a card that no gate holds, in any run of this user on this machine."""
    with locks.any_free([_lock_file(card) for card in cards], waiting) as index:
        yield cards[index]


def _lock_file(card: Card) -> Path:
    identity = re.sub(r"[^\w-]", "-", card.identity)
    return Path(tempfile.gettempdir(), f"labgates-{os.getuid()}-{identity}.lock")
