"""Join the parts that files give into cells, and check each repeat against the others."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted, listed
from pytest_labgates.repeats.cells.cell import Run
from pytest_labgates.repeats.cells.copies import values_of
from pytest_labgates.repeats.cells.readings import Reading
from pytest_labgates.repeats.cells.result_files import Part
from pytest_labgates.repeats.formats.fields.serving import lost_requests
from pytest_labgates.repeats.formats.interface import Fault
from pytest_labgates.repeats.formats.labels import BENCHMARK, cell_name

_SURVIVORS = "If a run crashed or was deleted, the rest look steadier than the benchmark is."


@dataclasses.dataclass(frozen=True)
class Group:
    """The parts of one cell."""

    name: str
    fields: dict[str, str]
    parts: list[Part]


def group_by_cell(parts: Sequence[Part], max_failed_pct: float) -> list[Group]:
    groups: dict[str, Group] = {}
    for part, fields in _with_cell_fields(parts):
        name = cell_name(fields)
        groups.setdefault(name, Group(name, fields, [])).parts.append(part)
    for group in groups.values():
        group.parts[:] = _with_lost_requests(_without_copied_files(group.parts), max_failed_pct)
    return list(groups.values())


def file_runs(group: Group) -> list[Run]:
    """Each file as one repeat."""
    return [Run(part.origin.file.name, part.readings, part.origin.number) for part in group.parts]


def record_runs(group: Group) -> list[Run]:
    """Each record as one repeat or list of repeats, in the order of their numbers if any."""
    readings = _without_repeated_runs([r for part in group.parts for r in part.readings])
    runs = [Run(reading.source, [reading], reading.number) for reading in readings]
    return sorted(runs, key=lambda run: run.number or 0)


class Absences:
    """Finds the repeats that crashed or were deleted, by the holes that they leave."""

    def __init__(self, groups: Sequence[Group]) -> None:
        cells = collections.Counter(_peers(group) for group in groups)
        held: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        self._numbers: dict[str, set[int | None]] = collections.defaultdict(set)
        for group in groups:
            held[_peers(group)].update(part.origin.file.name for part in group.parts)
            self._numbers[_peers(group)].update(part.origin.number for part in group.parts)
        # A file with half of the cells or fewer holds extra repeats for those alone.
        self._whole_runs = {
            peers: [file for file, count in files.items() if 2 * count > cells[peers]]
            for peers, files in held.items()
        }

    def among_files(self, group: Group) -> list[Finding]:
        present = {part.origin.file.name for part in group.parts}
        absent = [file for file in self._whole_runs[_peers(group)] if file not in present]
        if not absent:
            return numbering_holes(group.name, self._numbers[_peers(group)])
        message = f"is absent from {counted(len(absent), 'file')}, such as {absent[0]}."
        return [Finding.inconclusive("missing_repeat", group.name, f"{message} {_SURVIVORS}")]


def numbering_holes(cell: str, numbers: Iterable[int | None]) -> list[Finding]:
    known = sorted({number for number in numbers if number is not None})
    gaps = [low + 1 for low, high in itertools.pairwise(known) if high > low + 1]
    if not gaps:
        return []
    return [
        Finding.inconclusive("missing_repeat", cell, f"has no repeat {listed(gaps)}. {_SURVIVORS}")
    ]


def _peers(group: Group) -> str:
    """The same for the cells that share their files."""
    return cell_name(group.parts[0].origin.fields)


def _with_cell_fields(parts: Sequence[Part]) -> Iterator[tuple[Part, dict[str, str]]]:
    """Each part with the fields of its cell.

    Benchmarks of one name are told apart by the options in which they differ. Those that a file
    still holds twice are numbered: it may not record what differed, so they are never pooled.
    """
    choices: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for part in parts:
        for option, value in part.options.items():
            choices[part.fields[BENCHMARK], option].add(value)
    seen: collections.Counter[tuple[str, str]] = collections.Counter()
    for part in parts:
        fields = {**part.origin.fields, **part.fields}
        if (name := part.fields.get(BENCHMARK)) is not None:
            telling = [f"{k}={v}" for k, v in part.options.items() if len(choices[name, k]) > 1]
            fields[BENCHMARK] = " ".join([name, *telling])
            place = part.origin.file.name, cell_name(fields)
            seen[place] += 1
            if seen[place] > 1:
                fields[BENCHMARK] += f" #{seen[place]}"
        yield part, fields


def _without_copied_files(parts: Sequence[Part]) -> list[Part]:
    """Only files that tie on their values are read again, to compare their content."""
    ties = collections.Counter(values_of(part.readings[0]) for part in parts)
    firsts: dict[bytes, Part] = {}
    checked = []
    for part in parts:
        values = values_of(part.readings[0])
        is_suspect = bool(values) and ties[values] > 1
        original = firsts.setdefault(part.origin.digest, part) if is_suspect else part
        checked.append(part if original is part else _as_copy(part, original))
    return checked


def _without_repeated_runs(readings: Sequence[Reading]) -> Iterator[Reading]:
    """A numbered row may be in two files, such as a log and its backup."""
    firsts: dict[object, Reading] = {}
    for reading in readings:
        original = reading
        if reading.number is not None and (values := values_of(reading)):
            original = firsts.setdefault((reading.number, values), reading)
        if original is reading:
            yield reading
        else:
            detail = f"has the number and the values of {original.source}"
            yield Reading.void(reading.source, Fault("duplicate_row", detail))


def _as_copy(part: Part, original: Part) -> Part:
    fault = Fault("duplicate_file", f"has the same content as {original.origin.file.name}")
    return dataclasses.replace(part, readings=[Reading.void(part.origin.file.name, fault)])


def _with_lost_requests(parts: list[Part], max_failed_pct: float) -> list[Part]:
    """Where no file says how many requests were asked for, the most that any repeat completed."""
    most = max(reading.completed or 0 for part in parts for reading in part.readings)
    if not most:
        return parts

    def checked(reading: Reading) -> Reading:
        if reading.completed is None or reading.failed:
            return reading
        fault = lost_requests(most - reading.completed, reading.completed, max_failed_pct)
        if fault is None:
            return reading
        fault = fault._replace(detail=f"{fault.detail}, going by another repeat")
        return dataclasses.replace(reading, faults=[*reading.faults, fault], failed=True)

    return [dataclasses.replace(part, readings=list(map(checked, part.readings))) for part in parts]
