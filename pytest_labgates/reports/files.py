"""Find a subject's JSON files and read the schema that they must follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.reading.yaml_file import read_yaml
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
    if name in schemas.names() and not lab.exists(settings.schema):
        return JsonReports(settings, lab.files(settings.files), schemas.load(name))
    schema = lab.file(settings.schema)
    # `*.json` may fit the schema too, which is no report.
    files = [file for file in lab.files(settings.files) if file.name != schema.name]
    if not files:
        raise no_match(settings.files)
    if schema.suffix in (".yaml", ".yml"):
        return JsonReports(settings, files, read_yaml(schema))
    return JsonReports(settings, files, read_json(schema, unique_keys=True))
