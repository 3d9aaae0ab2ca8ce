"""What is wrong with the records of a cell. Each fault is at its record, in the cell's group."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import clipped, listed
from pytest_labgates.repeats.cells.readings import Reading

_REMEDIES = {
    "aggregates_only": "A mean and a deviation are not repeats.",
    "duplicate_file": "A copy is no repeat: run the benchmark again.",
    "duplicate_row": "A copy is no repeat: delete it, and run the benchmark again.",
    "failed_run": "The time of a failed run proves nothing. Mend it and run it again.",
    "invalid_value": "A measurement is a finite number above 0. Run it again, on more work if it "
    "is too fast to time.",
    "missing_field": "Run it again, or narrow `files` if this is no result.",
    "unexpected_value": "Run it again, or correct `expect`.",
}


def of_records(group: str, readings: Sequence[Reading], metric: str | None) -> list[Finding]:
    """The faults that concern one metric, or with None those that concern them all."""
    return [
        Finding(
            fault.code,
            reading.source,
            f"{fault.detail}, in the cell {group}. {_REMEDIES.get(fault.code, '')}".strip(),
            group=group,
        )
        for reading in readings
        for fault in reading.faults
        if fault.metric == metric
    ]


def disagreements(cell: str, readings: Sequence[Reading]) -> Iterator[Finding]:
    """The `same` fields that have more than one value."""
    seen: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for reading in readings:
        for path, value in reading.same.items():
            seen[path].setdefault(value, reading.source)
    for path, sources in seen.items():
        if len(sources) > 1:
            cases = listed((f"{clipped(value)} in {at}" for value, at in sources.items()), 3)
            message = f"is {cases}. These are not repeats of one run. Run the odd ones again."
            yield Finding("not_same", f"{cell} ({path})", message)


def uneven_components(cell: str, readings: Sequence[Reading]) -> Iterator[Finding]:
    """The repeats whose components are not those that most repeats have."""
    sound = [reading for reading in readings if reading.components and not reading.faults]
    kinds = collections.Counter(frozenset(reading.components) for reading in sound)
    if len(kinds) < 2:
        return
    usual = max(kinds, key=kinds.__getitem__)
    for reading in sound:
        if odd := sorted(reading.components.keys() ^ usual):
            message = (
                f"differs from the other repeats of {cell} by the component {listed(odd)}. "
                "Record the same components in every repeat."
            )
            yield Finding("missing_field", reading.source, message, group=cell)
