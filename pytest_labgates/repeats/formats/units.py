"""Units of measurement, so that 900 us and 1.8 ms can be compared."""

from __future__ import annotations

import functools
from typing import NamedTuple

SECONDS = {
    **dict.fromkeys(["ns", "nsec", "nanosecond", "nanoseconds"], 1e-9),
    **dict.fromkeys(["us", "\u03bcs", "usec", "microsecond", "microseconds"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
}
_OTHERS = {
    "min": ("s", 60.0),
    "byte": ("B", 1.0),
    "kB": ("B", 1e3),
    **{f"{prefix}B": ("B", 1000.0**power) for power, prefix in enumerate("KMGT", 1)},
    **{f"{prefix}iB": ("B", 1024.0**power) for power, prefix in enumerate("KMGT", 1)},
}


class Unit(NamedTuple):
    """`MB/ms` is 1e9 of the base `B/s`. A unit that is not known is its own base."""

    base: str
    scale: float


@functools.lru_cache(maxsize=256)
def unit_of(text: str) -> Unit:
    above, slash, below = (part.strip() for part in text.rpartition("/"))
    if above.count("/") or not slash:
        seconds = SECONDS.get(text.casefold())
        return Unit("s", seconds) if seconds else Unit(*_OTHERS.get(text, (text, 1)))
    top, bottom = unit_of(above), unit_of(below)
    return Unit(f"{top.base}/{bottom.base}", top.scale / bottom.scale)


def scale_of(unit: str | None) -> float:
    """1 for a value whose file states no unit."""
    return unit_of(unit).scale if unit else 1.0
