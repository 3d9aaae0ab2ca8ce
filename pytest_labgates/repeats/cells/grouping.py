"""Join the parts that files give into cells, and check each repeat against the others."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeVar

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted, listed
from pytest_labgates.repeats.cells import copies
from pytest_labgates.repeats.cells.cell import Identity, Reading, Run
from pytest_labgates.repeats.cells.result_files import Part
from pytest_labgates.repeats.formats import Fault
from pytest_labgates.repeats.formats.fields.serving import lost_requests
from pytest_labgates.repeats.formats.values import BENCHMARK, cell_name
from pytest_labgates.repeats.settings import Settings

Item = TypeVar("Item")
Key = TypeVar("Key")

SIZE_GAP = 1.25
"""Runs whose sizes are further apart than this did different work, and not only other prompts."""
LARGEST_FIRST_NUMBER = 1000
"""Numbers that start above it are ids or times, among which a gap says nothing."""

_SURVIVORS = "A run that crashed or was deleted makes the rest look too steady. Run it again."


class Group(NamedTuple):
    """The runs of one cell."""

    fields: Mapping[str, str]
    identity: Identity
    runs: list[Run]


def group_by_cell(parts: Sequence[Part], settings: Settings, by_file: bool) -> list[Group]:
    """With `by_file` each file is a run. Otherwise each record is, in the order of any numbers."""
    for namesakes in _grouped(parts, lambda part: part.base).values():
        _mark_variants([r for part in namesakes for r in part.readings if r.work or r.sizes])
    variants = _split_by_variant(parts, settings.reader.names_cells)
    cells = _grouped(variants, lambda part: cell_name(part.fields)).values()
    digest = functools.cache(copies.content_digest)
    groups = []
    for own in cells:
        # Files that a command has just written are copies only if no timer would tie by chance.
        if not (settings.command and copies.may_tie([p.readings[0] for p in own], len(cells))):
            _void_copied_files(own, digest)
        readings = [reading for part in own for reading in part.readings]
        _note_lost_requests(readings, settings.max_failed_requests_pct)
        identity = _identity(own[0].base, readings)
        if by_file:
            runs = [Run(part.file.name, part.readings, part.number) for part in own]
        else:
            if settings.rows_are_numbered:
                _void_repeated_runs(readings)
            readings.sort(key=lambda reading: reading.number or 0)
            runs = [Run(reading.source, [reading], reading.number) for reading in readings]
        groups.append(Group(own[0].fields, identity, runs))
    return groups


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _identity(base: str, readings: Sequence[Reading]) -> Identity:
    completed = max(reading.completed or 0 for reading in readings)
    sized = [reading.sizes for reading in readings if reading.sizes]
    sizes = {key: fmean(own[key] for own in sized if key in own) for key in (sized or [{}])[0]}
    return Identity(base, readings[0].work, sizes, completed or None)


def _split_by_variant(parts: Sequence[Part], are_named: bool) -> Iterator[Part]:
    """A part for each variant, whose work joins its fields.

    A benchmark that a file still holds twice is numbered: the file may not record what differed,
    so the two are never pooled.
    """
    seen: collections.Counter[tuple[str, str]] = collections.Counter()
    for part in parts:
        for variant, readings in _grouped(part.readings, lambda reading: reading.variant).items():
            added = dict(variant)
            if are_named:
                name = cell_name({BENCHMARK: part.fields[BENCHMARK], **added})
                seen[place := (part.file.name, name)] += 1
                added = {BENCHMARK: f"{name} #{seen[place]}" if seen[place] > 1 else name}
            yield part._replace(fields={**part.fields, **added}, readings=readings)


def _mark_variants(readings: Sequence[Reading]) -> None:
    """Give each reading of one name the work that tells it from the others."""
    choices = dict.fromkeys(item for reading in readings for item in reading.work.items())
    varying = [key for key, own in _grouped(choices, lambda item: item[0]).items() if len(own) > 1]
    for reading in readings:
        reading.variant = tuple((key, reading.work[key]) for key in varying if key in reading.work)
    for size in dict.fromkeys(size for reading in readings for size in reading.sizes):
        for alike in _grouped(readings, lambda reading: reading.variant).values():
            if all(size in reading.sizes for reading in alike):
                _mark_size(alike, size)


def _mark_size(readings: Sequence[Reading], size: str) -> None:
    first, *others = sorted(readings, key=lambda reading: reading.sizes[size])
    clusters = [[first]]
    for reading in others:
        if reading.sizes[size] > SIZE_GAP * clusters[-1][-1].sizes[size]:
            clusters.append([])
        clusters[-1].append(reading)
    for cluster in clusters if len(clusters) > 1 else ():
        for reading in cluster:
            reading.variant += ((size, f"{cluster[0].sizes[size]:.0f}"),)


def _void_copied_files(parts: Sequence[Part], digest: Callable[[LabFile], bytes]) -> None:
    """Only files that tie on their values are read again, to compare their content."""
    for values, tied in _grouped(parts, lambda part: part.readings[0].values).items():
        if not values or len(tied) == 1:
            continue
        for original, *others in _grouped(tied, lambda part: digest(part.file)).values():
            fault = Fault("duplicate_file", f"has the same content as {original.file.name}")
            for copy in others:
                del copy.readings[1:]
                copy.readings[0].source = copy.file.name
                copy.readings[0].void(fault)


def _void_repeated_runs(readings: Sequence[Reading]) -> None:
    """A numbered row may be in two files, such as a log and its backup."""
    measured = [reading for reading in readings if reading.values]
    for original, *others in _grouped(measured, lambda r: (r.number, r.values)).values():
        for copy in others:
            copy.void(Fault("duplicate_row", f"has the number and the values of {original.source}"))


def _note_lost_requests(readings: Sequence[Reading], max_failed_pct: float) -> None:
    """Where no file says how many requests were asked for, take the most that a repeat did."""
    most = max(reading.completed or 0 for reading in readings)
    for reading in readings:
        if reading.completed is None or any(fault.metric is None for fault in reading.faults):
            continue
        if fault := lost_requests(most - reading.completed, reading.completed, max_failed_pct):
            reading.faults.append(Fault(fault.code, f"{fault.detail}, going by another repeat"))


def absences(groups: Sequence[Group], path_fields: Sequence[str]) -> Iterator[list[Finding]]:
    """For each cell, the repeats that crashed or were deleted, by the holes that they leave."""
    places = [tuple(group.fields[name] for name in path_fields) for group in groups]
    numbers = [{run.number for run in group.runs if run.number is not None} for group in groups]
    expected = {
        place: _expected_numbers([numbers[at] for at in peers])
        for place, peers in _grouped(range(len(groups)), places.__getitem__).items()
    }
    for group, place, own, files in zip(groups, places, numbers, _lacking(groups), strict=True):
        if files:
            lack = f"is absent from {counted(len(files), 'file')}, such as {files[0]}."
        elif lacked := sorted(expected[place] - own):
            lack = f"has no repeat {listed(lacked)}."
        else:
            yield []
            continue
        name = cell_name(group.fields)
        yield [Finding.inconclusive("missing_repeat", name, f"{lack} {_SURVIVORS}")]


def _expected_numbers(peers: Sequence[set[int]]) -> set[int]:
    """Of cells that share their files: those that most have, and the first of each gap."""
    counts = collections.Counter(itertools.chain(*peers))
    usual = {number for number, count in counts.items() if 2 * count > len(peers)}
    numbers = sorted(counts)
    if not numbers or numbers[0] > LARGEST_FIRST_NUMBER:
        return usual
    if numbers[0] == 2:  # A count that starts at 2 has lost its first.
        usual.add(1)
    return usual | {low + 1 for low, high in itertools.pairwise(numbers) if high > low + 1}


def _lacking(groups: Sequence[Group]) -> Iterator[list[str]]:
    """For each cell, the files that lack it and hold a cell with which it shares another file."""
    files = [{run.source for run in group.runs} for group in groups]
    beside: dict[str, list[set[str]]] = collections.defaultdict(list)
    for own in files:
        for file in own:
            beside[file].append(own)
    related = functools.cache(lambda file: set().union(*beside[file]))
    for own in files:
        fullest = max(sorted(own), key=lambda file: len(beside[file]))
        yield sorted(related(fullest) - own)
