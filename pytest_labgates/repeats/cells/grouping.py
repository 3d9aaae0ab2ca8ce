"""Join the parts that files give into cells, and check each repeat against the others."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted, listed
from pytest_labgates.repeats.cells import copies
from pytest_labgates.repeats.cells.cell import Identity, Run
from pytest_labgates.repeats.cells.readings import Reading
from pytest_labgates.repeats.cells.result_files import Part
from pytest_labgates.repeats.formats import Fault
from pytest_labgates.repeats.formats.fields.serving import lost_requests
from pytest_labgates.repeats.formats.labels import BENCHMARK, cell_name
from pytest_labgates.repeats.settings import Settings

SIZE_GAP = 1.25
"""Runs whose sizes are further apart than this did different work, and not only other prompts."""
LARGEST_FIRST_NUMBER = 1000
"""Numbers that start above it are ids or times, among which a gap says nothing."""

_SURVIVORS = "A run that crashed or was deleted makes the rest look too steady. Run it again."


@dataclass(frozen=True)
class Group:
    """The parts of one cell."""

    name: str
    fields: dict[str, str]
    base: str
    parts: list[Part]

    @property
    def readings(self) -> list[Reading]:
        return [reading for part in self.parts for reading in part.readings]

    @property
    def identity(self) -> Identity:
        readings = self.readings
        completed = max(reading.completed or 0 for reading in readings)
        sized = [reading.sizes for reading in readings if reading.sizes]
        sizes = {key: fmean(own[key] for own in sized if key in own) for key in (sized or [{}])[0]}
        return Identity(self.base, readings[0].work, sizes, completed or None)


def group_by_cell(parts: Sequence[Part], settings: Settings) -> list[Group]:
    groups: dict[str, Group] = {}
    for part, base, fields in _with_cell_fields(parts):
        name = cell_name(fields)
        groups.setdefault(name, Group(name, fields, base, [])).parts.append(part)
    for group in groups.values():
        distinct = _without_copied_files(group.parts, len(groups), is_fresh=bool(settings.command))
        group.parts[:] = _with_lost_requests(distinct, settings.max_failed_requests_pct)
    return list(groups.values())


def _with_cell_fields(parts: Sequence[Part]) -> Iterator[tuple[Part, str, dict[str, str]]]:
    """Each part, split by its work, with the base name and the fields of its cell.

    Benchmarks of one name are told apart by the work in which they differ. Those that a file still
    holds twice are numbered: it may not record what differed, so they are never pooled.
    """
    bases = [cell_name({**part.origin.fields, **part.fields}) for part in parts]
    namesakes: dict[str, list[Reading]] = collections.defaultdict(list)
    for part, base in zip(parts, bases, strict=True):
        namesakes[base] += [reading for reading in part.readings if reading.work or reading.sizes]
    telling = {
        id(reading): work
        for readings in namesakes.values()
        for work, alike in _variants(readings)
        for reading in alike
    }
    seen: collections.Counter[tuple[str, str]] = collections.Counter()
    for part, base in zip(parts, bases, strict=True):
        variants = collections.defaultdict(list)
        for reading in part.readings:
            variants[telling.get(id(reading), ())].append(reading)
        for work, readings in variants.items():
            fields = {**part.origin.fields, **part.fields}
            if BENCHMARK not in part.fields:
                fields |= work
            else:
                fields[BENCHMARK] += "".join(f" {key}={value}" for key, value in work)
                seen[place := (part.origin.file.name, cell_name(fields))] += 1
                fields[BENCHMARK] += f" #{seen[place]}" if seen[place] > 1 else ""
            yield Part(part.origin, part.fields, readings), base, fields


Work = tuple[tuple[str, str], ...]


def _variants(readings: Sequence[Reading]) -> Iterable[tuple[Work, list[Reading]]]:
    """The readings that did the same work, with what tells them from the others."""
    choices = collections.defaultdict(set)
    for reading in readings:
        for key, value in reading.work.items():
            choices[key].add(value)
    keys = [key for key, values in choices.items() if len(values) > 1]
    alike = collections.defaultdict(list)
    for reading in readings:
        work = tuple((key, reading.work[key]) for key in keys if key in reading.work)
        alike[work].append(reading)
    variants = list(alike.items())
    for size in dict.fromkeys(size for reading in readings for size in reading.sizes):
        variants = [split for variant in variants for split in _by_size(*variant, size)]
    return variants


def _by_size(work: Work, readings: list[Reading], size: str) -> list[tuple[Work, list[Reading]]]:
    if not all(size in reading.sizes for reading in readings):
        return [(work, readings)]
    first, *others = sorted(readings, key=lambda reading: reading.sizes[size])
    clusters = [[first]]
    for reading in others:
        if reading.sizes[size] > SIZE_GAP * clusters[-1][-1].sizes[size]:
            clusters.append([])
        clusters[-1].append(reading)
    if len(clusters) == 1:
        return [(work, readings)]
    return [((*work, (size, f"{own[0].sizes[size]:.0f}")), own) for own in clusters]


def file_runs(group: Group) -> list[Run]:
    """Each file as one repeat."""
    return [Run(part.origin.file.name, part.readings, part.origin.number) for part in group.parts]


def record_runs(group: Group, are_numbered: bool) -> list[Run]:
    """Each record as one repeat or list of repeats, in the order of their numbers if any."""
    readings = _without_repeated_runs(group.readings) if are_numbered else group.readings
    runs = [Run(reading.source, [reading], reading.number) for reading in readings]
    return sorted(runs, key=lambda run: run.number or 0)


def absences(groups: Sequence[Group], runs: Sequence[Sequence[Run]]) -> Iterator[list[Finding]]:
    """For each cell, the repeats that crashed or were deleted, by the holes that they leave."""
    peers = [cell_name(group.parts[0].origin.fields) for group in groups]
    cells = collections.Counter(peers)
    numbers: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for own_peers, own in zip(peers, runs, strict=True):
        numbers[own_peers].update({run.number for run in own if run.number is not None})
    gaps = {name: _gaps(sorted(counts)) for name, counts in numbers.items()}
    usual = {
        name: {number for number, count in counts.items() if 2 * count > cells[name]}
        for name, counts in numbers.items()
    }
    for group, own_peers, own, files in zip(groups, peers, runs, _lacking(runs), strict=True):
        lacked = sorted(usual[own_peers].union(gaps[own_peers]) - {run.number for run in own})
        if files:
            lack = f"is absent from {counted(len(files), 'file')}, such as {files[0]}."
        elif lacked:
            lack = f"has no repeat {listed(lacked)}."
        else:
            yield []
            continue
        yield [Finding.inconclusive("missing_repeat", group.name, f"{lack} {_SURVIVORS}")]


def _gaps(numbers: Sequence[int]) -> list[int]:
    """The first number of each gap. A count that starts at 2 has lost its first."""
    if not numbers or numbers[0] > LARGEST_FIRST_NUMBER:
        return []
    counted_from = [0, *numbers] if numbers[0] == 2 else numbers
    return [low + 1 for low, high in itertools.pairwise(counted_from) if high > low + 1]


def _lacking(runs: Sequence[Sequence[Run]]) -> Iterator[list[str]]:
    """For each cell, the files that lack it and hold a cell with which it shares another file."""
    files = [{run.source for run in own} for own in runs]
    beside: dict[str, list[set[str]]] = collections.defaultdict(list)
    for own in files:
        for file in own:
            beside[file].append(own)
    related: dict[str, set[str]] = {}
    for own in files:
        fullest = max(sorted(own), key=lambda file: len(beside[file]))
        if fullest not in related:
            related[fullest] = set().union(*beside[fullest])
        yield sorted(related[fullest] - own)


def _without_copied_files(parts: Sequence[Part], cells: int, is_fresh: bool) -> list[Part]:
    """Only files that tie on their values are read again, to compare their content.

    Files that a command has just written are copies only if no timer would tie so by chance.
    """
    readings = [part.readings[0] for part in parts]
    values = list(map(copies.values_of, readings))
    ties = collections.Counter(values)
    if len(ties) == len(parts) or (is_fresh and copies.may_tie(readings, cells)):
        return list(parts)
    firsts: dict[bytes, Part] = {}
    checked = []
    for part, own in zip(parts, values, strict=True):
        original = firsts.setdefault(part.origin.digest, part) if own and ties[own] > 1 else part
        checked.append(part if original is part else _as_copy(part, original))
    return checked


def _without_repeated_runs(readings: Sequence[Reading]) -> Iterator[Reading]:
    """A numbered row may be in two files, such as a log and its backup."""
    firsts: dict[object, Reading] = {}
    for reading in readings:
        values = copies.values_of(reading)
        original = firsts.setdefault((reading.number, values), reading) if values else reading
        if original is reading:
            yield reading
        else:
            detail = f"has the number and the values of {original.source}"
            yield reading.voided(Fault("duplicate_row", detail))


def _as_copy(part: Part, original: Part) -> Part:
    fault = Fault("duplicate_file", f"has the same content as {original.origin.file.name}")
    void = dataclasses.replace(part.readings[0].voided(fault), source=part.origin.file.name)
    return dataclasses.replace(part, readings=[void])


def _with_lost_requests(parts: list[Part], max_failed_pct: float) -> list[Part]:
    """Where no file says how many requests were asked for, the most that any repeat completed."""
    most = max(reading.completed or 0 for part in parts for reading in part.readings)
    if not most:
        return parts

    def checked(reading: Reading) -> Reading:
        if reading.completed is None or reading.faults:
            return reading
        fault = lost_requests(most - reading.completed, reading.completed, max_failed_pct)
        if fault is None:
            return reading
        fault = fault._replace(detail=f"{fault.detail}, going by another repeat")
        return dataclasses.replace(reading, faults=[fault])

    return [dataclasses.replace(part, readings=list(map(checked, part.readings))) for part in parts]
