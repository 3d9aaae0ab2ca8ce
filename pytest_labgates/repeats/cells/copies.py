"""Find the files and rows that are copies, by their content. A copy is no repeat."""

from __future__ import annotations

import codecs
import collections
import hashlib
import itertools
import json
import math
from collections.abc import Hashable, Sequence
from decimal import Decimal

from pytest_labgates.core.reading.fields import canonical
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.repeats.cells.cell import Reading
from pytest_labgates.repeats.formats import Fault, Record
from pytest_labgates.repeats.formats.values import RUN_WORDS, is_clock_time, label

MAX_CHANCE = 0.01
"""Equal rows are copies if a timer would give them by chance in fewer than this share of files."""
MAX_CHANCE_ACROSS = 1e-4
"""The same between two sides, which every pull request compares anew."""
ASSUMED_SPREAD = 0.01
"""The relative noise that is assumed of a cell in which all rows are equal."""
FEWEST_DOUBLED = 3
"""With fewer distinct rows, a cell does not show the step of its timer."""
TRUSTED_DIGITS = 8
"""Later digits may come from arithmetic on a timer's ticks."""
_TICKS_IN_SECONDS = (1e-9, 32e-9, 1024e-9, 2.0**-22)
"""The steps of `perf_counter`, of CUDA events on new and old cards, and of `time.time`."""
_COMMON_TICKS = [tick * unit for tick in _TICKS_IN_SECONDS for unit in (1, 1e3, 1e6)]
_WINDOWS_TICKS = (0.015625, 15.625)
"""The step of `process_time` on Windows, in seconds and milliseconds. Its multiples are exact."""


def content_digest(file: LabFile) -> bytes:
    """A digest that ignores white space, and in JSON the order of keys."""
    with file.open() as stream:
        data = stream.read().removeprefix(codecs.BOM_UTF8)
    try:
        data = json.dumps(
            json.loads(data, parse_int=Decimal), sort_keys=True, default=_number
        ).encode()
    except (ValueError, RecursionError):
        data = b"".join(data.split())
    return hashlib.sha256(data).digest()


def _number(whole: Decimal) -> float | str:
    """`10` is `10.0`, but a long id or timestamp keeps every digit."""
    return float(whole) if abs(whole) < 2**53 else str(whole)


def void_copied_rows(records: Sequence[Record], readings: Sequence[Reading], cells: int) -> None:
    """Void the reading of each row that is a copy, in one of a file's `cells`."""
    if len({reading.values for reading in readings}) == len(readings):
        return
    firsts: dict[Hashable, int] = {}
    originals = [firsts.setdefault(_content(record), at) for at, record in enumerate(records)]
    distinct = list(firsts.values())
    if len(distinct) == len(records):
        return
    tie = _chance_of_tie([readings[at] for at in distinct])
    chance = cells * _chance_of_pattern(originals, tie)
    if chance > MAX_CHANCE and not _tell_runs_apart([records[at] for at in distinct]):
        return
    for at, original in enumerate(originals):
        if original != at and readings[at].values:
            detail = f"is the same in every field as {records[original].source}"
            readings[at].void(Fault("duplicate_row", detail))


def may_tie(readings: Sequence[Reading], cells: int) -> bool:
    """Whether true repeats might well have equal values."""
    return cells * math.comb(len(readings), 2) * _chance_of_tie(readings) > MAX_CHANCE


def across_sides(sides: Sequence[tuple[Sequence[float], Sequence[float]]]) -> list[bool]:
    """For the older and newer values of each cell, whether the newer hold copies of the older."""
    varying = [(old, new) for old, new in sides if len({*old, *new}) > 1]
    if varying and all(sorted(old) == sorted(new[: len(old)]) for old, new in varying):
        return [True] * len(sides)
    # One whole run may be a copy, even if each of its values could be a tie.
    rounds = [set(zip(*side, strict=False)) for side in zip(*varying, strict=True)]
    if rounds and rounds[0] & rounds[1]:
        tie = math.prod(_chance([*old, *new]) for old, new in varying)
        if len(rounds[0]) * len(rounds[1]) * tie < MAX_CHANCE_ACROSS:
            return [True] * len(sides)
    return [len(sides) * _chance_of_sharing(old, new) < MAX_CHANCE_ACROSS for old, new in sides]


def _chance_of_sharing(old: Sequence[float], new: Sequence[float]) -> float:
    """The chance of sharing so many values. Ties within a side show a coarse timer."""
    shared = len(set(old) & set(new))
    is_coarse = len(set(old)) < len(old) or len(set(new)) < len(new)
    if not shared or (is_coarse and list(old) != list(new[: len(old)])):
        return 1.0
    tie = _chance([*old, *new])
    return tie**shared if is_coarse else min(len(old) * len(new) * tie, 1.0) ** shared


def rounding(values: Sequence[float]) -> float:
    """The share that the last digit may hide in values that are all equal. Counts are exact."""
    return 0.0 if float(values[0]).is_integer() else _timer_step(values[:1]) / values[0]


def _content(record: Record) -> Hashable:
    return frozenset((key, label(value)) for key, value in record.data.items())


def _tell_runs_apart(records: Sequence[Record]) -> bool:
    """Whether these distinct rows each have their own run number or time of day."""
    for key, value in records[0].data.items():
        names_run = canonical(key) in RUN_WORDS or is_clock_time(value)
        if names_run and len({label(record.data.get(key)) for record in records}) == len(records):
            return True
    return False


def _chance_of_pattern(originals: Sequence[int], tie: float) -> float:
    """The chance of any tie among a cell's rows, or the far lower one that all recur alike."""
    any_tie = math.comb(len(originals), 2) * tie
    counts = collections.Counter(originals)
    if len(counts) < FEWEST_DOUBLED or len(set(counts.values())) > 1:
        return any_tie
    # Twice n rows can be paired off in 1 * 3 * 5 ... (2n - 1) ways.
    all_paired = math.prod(ways * tie for ways in range(1, 2 * len(counts), 2))
    return min(any_tie, all_paired)


def _chance_of_tie(readings: Sequence[Reading]) -> float:
    """About how often two true repeats would agree, by the metric that is least likely to."""
    chances = [1.0]
    for metric in readings[0].samples:
        lists = [reading.samples.get(metric, []) for reading in readings]
        chances.append(_chance(list(itertools.chain(*lists))) ** min(map(len, lists)))
    return min(chances)


def _chance(samples: Sequence[float]) -> float:
    """The chance that two draws of this noise are within one step of the timer."""
    values = sorted({value for value in samples if value > 0})
    if not values or (len(values) == 1 and values[0].is_integer()):
        return 1.0  # A count may well be the same in every run.
    # Timings crowd above their floor, and ties fall there: take normal noise with such a peak.
    gaps = min(max(len(values) // 4, 3), len(values) - 1)
    width = min(high - low for low, high in zip(values, values[gaps:], strict=False))
    spread = width * len(values) / max(gaps, 1) / math.sqrt(math.tau) or ASSUMED_SPREAD * values[0]
    return min(_timer_step(values) / (2 * math.sqrt(math.pi) * spread), 1.0)


def _timer_step(values: Sequence[float]) -> float:
    """The finest difference that the timer behind these distinct, sorted values seems to show."""
    rounded = [Decimal(f"{value:.{TRUSTED_DIGITS}g}").normalize() for value in values]
    steps = [10.0 ** min(int(number.as_tuple().exponent) for number in rounded)]
    if list(map(float, rounded)) != values:
        steps += [
            t for t in _COMMON_TICKS if t < values[0] / 10 and _are_multiples(values, t, 0.02)
        ]
    steps += [tick for tick in _WINDOWS_TICKS if not any(value % tick for value in values)]
    gaps = [high - low for low, high in itertools.pairwise(values)]
    if len(gaps) > 1 and max(gaps) < 20 * min(gaps) and _are_multiples(gaps, min(gaps), 0.002):
        steps.append(min(gaps))
    return max(steps)


def _are_multiples(values: Sequence[float], step: float, tolerance: float) -> bool:
    return all(abs(math.remainder(value, step)) < tolerance * step for value in values)
