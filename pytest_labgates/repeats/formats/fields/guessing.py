"""Guess from a table's columns which are metrics, and which name the cell."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_labgates.core.reading.fields import COMMA_NUMBER, NUMBER, canonical
from pytest_labgates.core.reading.files import LabFile, csv_rows
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.formats import Head, Recognised
from pytest_labgates.repeats.formats.fields.column_names import (
    SETTINGS_COLUMNS,
    counts_loops,
    direction_of,
    is_incidental,
    is_metric,
    may_be_metric,
    names_revision,
)
from pytest_labgates.repeats.formats.fields.rows import HYPERFINE_HEADER, read_rows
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
MAX_DEPTH = 4
"""How deep inside a row it looks for times and rates."""

Columns = Mapping[str, Sequence[Any]]

_AVERAGE = re.compile(r"mean|avg|median|p[0-9]{2}")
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
    try:
        rows = [dict(_flattened(record.data)) for record in read_rows(head.file, [])]
    except InputError as error:
        return _unreadable(head, str(error))
    if not rows:
        return _unreadable(head, f"{head.file.name} holds no result. Run the benchmark again.")
    columns = {name: [row.get(name) for row in rows] for name in rows[0]}
    metrics = {
        name: {"better": better} if (better := direction_of(name)) else None
        for name, values in columns.items()
        if (may_be_metric if head.asked else is_metric)(name) and _are_measurements(values, head)
    }
    named = set(map(canonical, head.asked.metrics if head.asked else ()))
    measured = [name for name in columns if name in metrics or canonical(name) in named]
    if not measured:
        return None
    # The other fields of a lone object describe the run as much as the cell.
    is_lone = bool(head.keys) and len(rows) == 1
    cell_by = [] if is_lone else _cell_by(columns, measured)
    sizes = _sizes(columns, cell_by)
    has_lists = any(items_of(rows[0][name]) for name in measured)
    has_repeats = has_lists or len(rows) >= 1.5 * len(sizes)
    if not _is_likely(head, columns, has_repeats and len(set(sizes)) == 1):
        return None
    return Recognised(
        {"cell_by": cell_by, "metrics": metrics},
        _GUESSES,
        needs_series=not has_repeats,
        constant={n: label(rows[0][n]) for n in cell_by if len(_sizes(columns, [n])) == 1},
        may_be_settings=is_lone and all(label(rows[0][name]).isdecimal() for name in measured),
    )


def _flattened(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A row's fields, and by their dotted paths the times and rates that are nested in it."""
    for key, value in data.items():
        if not isinstance(value, dict):
            if not prefix or (value and is_metric(prefix if _AVERAGE.fullmatch(key) else key)):
                yield prefix + key, value
        elif canonical(key) not in SETTINGS_COLUMNS and prefix.count(".") < MAX_DEPTH:
            yield from _flattened(value, f"{prefix}{key}.")


def _cell_by(columns: Columns, measured: Sequence[str]) -> list[str]:
    """A count of loops is a setting only if it is round, and the times are those of all loops.

    They are if a name says so, or if the count tells cells apart and no name says otherwise.
    """
    names = [n for n in columns if n not in measured and _names_cells(n, columns[n])]
    sure = [name for name in names if not counts_loops(name)]
    is_total = not any(re.search(r"(?i)per(?![a-z])|/", name) for name in measured)
    says_total = any(re.search("(?i)total|elapsed|wall|duration", name) for name in measured)

    def is_setting(name: str) -> bool:
        is_round = all(len(label(value).strip("0")) <= 2 for value in columns[name])
        sizes = _sizes(columns, [*sure, name])
        splits_evenly = len(sizes) > len(_sizes(columns, sure)) and len(set(sizes)) == 1
        return is_total and is_round and (says_total or splits_evenly)

    return [name for name in names if name in sure or is_setting(name)]


def _sizes(columns: Columns, cell_by: Sequence[str]) -> list[int]:
    """How many rows each cell would have."""
    rows = range(len(next(iter(columns.values()))))
    cells = (tuple(label(columns[name][row]) for name in cell_by) for row in rows)
    return list(collections.Counter(cells).values())


def _unreadable(head: Head, reason: str) -> Recognised | None:
    """A broken table of times is told of, unless it is hyperfine's and its JSON is there too."""
    names = head.keys or re.split(r"[,;\t]", head.data.partition(b"\n")[0].decode(errors="replace"))
    is_summary = list(names)[:3] == HYPERFINE_HEADER
    is_lone_summary = is_summary and not head.file.path.with_suffix(".json").exists()
    is_results = is_lone_summary or any(map(is_metric, names))
    return (
        Recognised(lacks=f"cannot be read. {reason}")
        if is_results and _is_likely(head, {}, False)
        else None
    )


def _is_worth_reading(file: LabFile) -> bool:
    """Decided by a table's size and header alone."""
    if file.size > MAX_BYTES:
        return False
    _, names = next(csv_rows(file), (0, []))
    return any(map(is_metric, names)) and _OTHER_TABLES.isdisjoint(map(canonical, names))


def _are_measurements(values: Sequence[Any], head: Head) -> bool:
    """Mostly numbers, and not a clock. The gates refuse a decimal comma, and say why."""
    if items_of(values[0]):
        return True
    texts = [label(value) for value in values]
    numbers = [float(text) for text in texts if re.match(NUMBER, text)]
    with_comma = sum(bool(re.match(COMMA_NUMBER, text)) for text in texts)
    if head.asked:
        return bool(
            numbers or with_comma
        )  # The rest, such as `OOM`, are then faults of their rows.
    only_rises = len(set(numbers)) > 50 and numbers == sorted(numbers)  # As the clock in a log.
    return not only_rises and 2 * (len(numbers) + with_comma) > len(values)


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


def _is_likely(head: Head, columns: Columns, is_balanced: bool) -> bool:
    """A column of times is not enough: the table's name or shape must also suggest a benchmark."""
    numbers_runs = not RUN_WORDS.isdisjoint(map(canonical, columns))
    is_numbered = NUMBERED_FILE.search(head.file.name)
    has_hint = RESULT_WORDS.search(head.file.name)
    return bool(head.asked or is_balanced or numbers_runs or is_numbered or has_hint)
