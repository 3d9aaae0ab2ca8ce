"""`reports.schema`: validate each file, and name the JSON path of each violation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing.exceptions import Unresolvable

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.declaration.rules import Count, PositiveInt
from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped, counted
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.reports.files import JsonReports


@dataclass(frozen=True)
class SchemaEvidence:
    """How many of a subject's files follow its schema."""

    schema: str
    """The schema, as the settings name it."""
    files_checked: PositiveInt
    files_valid: Count
    """The files with no finding."""
    violations: Count
    """The findings, over all files."""


def check_schema(reports: JsonReports) -> Measurement[SchemaEvidence]:
    """Every file is strict JSON and valid against the subject's schema."""
    name = reports.settings.schema
    validator = _validator(reports)
    try:
        per_file = [list(_violations(validator, file)) for file in reports.files]
    except Unresolvable as error:
        raise InputError(
            "bad_schema",
            name,
            f"refers to {error.ref!r}, which is never fetched. Move that part into its $defs.",
        ) from None
    findings = [finding for found in per_file for finding in found]
    valid = per_file.count([])
    # A file with a violation is still judged on the rest of it. One that is not JSON has no rest.
    unparsed = sum(finding.code == "invalid_json" for finding in findings)
    return Measurement(
        f"{valid:,} of {counted(len(per_file), 'file')} valid against {name}",
        SchemaEvidence(name, len(per_file), valid, len(findings)),
        findings,
        sound=len(per_file) - unparsed,
    )


def _validator(reports: JsonReports) -> Validator:
    name, schema = reports.settings.schema, reports.schema
    dialect: type[Validator] = Draft202012Validator
    if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
        dialect = validator_for(schema, default=dialect)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise InputError(
            "bad_schema",
            f"{name} {error.json_path}",
            f"is not a JSON Schema: {clipped(error.message, 200)}. Correct it.",
        ) from None
    if not isinstance(schema, dict) or not schema.keys() & dialect.VALIDATORS.keys():
        raise InputError(
            "bad_schema", name, "has no rule that a file could break. Is it the right file?"
        )
    return dialect(schema, registry=schemas.REGISTRY)


def _violations(validator: Validator, file: LabFile) -> Iterator[Finding]:
    try:
        document = read_json(file)
    except InputError as error:
        problem = error.finding
        if problem.code == "bad_format":
            problem = Finding("invalid_json", problem.where, problem.message, group=file.name)
        yield problem
        return
    for path in schemas.non_finite(document):
        yield Finding(
            "non_finite",
            f"{file.name} {path}",
            "is NaN or infinite, which JSON forbids. Write null.",
            group=file.name,
        )
    for violation in sorted(validator.iter_errors(document), key=lambda error: error.json_path):
        yield Finding(
            "schema_violation",
            f"{file.name} {violation.json_path}",
            f"{clipped(violation.message, 200)}. Correct the file, or the schema.",
            group=file.name,
        )
