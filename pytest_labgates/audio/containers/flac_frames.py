"""Count a FLAC's frames in compiled code."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.core.processes.jit import jit

_SPAN = 128
_HEADER_BYTES = 7


@jit
def count_in_order(frames: NDArray[np.uint8], is_stereo: bool) -> int:
    """How many frames have a header like the first, or -1 unless their numbers count up from 0."""
    count, end = 0, len(frames) - _HEADER_BYTES
    for start in range(0, end, _SPAN):
        # With no branch and a fixed length, this loop runs in vectors. A last, short span skips it.
        has_sync = start + _SPAN > end
        if not has_sync:
            for step in range(_SPAN):
                at = np.uint64(start + step)
                has_sync |= (frames[at] == 0xFF) & (frames[at + np.uint64(1)] == 0xF8)
        if has_sync:
            for sync in range(start, min(start + _SPAN, end)):
                if frames[np.uint64(sync)] == 0xFF and _is_like_the_first(frames, sync, is_stereo):
                    if _number(frames, sync + 4) != count:
                        return -1
                    count += 1
    return count


@jit
def _is_like_the_first(frames: NDArray[np.uint8], at: int, is_stereo: bool) -> bool:
    """Each stereo frame chooses its own way to pair the channels."""
    if frames[at + 1] != 0xF8 or frames[at + 2] != frames[2] or (frames[at + 3] ^ frames[3]) & 15:
        return False
    layout = frames[at + 3] >> 4
    return bool(layout == 1 or 8 <= layout <= 10 if is_stereo else layout == frames[3] >> 4)


@jit
def _number(frames: NDArray[np.uint8], at: int) -> int:
    """It is spelled as in UTF-8. One of over three bytes comes out wrong, and so proves nothing."""
    first, second, third = np.int64(frames[at]), frames[at + 1] & 63, frames[at + 2] & 63
    if first < 0xC0:
        return int(first if first < 0x80 else -1)
    if first < 0xE0:
        return int((first & 31) << 6 | second)
    return int((first - 0xE0) << 12 | second << 6 | third)
