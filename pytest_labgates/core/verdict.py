"""What a gate measured, and the one function that gives it a status."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.spool import Spool
from pytest_labgates.core.waivers import Waiver, WaiverUse, cover

Evidence = TypeVar("Evidence")

FILE_ARTIFACTS = (pa.Table, Spool, FindingTable, Path)
"""The artifacts that are not saved as JSON."""

NOTHING_LEFT = Finding.inconclusive(
    "nothing_left",
    "the subject",
    "has no part that was judged and found sound, so nothing is proven. Mend a waived fault, "
    "or waive the whole result with no `code`, `where` or `at_most`.",
    whole=True,
)


@dataclass(frozen=True)
class Measurement(Generic[Evidence]):
    """What a gate saw, as plain data. It is true only if it is not red.

    `summary` is one line: the measured value against its limit. `evidence` is a dataclass or a
    mapping, and becomes JSON. `findings` has every fault, each at its own place, in a list or a
    `FindingTable`. Whatever it concludes about the whole subject is drawn from the parts that have
    no fault, so what a waiver leaves has been judged already. An artifact that is an Arrow table
    or a `Spool` is saved as Parquet, a `Path` is copied, and any other is saved as JSON.
    """

    summary: str
    evidence: Evidence
    findings: Sequence[Finding] = ()
    artifacts: Mapping[str, object] = field(default_factory=dict)
    _: KW_ONLY
    sound: int | None = None
    """How many parts, such as clips or cells, were judged and have no fault. 0 proves nothing."""
    allowed: int = 0
    """How many bad rows are tolerated. Each finding says how many `rows` it uses."""

    def __post_init__(self) -> None:
        if not isinstance(self.findings, FindingTable):
            object.__setattr__(self, "findings", _as_list(self.findings))
        if not isinstance(self.artifacts, Mapping):
            raise TypeError("`artifacts` must be a mapping from a name to a table or JSON data")

    @property
    def status(self) -> Status:
        """The status that it has with no waiver."""
        return decide(self).status

    def __bool__(self) -> bool:
        return not self.status.red


@dataclass(frozen=True)
class Verdict:
    """A measurement under its waivers. Bad rows that are tolerated are in neither table."""

    status: Status
    standing: FindingTable
    waived: FindingTable
    waivers: Sequence[WaiverUse]


def decide(
    measurement: Measurement[Any], waivers: Sequence[Waiver] = (), today: date | None = None
) -> Verdict:
    """The status is that of the worst fault which is neither waived nor tolerated."""
    uses = [WaiverUse.on(today or datetime.now(UTC).date(), waiver) for waiver in waivers]
    findings = _untolerated(FindingTable.of(measurement.findings), measurement.allowed)
    standing, waived = cover(findings, uses)
    standing = _untolerated(standing, measurement.allowed)
    if measurement.sound == 0 and not standing.status.red:
        unproven, excused = cover(FindingTable([NOTHING_LEFT]), uses)
        standing, waived = _joined(unproven, standing), _joined(waived, excused)
    status = Status.WAIVED if waived and not standing.status.red else standing.status
    return Verdict(status, standing, waived, uses)


def _untolerated(findings: FindingTable, allowed: int) -> FindingTable:
    """Bad rows are tolerated together, if they are few enough, or not at all. No error is."""
    if not 0 < findings.rows <= allowed:
        return findings
    rest = FindingTable()
    for table in findings.tables():
        never = pc.or_(pc.equal(table["rows"], 0), pc.equal(table["status"], Status.ERROR.value))
        rest.add_table(table.filter(never))
    return rest


def _joined(first: FindingTable, second: FindingTable) -> FindingTable:
    both = FindingTable(first)
    both.extend(second)
    return both


def _as_list(findings: object) -> list[Finding]:
    """A generator would be empty, and so green, the second time that it is read."""
    listed: Any = findings
    if isinstance(findings, Iterable) and not isinstance(findings, list):
        listed = list(findings)
    if not isinstance(listed, list) or not all(isinstance(item, Finding) for item in listed):
        raise TypeError("`findings` must be a list of Finding(code, where, message)")
    return listed
