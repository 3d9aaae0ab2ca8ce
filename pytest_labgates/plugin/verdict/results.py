"""Assemble a result: check the evidence, apply the waivers, cap the lists, save the artifacts."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from pytest_labgates import families
from pytest_labgates.config.ruling import Ruling
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.results import Finding, Status, worst
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.output.report import Entry, Input, Result
from pytest_labgates.plugin.run import Run
from pytest_labgates.plugin.trial import Trial


def build_result(trial: Trial, run: Run) -> Result:
    measurement = Measurement("", {}) if trial.measurement is None else trial.measurement
    evidence, problems = _evidence(trial)
    ruling = _ruling(trial, measurement, [*trial.raised, *problems])
    overflow = Overflow()
    findings = overflow.cap("findings", [Entry.of(finding) for finding in ruling.findings])
    read = [Input(path, size) for path, size in trial.lab.inputs.items()]
    inputs = overflow.cap("inputs", read)
    artifacts, unsaved = _save(trial, run, {**measurement.artifacts, **overflow.artifacts})
    status = Status.ERROR if unsaved else ruling.status
    listed = [*map(Entry.of, [*unsaved, *ruling.on_waivers]), *findings]
    if status.red:
        listed.sort(key=lambda entry: entry.severity == "warning")
    return Result(
        id=trial.id,
        gate=trial.gate,
        subject=trial.subject.name,
        status=status,
        summary=_summary(measurement, unsaved + problems + trial.raised),
        findings=listed,
        evidence=evidence,
        artifacts=artifacts,
        inputs=inputs,
        omitted=overflow.omitted,
        duration_s=round(trial.duration_s, 3),
    )


def _ruling(trial: Trial, measurement: Measurement[Any], later: list[Finding]) -> Ruling:
    """The ruling on the measurement, and on the findings that came after it was recorded."""
    ruling = trial.ruling
    if ruling is None or ruling.status is Status.PASS:
        findings = [*later, *measurement.findings]
        return trial.under_waivers(dataclasses.replace(measurement, findings=findings))
    status = worst([ruling.status, *(finding.status for finding in later)])
    red = [finding for finding in later if finding.status.red]
    red.sort(key=lambda finding: -finding.status.weight)
    warnings = [finding for finding in later if not finding.status.red]
    return dataclasses.replace(ruling, status=status, findings=[*red, *ruling.findings, *warnings])


def _summary(measurement: Measurement[Any], faults: list[Finding]) -> str:
    """The measurement's own line, unless something kept it from being made or from counting."""
    if faults and faults[0].status is Status.ERROR:
        return f"not judged: {faults[0].code} at {faults[0].where}"
    if faults and not measurement.summary:
        return faults[0].message
    return str(measurement.summary)


def _evidence(trial: Trial) -> tuple[dict[str, Any], list[Finding]]:
    """The evidence as JSON data. A built-in gate that ends without any breaks its schema."""
    if trial.measurement is None and trial.raised:
        return {}, []
    try:
        evidence = json.loads(
            schemas.to_json({} if trial.measurement is None else trial.measurement.evidence)
        )
    except (TypeError, ValueError) as error:
        problem: str | None = str(error)
    else:
        problem = None if isinstance(evidence, dict) else "it is not a mapping or a dataclass"
        if gate := families.declared_gate(trial.gate):
            problem = schemas.violation(schemas.of_evidence(gate.name, gate.evidence), evidence)
    if problem is None:
        return evidence, []
    message = f"The evidence cannot be reported ({problem}). Correct the gate."
    return {}, [Finding("bad_evidence", trial.gate, message, Status.ERROR)]


def _save(trial: Trial, run: Run, contents: dict[str, Any]) -> tuple[dict[str, str], list[Finding]]:
    saved, unsaved = {}, []
    for name, content in contents.items():
        try:
            saved[name] = run.report_folder.save_artifact(trial.id, name, content)
        except (OSError, TypeError, ValueError) as error:
            message = f"The artifact was not written ({error}). Check the report folder's disk."
            unsaved.append(Finding("artifact_not_written", name, message, Status.ERROR))
    return saved, unsaved
