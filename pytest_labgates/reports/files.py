"""Find a subject's JSON files and read the schema that they must follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.reports.settings import Settings


@dataclass(frozen=True)
class JsonReports:
    """At least one file, and the schema for all of them."""

    settings: Settings
    files: list[LabFile]
    schema: Any


def open_reports(lab: Lab, settings: Settings) -> JsonReports:
    """A `reports` subject: its `files` and their `schema`."""
    name = settings.schema.removesuffix(".json")
    shipped = name in schemas.names() and not (lab.root / settings.schema).exists()
    schema = schemas.load(name) if shipped else read_json(lab.file(settings.schema))
    return JsonReports(settings, lab.files(settings.files), schema)
