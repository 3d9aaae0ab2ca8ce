"""Join the reports of several jobs, such as CPU and GPU, into one verdict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from pytest_labgates.core.outputs import resolved
from pytest_labgates.core.results import InputError, Status
from pytest_labgates.output import agreement
from pytest_labgates.output.folder import VERDICT, ReportFolder
from pytest_labgates.output.report import Report, Result

_SHARED = ("config_sha256", "profile", "commit")


def merge(
    out: ReportFolder, folders: Sequence[Path], max_age: timedelta = agreement.MAX_AGE
) -> Report:
    """Write the joint report. It is green only if each configured result is, in some job."""
    folders = [folder.parent if folder.name == VERDICT else folder for folder in folders]
    with out.claimed():
        _refuse_a_job(out, folders)
        out.begin(Report({"jobs": []}))
        report = _joint_report(out, folders, max_age)
        out.finish(report)
    return report


def _refuse_a_job(out: ReportFolder, folders: Sequence[Path]) -> None:
    """`labgates merge jobs/*` takes the first job for the output."""
    has_report = out.own_files()[0].exists()
    if out.path in map(resolved, folders) or (has_report and "jobs" not in out.read().environment):
        message = "holds a job's own report. Name a new folder first, and then the jobs."
        raise InputError("exists", str(out.path), message)


def _joint_report(out: ReportFolder, folders: Sequence[Path], max_age: timedelta) -> Report:
    jobs, problems = {}, []
    for folder in folders:
        try:
            jobs[folder] = ReportFolder(resolved(folder)).read()
        except InputError as error:
            problems.append(f"No report from a job: {error}")
    problems += agreement.disagreements(jobs, max_age)
    configured = list(dict.fromkeys(_result_ids(jobs)))
    chosen = _decisive(jobs)
    results = [_joined(result_id, chosen.get(result_id), out) for result_id in configured]
    own_notes = [note for job in jobs.values() for note in job.notes]
    notes = list(dict.fromkeys([*problems, *agreement.unknown_commits(jobs), *own_notes]))
    return Report(_environment(jobs), configured, results, notes, finished=not problems)


def _environment(jobs: Mapping[Path, Report]) -> dict[str, Any]:
    runs = [run for job in jobs.values() for run in agreement.runs_of(job)]
    shared = {key: runs[0].get(key) for key in _SHARED} if runs else {}
    return {**shared, "jobs": runs}


def _result_ids(jobs: Mapping[Path, Report]) -> Iterator[str]:
    for job in jobs.values():
        yield from job.configured
        yield from (result.id for result in job.results)


def _decisive(jobs: Mapping[Path, Report]) -> dict[str, tuple[Path, Result]]:
    """Of each result's versions, the one that counts: real over skipped, and red over green."""
    versions = [(folder, result) for folder, job in jobs.items() for result in job.results]
    versions.sort(key=lambda version: version[1].status.weight)
    return {result.id: (folder, result) for folder, result in versions}


def _joined(result_id: str, version: tuple[Path, Result] | None, out: ReportFolder) -> Result:
    if version is None:
        message = "No job ran it. Check that the jobs' -m and -k options cover every result."
        return Result.unmeasured(result_id, Status.NOT_RUN, "not_run", message)
    folder, result = version
    if result.status is Status.SKIPPED:
        message = "Every job skipped it. Add a job with a GPU, or set `devices: [cpu]`."
        return Result.unmeasured(result_id, Status.NOT_RUN, "no_gpu", message)
    return out.adopt(result, ReportFolder(resolved(folder)))
