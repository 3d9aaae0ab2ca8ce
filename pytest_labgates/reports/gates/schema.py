"""`reports.schema`: validate each file, and name the JSON path of each violation."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.declaration.rules import Count, PositiveInt
from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped, counted
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.reports.checker import Checker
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
    checker = Checker(name, reports.schema)
    per_file = [list(_faults(checker, file)) for file in reports.files]
    findings = [finding for found in per_file for finding in found]
    valid = per_file.count([])
    # A file with a violation is still judged on the rest of it. These two have no rest.
    unjudged = sum(finding.code in ("invalid_json", "no_rule_applies") for finding in findings)
    return Measurement(
        f"{valid:,} of {counted(len(per_file), 'file')} valid against {name}",
        SchemaEvidence(name, len(per_file), valid, len(findings)),
        findings,
        sound=len(per_file) - unjudged,
    )


def _faults(checker: Checker, file: LabFile) -> Iterator[Finding]:
    try:
        document = read_json(file, unique_keys=True)
    except InputError as error:
        problem = error.finding
        if problem.code == "bad_format":
            problem = Finding("invalid_json", problem.where, problem.message, group=file.name)
        yield problem
        return
    for path in schemas.non_finite(document):
        message = "is NaN or infinite, which JSON forbids. Mend the program that wrote it."
        yield Finding("non_finite", f"{file.name} {path}", message, group=file.name)
    try:
        violations = checker.violations(document)
    except RecursionError:
        message = "nests too deeply to be checked, or a `$ref` leads to itself. Flatten either."
        raise InputError("too_large", file.name, message) from None
    if violations is None:
        message = (
            f"holds {clipped(json.dumps(document), 40)}, to which no rule of the schema applies. "
            "Write the file again, or give the schema a `type` and `required`."
        )
        yield Finding.inconclusive("no_rule_applies", file.name, message, group=file.name)
    for violation in violations or ():
        message = f"{clipped(violation.message, 200)}. Correct the file, or the schema."
        where = f"{file.name} {violation.json_path}"
        yield Finding("schema_violation", where, message, group=file.name)
