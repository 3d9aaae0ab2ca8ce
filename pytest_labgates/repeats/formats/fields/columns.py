"""Guess from a table's columns which are metrics, and which name the cell."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_labgates.core.reading.fields import COMMA_NUMBER, NUMBER, canonical
from pytest_labgates.core.reading.files import LabFile, csv_rows
from pytest_labgates.repeats.formats.fields.column_names import (
    direction_of,
    is_incidental,
    names_revision,
)
from pytest_labgates.repeats.formats.fields.rows import read_rows
from pytest_labgates.repeats.formats.interface import Head, Recognised
from pytest_labgates.repeats.formats.labels import (
    NUMBERED_FILE,
    RESULT_WORDS,
    RUN_WORDS,
    is_clock_time,
    label,
)
from pytest_labgates.repeats.formats.paths import items_of

MAX_BYTES = 2**20
"""Discovery reads no larger table: those are manifests and logs."""

_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?")
_OTHER_TABLES = {"rank", "dp_rank", "step", "epoch", "loss", "neuron", "neuron_id", "time_unit"}
_OTHER_TABLES |= {"path", "audio", "wav", "text", "speaker", "pre", "post"}
"""Columns of logs, manifests, graphs and tools' summaries, which have times too."""

_GUESSES = {
    "metrics": "Are these the metrics that must repeat, and is `better` right?",
    "cell_by": "Do these columns tell all of the configurations apart?",
}


def guess_columns(head: Head) -> Recognised | None:
    if not (head.asked or _is_worth_reading(head.file)):
        return None
    rows = [record.data for record in read_rows(head.file, [])]
    if not rows:
        return None
    columns = {name: [row.get(name) for row in rows] for name in rows[0]}
    metrics = {
        name: {"better": better}
        for name, values in columns.items()
        if (better := direction_of(name)) and _are_measurements(values, head)
    }
    named = head.asked.metrics if head.asked else ()
    measured = [name for name in columns if name in metrics or name in named]
    if not measured:
        return None
    cell_by = [
        name for name in columns if name not in measured and _names_cells(name, columns[name])
    ]
    if head.is_json and len(rows) == 1:
        cell_by = []  # The other fields of a lone object describe the run as much as the cell.
    sizes = collections.Counter(tuple(label(row.get(name)) for name in cell_by) for row in rows)
    has_lists = any(items_of(rows[0][name]) for name in measured)
    has_repeats = has_lists or len(rows) >= 1.5 * len(sizes)
    if not _is_likely(head, columns, has_repeats and len(set(sizes.values())) == 1):
        return None
    settings = {"cell_by": cell_by, "metrics": metrics}
    return Recognised(settings, _GUESSES, needs_series=not has_repeats)


def _is_worth_reading(file: LabFile) -> bool:
    """Decided by a table's size and header alone."""
    if file.size > MAX_BYTES:
        return False
    _, names = next(csv_rows(file), (0, []))
    return any(map(direction_of, names)) and _OTHER_TABLES.isdisjoint(map(canonical, names))


def _are_measurements(values: Sequence[Any], head: Head) -> bool:
    """Mostly numbers, and not a clock. The gates refuse a decimal comma, and say why."""
    if items_of(values[0]):
        return True
    texts = [label(value) for value in values]
    numbers = [float(text) for text in texts if re.match(NUMBER, text)]
    with_comma = sum(bool(re.match(COMMA_NUMBER, text)) for text in texts)
    # A long column that only rises is a clock in a log, but benchmark results may be sorted.
    only_rises = len(set(numbers)) > 50 and numbers == sorted(numbers)
    if only_rises and not head.asked:
        return False
    return 2 * (len(numbers) + with_comma) > len(values)


def _names_cells(name: str, values: Sequence[Any]) -> bool:
    if is_incidental(name):
        return False
    if any(isinstance(value, list | dict) or is_clock_time(value) for value in values):
        return False
    labels = set(map(label, values))
    if names_revision(name) and len(labels) == 1:
        return False
    # A setting such as 0.5 or 1.25 is round, and a measurement is not.
    digits = [text.replace(".", "").strip("0") for text in labels if _FRACTION.fullmatch(text)]
    is_measured = any(len(own) > 3 for own in digits)
    return not is_measured or 2 * len(labels) <= len(values)


def _is_likely(head: Head, columns: Mapping[str, object], is_balanced: bool) -> bool:
    """A column of times is not enough: the table's name or shape must also suggest a benchmark."""
    numbers_runs = not RUN_WORDS.isdisjoint(map(canonical, columns))
    is_numbered = NUMBERED_FILE.search(head.file.name)
    has_hint = RESULT_WORDS.search(head.file.name)
    return bool(head.asked or is_balanced or numbers_runs or is_numbered or has_hint)
