"""Numbered shards: tell a series from files that merely have numbers, and find its holes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

MAX_SHARDS = 1_000_000

# The last number of a base name, or the first of `3-of-8`, which the Hub may follow with a hash.
_NUMBERED = re.compile(
    r"(?P<start>(?:.*/)?[^/]*?)(?<![0-9])(?P<number>[0-9]{1,18})"
    r"(?:-of-(?P<total>[0-9]{1,18})(?P<hash>-[0-9a-f]{16})?)?(?P<end>[^0-9/]*)",
    re.DOTALL,
)


@dataclass
class Series:
    """Files whose names differ only in a number."""

    start: str
    total: str | None
    """The 8 of `3-of-8`, as written."""
    end: str
    names: dict[int, str] = field(default_factory=dict)
    width: int = 0
    """The digits to which the numbers are padded, or 0."""

    @property
    def expected(self) -> range | None:
        """The numbers that should be there, or None if they seem to be labels, such as years."""
        first, last, count = min(self.names), max(self.names), len(self.names)
        total = int(self.total or 0)
        if last < total <= MAX_SHARDS:
            # The Hub counts from 0. Counting from 1 shows only in a last shard numbered `total`.
            return range(total)
        if first > 0 and last == total <= MAX_SHARDS:
            return range(1, total + 1)
        holes = last - first + 1 - count
        if first == 0 or (first == 1 and self.width):
            most_holes = 10 * count
        elif first == 1 or self.width:
            most_holes = count
        else:
            most_holes = (count - 1) // 2
        return range(first, last + 1) if holes <= most_holes else None

    @property
    def is_of_shards(self) -> bool:
        """A lone number must look like a shard's, as that of `train-clean-100.tar` does not."""
        is_marked = self.names.keys() == {0} or self.width or self.total
        return self.expected is not None and bool(is_marked or len(self.names) > 1)

    @property
    def glob(self) -> str:
        """What also fits the files that are yet to come."""
        return self.start + ("*-of-*" if self.total else "*") + self.end.removeprefix("-*")

    def name(self, number: int | str) -> str:
        digits = number if isinstance(number, str) else str(number).zfill(self.width)
        return self.start + digits + (f"-of-{self.total}" if self.total else "") + self.end

    def missing(self) -> list[str]:
        return [self.name(number) for number in self.expected or () if number not in self.names]

    def patterns(self) -> list[str]:
        """A range, which also names the holes, or else the names."""
        expected = self.expected
        if expected is None or len(expected) == 1:
            return list(self.names.values())
        first, last = (str(number).zfill(self.width) for number in (expected[0], expected[-1]))
        return [self.name(f"{{{first}..{last}}}")]


def series_in(names: Iterable[str]) -> tuple[list[Series], list[str]]:
    """The series among `names`, and the names that have no number."""
    groups: dict[tuple[str, str | None, str], list[re.Match[str]]] = {}
    others = []
    for name in names:
        if parts := _NUMBERED.fullmatch(name):
            end = ("-*" if parts["hash"] else "") + parts["end"]
            groups.setdefault((parts["start"], parts["total"], end), []).append(parts)
        else:
            others.append(name)
    found = []
    for key, group in groups.items():
        written = [parts["number"] for parts in group]
        width = max((len(digits) for digits in written if digits != str(int(digits))), default=0)
        if all(digits == str(int(digits)).zfill(width) for digits in written):
            numbered = {int(parts["number"]): parts[0] for parts in group}
            found.append(Series(*key, dict(sorted(numbered.items())), width))
        else:
            others += [parts[0] for parts in group]
    return found, others


def missing(names: Iterable[str]) -> list[str]:
    """The names that would fill the holes of each series."""
    return [name for series in series_in(names)[0] for name in series.missing()]


def as_setting(names: Sequence[str]) -> str | list[str]:
    """`names` for a configuration, with a range for each series."""
    found, others = series_in(names)
    patterns = [pattern for series in found for pattern in series.patterns()] + others
    return patterns[0] if len(patterns) == 1 else patterns


def closed_up(names: Sequence[str]) -> dict[str, str]:
    """New names for the shards of each series that has holes, so that one range names them all."""
    renamed = {}
    for series in series_in(names)[0]:
        if series.expected is None or not series.missing():
            continue
        total = series.total and str(len(series.names)).zfill(len(series.total))
        whole = Series(series.start, total, series.end.removeprefix("-*"), width=series.width)
        for number, name in enumerate(series.names.values(), series.expected[0]):
            renamed[name] = whole.name(number)
    return renamed
