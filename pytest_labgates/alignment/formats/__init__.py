"""The files that a capture can be read from. Each format is one module with a `FORMAT`."""

from __future__ import annotations

from pytest_labgates.alignment.formats import flight_recorder, profiler, tables
from pytest_labgates.alignment.formats.base import Format
from pytest_labgates.core.reading.files import LabFile, foreign
from pytest_labgates.core.reading.formats import unread_format

FORMATS = (profiler.FORMAT, flight_recorder.FORMAT, tables.FORMAT)
"""In the order in which they are tried: a `.json` file may be any."""


def format_of(file: LabFile) -> Format:
    for candidate in FORMATS:
        if candidate.recognises(file):
            return candidate
    raise unread_format(file.name, [known.name for known in FORMATS], seen=foreign(file))
