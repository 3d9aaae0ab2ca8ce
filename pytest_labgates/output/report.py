"""A run's results, and their form in `report.json`."""

from __future__ import annotations

import collections
import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Final, Literal

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.declaration.rules import Count, NonNegative, Rules, Text
from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import Finding, InputError, Status

FORMAT: Final = "labgates.report.v1"


@dataclass(frozen=True)
class Entry:
    """A finding as the report shows it."""

    code: Text
    severity: Literal["error", "warning"]
    where: str
    message: str

    @classmethod
    def of(cls, finding: Finding) -> Entry:
        severity: Any = "error" if finding.status.red else "warning"
        return cls(finding.code, severity, finding.where, finding.message)


@dataclass(frozen=True)
class Input:
    """A file that a gate read."""

    path: str
    bytes: Count


@dataclass(frozen=True)
class Result:
    """A gate applied to a subject."""

    id: Text
    gate: Annotated[str, Rules(pattern=r"^\w+\.\w+$")]
    subject: str
    status: Status
    summary: str
    findings: Sequence[Entry] = ()
    evidence: Mapping[str, Any] = field(default_factory=dict)
    """Follows `evidence/<gate>.json`. Empty where nothing was measured."""
    artifacts: Mapping[str, Text] = field(default_factory=dict)
    """Paths relative to the report folder."""
    inputs: Sequence[Input] = ()
    omitted: Mapping[str, Count] = field(default_factory=dict)
    """How many entries a capped list leaves out. The artifact of the same name has them all."""
    duration_s: NonNegative = 0.0

    @classmethod
    def unmeasured(cls, result_id: str, status: Status, code: str, message: str) -> Result:
        """A result of which no gate gave an account."""
        gate, _, subject = result_id.removesuffix("]").partition("[")
        return cls(
            result_id, gate, subject, status, message, [Entry(code, "error", result_id, message)]
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Result:
        findings = [Entry(**finding) for finding in stored["findings"]]
        inputs = [Input(**file) for file in stored["inputs"]]
        typed = {"status": Status(stored["status"]), "findings": findings, "inputs": inputs}
        return cls(**{**stored, **typed})


_ALWAYS_STORED = Rules(
    required=[field.name for field in dataclasses.fields(Result) if field.name != "omitted"]
)


@dataclass(frozen=True, kw_only=True)
class StoredReport:
    """The verdict of a run of pytest-labgates, and all of its evidence."""

    schema: Literal["labgates.report.v1"]
    status: Literal["pass", "fail", "incomplete"]
    environment: Mapping[str, Any]
    """Where and how the run took place. In a merged report, `jobs` has that of each job."""
    notes: Sequence[str] = ()
    """What concerns the run as a whole."""
    configured: Sequence[str]
    """Every result id of this configuration and profile, selected or not."""
    results: Sequence[Annotated[Result, _ALWAYS_STORED]]


@dataclass(frozen=True)
class Report:
    """`finished` is false until the run has ended in good order."""

    environment: Mapping[str, Any]
    configured: Sequence[str] = ()
    results: Sequence[Result] = ()
    notes: Sequence[str] = ()
    finished: bool = False

    @property
    def status(self) -> Literal["pass", "fail", "incomplete"]:
        """Green takes no red result, and at least one that was not skipped."""
        statuses = {result.status for result in self.results}
        if not self.finished or Status.NOT_RUN in statuses:
            return "incomplete"
        proven = statuses - {Status.SKIPPED}
        return "pass" if proven and not any(status.red for status in proven) else "fail"

    @property
    def tally(self) -> str:
        """`2 fail, 19 pass`, or why there is nothing to count."""
        counts = collections.Counter(result.status for result in self.red_first())
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        if counts.keys() <= {Status.SKIPPED}:
            return f"{tally or 'no gate ran'}, so nothing was proven"
        return tally

    def red_first(self) -> list[Result]:
        return sorted(self.results, key=lambda result: -result.status.weight)

    def to_json(self) -> str:
        """Strict JSON that has been checked against the report's schema."""
        stored = StoredReport(
            schema=FORMAT,
            status=self.status,
            environment=self.environment,
            notes=self.notes,
            configured=self.configured,
            results=self.results,
        )
        text = schemas.to_json(stored, indent=1)
        if violation := schemas.violation(FORMAT, json.loads(text)):
            raise ValueError(f"the report breaks its schema at {violation}")
        return text + "\n"

    @classmethod
    def read(cls, file: LabFile) -> Report:
        stored = read_json(file)
        if violation := schemas.violation(FORMAT, stored) or next(
            iter(schemas.non_finite(stored)), None
        ):
            raise InputError(
                "bad_format",
                file.name,
                f"is not a {FORMAT} report ({violation}). Run its job again.",
            )
        results = [Result.from_json(result) for result in stored["results"]]
        finished = stored["status"] != "incomplete"
        return cls(
            stored["environment"], stored["configured"], results, stored.get("notes", []), finished
        )
