"""Make a report's result from a measurement: its verdict, its findings as shown, its artifacts."""

from __future__ import annotations

import dataclasses
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pytest_labgates import families
from pytest_labgates.core.capping import LIST_CAP
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.findings import FindingTable, findings_in
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.spool import Spool
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import FILE_ARTIFACTS, Measurement, Verdict, decide
from pytest_labgates.core.waivers import Waiver, WaiverUse
from pytest_labgates.output.folder import artifact_path
from pytest_labgates.output.report import Entry, Input, Result

NAMED_IN_A_GROUP = 4
"""The faults that share a code and a group are one entry, which names so many of them."""
_WAIVERS_IN_SUMMARY = 3


def result_of(
    gate: str,
    subject: str,
    measurement: Measurement[Any],
    *,
    waivers: Sequence[Waiver] = (),
    inputs: Mapping[str, int] | None = None,
    folder: Path | None = None,
) -> Result:
    """The result of a gate. Its artifacts are saved under `folder`, if there is one."""
    result_id = f"{gate}[{subject}]"
    verdict = decide(measurement, waivers)
    entries, left_out = _shown([verdict.standing, verdict.waived])
    read = [Input(path, size) for path, size in (inputs or {}).items()]
    omitted = {"findings": left_out, "inputs": max(len(read) - LIST_CAP, 0)}
    artifacts = dict(measurement.artifacts)
    if len(entries) < len(verdict.standing) + len(verdict.waived):
        artifacts["findings"] = FindingTable.of(measurement.findings)
    if omitted["inputs"]:
        artifacts["inputs"] = read
    if len(verdict.waivers) > _WAIVERS_IN_SUMMARY:
        artifacts["waivers"] = verdict.waivers
    saved = {n: _save(folder, result_id, n, content) for n, content in artifacts.items() if folder}
    return Result(
        id=result_id,
        gate=gate,
        subject=subject,
        status=verdict.status,
        summary="; ".join([str(measurement.summary), *_on_waivers(verdict)]),
        findings=entries,
        evidence=_evidence(gate, measurement.evidence, verdict.status),
        artifacts=saved,
        inputs=read[:LIST_CAP],
        omitted={name: count for name, count in omitted.items() if count},
    )


def _evidence(gate: str, evidence: object, status: Status) -> dict[str, Any]:
    """The evidence as JSON data. Raises ValueError or TypeError if it cannot be reported."""
    plain = json.loads(schemas.to_json(evidence))
    if not isinstance(plain, dict):
        raise TypeError("the evidence is not a mapping or a dataclass")
    declared = families.declared_gate(gate)
    was_cut_short = not plain and status.red
    if declared is not None and not was_cut_short:
        schema = schemas.of_evidence(declared.name, declared.evidence)
        if violation := schemas.violation(schema, plain):
            raise ValueError(f"the evidence breaks its schema at {violation}")
    return plain


def _save(folder: Path, result_id: str, name: str, content: object) -> str:
    suffix = ".parquet" if isinstance(content, FILE_ARTIFACTS) else ".json"
    if isinstance(content, Path):
        suffix = content.suffix
    relative = artifact_path(result_id, name + suffix)
    path = folder / relative
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    elif isinstance(content, Spool | FindingTable):
        content.save(path)
    elif isinstance(content, pa.Table):
        pq.write_table(content, path)
    else:
        path.write_text(schemas.to_json(content) + "\n", encoding="utf-8")
    return relative


def _on_waivers(verdict: Verdict) -> Iterator[str]:
    """What the waivers did: those that need attention first."""
    uses = sorted(verdict.waivers, key=lambda use: use.covered > 0)
    yield from (_on_waiver(use, verdict.status) for use in uses[:_WAIVERS_IN_SUMMARY])
    if others := uses[_WAIVERS_IN_SUMMARY:]:
        yield counted(len(others), "more waiver")


def _on_waiver(use: WaiverUse, status: Status) -> str:
    waiver = use.waiver
    name = "the waiver" if waiver.where == "*" else f"the waiver for {waiver.where}"
    if not use.fitting:
        verdict = "never covers an error" if status is Status.ERROR else "covers nothing"
        return f"{name} {verdict} ({waiver.reason})"
    if use.expired:
        return f"{name} expired on {waiver.expires} ({waiver.reason})"
    part = f"{use.covered:,} of " if use.covered < use.fitting else ""
    return f"{part}{counted(use.fitting, 'fault')} waived until {waiver.expires} ({waiver.reason})"


@dataclass
class _Group:
    """The faults that share a status, a code and a group. Those with no group are never joined."""

    size: int = 0
    first: list[Finding] = field(default_factory=list)

    def entries(self) -> list[tuple[Entry, int]]:
        """Each entry, with the number of faults that it stands for."""
        head, *others = self.first
        if not head.group or self.size < NAMED_IN_A_GROUP:
            return [(Entry.of(finding), 1) for finding in self.first]
        names = ", ".join(map(_within_group, others))
        more = f" and {self.size - len(self.first):,} more" if self.size > len(self.first) else ""
        message = f"{_within_group(head)}: {head.message} Also {names}{more}."
        joined = dataclasses.replace(head, where=head.group, message=message)
        return [(Entry.of(joined), self.size)]


def _shown(tables: Sequence[FindingTable]) -> tuple[list[Entry], int]:
    """The first entries, the worst first within each table, and how many faults they leave out."""
    entries = [
        entry
        for findings in tables
        for status in findings.statuses
        for group in _groups(findings, status)
        for entry in group.entries()
    ][:LIST_CAP]
    left_out = sum(map(len, tables)) - sum(size for _, size in entries)
    return [entry for entry, _ in entries], left_out


def _groups(findings: FindingTable, status: Status) -> list[_Group]:
    """The first groups that have this status, in order. No Python runs for each fault."""
    groups: dict[str, _Group] = {}
    for table in findings.tables():
        table = table.filter(pc.equal(table["status"], status.value))
        parts = [table[name].cast(pa.string()) for name in ("code", "group")]
        keys = pc.dictionary_encode(pc.binary_join_element_wise(*parts, " ").combine_chunks())
        numbers = np.asarray(keys.indices)
        sizes = np.bincount(numbers).tolist()
        for number, key in enumerate(keys.dictionary.to_pylist()):
            if key not in groups and len(groups) >= LIST_CAP:
                continue
            group = groups.setdefault(key, _Group())
            group.size += sizes[number]
            has_no_group = key.endswith(" ")
            if room := (LIST_CAP if has_no_group else NAMED_IN_A_GROUP) - len(group.first):
                group.first += findings_in(table.take(np.flatnonzero(numbers == number)[:room]))
    return list(groups.values())


def _within_group(finding: Finding) -> str:
    """A fault's place, without the words that only repeat its group."""
    return finding.where.removeprefix(f"{finding.group} ")
