"""Run a job's meetings again, with other times between them."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.alignment.arrays import Floats, Ints
from pytest_labgates.core.processes.jit import jit


@jit
def replay(
    own: NDArray[np.float32], meeting: NDArray[np.int32], starts: Ints, transfer: Floats
) -> Floats:
    """When each meeting ends, if a rank takes `own[i]` to reach `meeting[i]` from the one before.

    Rank `r` has the calls from `starts[r]` to `starts[r + 1]`. Where ranks issue the calls of two
    groups in opposite orders, as asynchronous ones may, one meeting goes ahead with those present.
    """
    ranks = len(starts) - 1
    awaited = np.zeros(len(transfer), np.int64)
    for call in range(len(meeting)):
        awaited[meeting[call]] += 1
    arrival, end = np.zeros(len(transfer)), np.zeros(len(transfer))
    # The ranks that wait in a meeting are a linked list.
    first, following = np.full(len(transfer), -1), np.full(ranks, -1)
    at, now = starts[:-1].copy(), np.zeros(ranks)
    ready, count, stuck = np.arange(ranks), ranks, 0
    while stuck < ranks:
        if count:
            count -= 1
            rank = ready[count]
            if at[rank] == starts[rank + 1]:
                continue
            current = meeting[at[rank]]
            arrival[current] = max(arrival[current], now[rank] + own[at[rank]])
            following[rank], first[current] = first[current], rank
            awaited[current] -= 1
            if awaited[current]:
                continue
        elif at[stuck] == starts[stuck + 1]:
            stuck += 1
            continue
        else:
            current = meeting[at[stuck]]
        end[current] = arrival[current] + transfer[current]
        rank, first[current] = first[current], -1
        while rank >= 0:
            now[rank], at[rank], ready[count] = end[current], at[rank] + 1, rank
            count, rank = count + 1, following[rank]
    return end
