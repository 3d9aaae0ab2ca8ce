"""The rounding bound, compiled. Its letters and its proof are in docs/atomics-method.md.

Every operation on the way to a bound is exact or rounds up, so no bound is ever too small.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.numerics import floats
from pytest_labgates.atomics.numerics.floats import Floats, Format, Integers
from pytest_labgates.core.processes.jit import jit

TALLY = np.dtype(
    [
        ("target", np.int64),
        ("terms", np.int64),
        ("high", np.float64),  # The exact sum is high + low, give or take what was dropped.
        ("low", np.float64),
        ("dropped", np.float64),
        ("positive", np.float64),
        ("negative", np.float64),
        ("quantum", np.float64),
        ("bound", np.float64),  # Infinite if the sum can overflow.
    ]
)
NOBODY = -1
_FRACTION_BITS = 2**52 - 1

_two_sum = jit(floats.two_sum)


@jit
def _add_up(a: float, b: float) -> float:
    total, error = _two_sum(a, b)
    return np.nextafter(total, np.inf) if error > 0 else total


@jit
def _ufp(size: float) -> float:
    """The unit in the first place: the largest power of two that is at most `size`."""
    bits = np.float64(size).view(np.int64)
    return np.int64(bits & ~_FRACTION_BITS).view(np.float64)


@jit
def _quantum(size: float) -> float:
    """The largest power of two that divides `size`: the value of its lowest set bit."""
    bits = np.float64(size).view(np.int64)
    return size - np.int64(bits & (bits - 1)).view(np.float64) if bits & _FRACTION_BITS else size


@jit
def _add(tally: Any, term: float) -> None:
    size = abs(term)
    tally["terms"] += 1
    tally["high"], error = _two_sum(tally["high"], term)
    tally["low"], dropped = _two_sum(tally["low"], error)
    tally["dropped"] = _add_up(tally["dropped"], abs(dropped))
    tally["positive"] = _add_up(tally["positive"], max(term, 0.0))
    tally["negative"] = _add_up(tally["negative"], max(-term, 0.0))
    tally["quantum"] = min(tally["quantum"], _quantum(size))


@jit
def _start(tally: Any, target: int, term: float) -> None:
    tally["target"], tally["terms"] = target, 1
    tally["high"], tally["low"], tally["dropped"] = term, 0.0, 0.0
    tally["positive"], tally["negative"] = max(term, 0.0), max(-term, 0.0)
    tally["quantum"] = _quantum(abs(term))


@jit
def _inexact_bound(tally: Any, reach: float, flush: float, unit: float) -> float:
    """min(B1, B2), for two terms or more. `reach` is M, `flush` F and `unit` u."""
    terms: int = tally["terms"]
    by_magnitude = (terms - 1) * unit * _add_up(tally["positive"], tally["negative"])
    first = _add_up(np.nextafter(by_magnitude, np.inf), flush)
    growth = (terms - 2) * unit
    if growth >= 2:
        return first
    binade = _ufp(reach)
    while _add_up(reach, _add_up(growth * binade, flush)) > 2 * binade:
        binade *= 2
    before_last = _add_up(growth * binade, flush)
    total = _add_up(abs(tally["high"]), _add_up(abs(tally["low"]), tally["dropped"]))
    return min(first, _add_up(before_last, unit * _ufp(_add_up(total, before_last))))


@jit
def _bound(tally: Any, format_: Format, unit: float) -> float:
    reach = max(tally["positive"], tally["negative"])
    if not (reach <= format_.largest and np.isfinite(tally["high"])):
        return np.inf
    flushes = tally["quantum"] < format_.flushed_below
    flush: float = (2 * tally["terms"] - 1) * format_.flushed_below if flushes else 0.0
    if tally["terms"] == 1 or (not flushes and reach < tally["quantum"] / unit):
        return flush
    tally["high"], tally["low"] = _two_sum(tally["high"], tally["low"])
    bound = _add_up(_inexact_bound(tally, reach, flush, unit), tally["dropped"])
    return bound if _add_up(reach, bound) <= format_.largest else np.inf


@jit
def tally_targets(
    targets: Integers, terms: Floats, format_: Format, slots: Integers, table: NDArray[Any]
) -> int:
    """Fill a row of `table` for each target with a non-zero term, and return how many there are.

    `slots` has a place for every target, and holds NOBODY before and after. Keeping the rows
    together makes the cost of a step follow its edges, however large the graph.
    """
    used = 0
    for edge in range(len(targets)):
        target, term = targets[edge], terms[edge]
        if term == 0:
            continue
        if slots[target] == NOBODY:
            slots[target] = used
            _start(table[used], target, term)
            used += 1
        else:
            _add(table[slots[target]], term)
    unit = 0.5**format_.precision
    for row in range(used):
        table[row]["bound"] = _bound(table[row], format_, unit)
        slots[table[row]["target"]] = NOBODY
    return used


@jit
def scan_steps(
    offsets: Integers,
    targets: Integers,
    terms: Floats,
    format_: Format,
    slots: Integers,
    table: NDArray[Any],
    steps: NDArray[Any],
) -> None:
    """Take into `steps[i]` the sums of the edges from `offsets[i]` to `offsets[i + 1]`."""
    for number in range(len(steps)):
        step, edges = steps[number], slice(offsets[number], offsets[number + 1])
        for row in range(tally_targets(targets[edges], terms[edges], format_, slots, table)):
            step["bound"] = max(step["bound"], table[row]["bound"])
            step["terms"] += table[row]["terms"]
            step["collisions"] += table[row]["terms"] - 1


@jit
def number_pairs(offsets: Integers, targets: Integers, count: int) -> tuple[Integers, Integers]:
    """Each edge's pair, and each pair's first edge. Pairs are numbered in the order of the steps.

    Step `i` has the edges from `offsets[i]` to `offsets[i + 1]`, onto `count` targets.
    """
    pair_of_target = np.full(count, -1)
    pair_of_edge, first_edges = np.empty_like(targets), np.empty_like(targets)
    used = 0
    for step in range(len(offsets) - 1):
        first_of_step = used
        for edge in range(offsets[step], offsets[step + 1]):
            target = targets[edge]
            if pair_of_target[target] < first_of_step:
                pair_of_target[target], first_edges[used] = used, edge
                used += 1
            pair_of_edge[edge] = pair_of_target[target]
    return pair_of_edge, first_edges[:used]
