"""A run's results, and their form in `report.json`."""

from __future__ import annotations

import collections
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pytest_labgates import families
from pytest_labgates.core.charts import Chart
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.declaration.rules import Count, NonNegative, Rules, Text
from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import listed, printable

FORMAT: Final = "labgates.report.v1"
NOT_REACHED = "The run ended first."
"""The summary of a result that was selected and never ran."""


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
    """How many faults or inputs the lists leave out. The artifact of the same name has them all."""
    duration_s: NonNegative = 0.0

    def charts(self) -> list[Chart]:
        """Pictures of the evidence, if the gate's family is installed and has any."""
        if not self.evidence or not families.is_built_in(self.gate):
            return []
        return list(families.family(self.gate).charts(self.gate, self.evidence))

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


@dataclass(frozen=True, repr=False)
class Report:
    """A run's results. It is true only when green, and `report[result_id]` is a result."""

    environment: Mapping[str, Any]
    configured: Sequence[str] = ()
    results: Sequence[Result] = ()
    notes: Sequence[str] = ()
    finished: bool = False
    """False until the run has ended in good order."""
    folder: Path | None = None
    """Where the page and the artifacts are, for a report that `run` returned."""

    def __bool__(self) -> bool:
        return self.status == "pass"

    def __getitem__(self, result_id: str) -> Result:
        for result in self.results:
            if result.id == result_id:
                return result
        raise KeyError(f"{result_id} is not in the report, which has: {listed(self) or 'nothing'}")

    def __iter__(self) -> Iterator[str]:
        return (result.id for result in self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        """The verdict, then what is red: this is what a failed `assert report` shows."""
        red = [result for result in self.results if result.status.red]
        lines = [f"labgates: {self.status.upper()} ({self.tally})"]
        lines += [f"{result.id}: {result.status}: {result.summary}" for result in red]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        from pytest_labgates.output.templates import templates

        return templates().get_template("notebook.html.jinja").render(report=self)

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
        """`2 fail, 19 pass`. It says so if nothing was proven, or some results were left out."""
        counts = collections.Counter(result.status for result in self.results)
        worst_first = sorted(counts, key=lambda status: -status.weight)
        tally = ", ".join(f"{counts[status]} {status}" for status in worst_first)
        if counts.keys() <= {Status.SKIPPED}:
            tally = f"{tally or 'no gate ran'}, so nothing was proven"
        if len(self.results) < len(self.configured):
            tally += f"; {len(self.results):,} of {len(self.configured):,} configured results"
        return tally

    def red_first(self) -> list[Result]:
        """The red results keep their order, in which a cause comes before what follows from it."""
        red = [result for result in self.results if result.status.red]
        others = [result for result in self.results if not result.status.red]
        return red + sorted(others, key=lambda result: -result.status.weight)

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
        not_finite = next(iter(schemas.non_finite(stored)), None)
        if violation := schemas.violation(FORMAT, stored) or not_finite:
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
