"""Join the reports of several jobs, such as CPU and GPU, into one verdict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pytest_labgates.core.outputs import resolved
from pytest_labgates.core.results import InputError, Status
from pytest_labgates.core.text import beside_limit, listed
from pytest_labgates.output.folder import VERDICT, ReportFolder
from pytest_labgates.output.report import Report, Result

_SHARED = ("config_sha256", "profile", "commit")
Environment = Mapping[str, Any]


def merge(out: ReportFolder, folders: Sequence[Path], max_age: timedelta) -> Report:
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
    problems += _disagreements(jobs, max_age)
    configured = list(dict.fromkeys(_result_ids(jobs)))
    chosen = _decisive(jobs)
    results = [_joined(result_id, chosen.get(result_id), out) for result_id in configured]
    own_notes = [note for job in jobs.values() for note in job.notes]
    notes = list(dict.fromkeys([*problems, *_unknown_commits(jobs), *own_notes]))
    return Report(_environment(jobs), configured, results, notes, finished=not problems)


def _environment(jobs: Mapping[Path, Report]) -> dict[str, Any]:
    runs = [run for job in jobs.values() for run in _runs(job.environment)]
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


def _runs(environment: Environment) -> Iterator[Environment]:
    """That of each run behind a report: several, if it is a merged one."""
    jobs = environment.get("jobs")
    if not isinstance(jobs, list):
        yield environment
        return
    for job in jobs:
        if isinstance(job, dict):
            yield from _runs(job)


def _disagreements(jobs: Mapping[Path, Report], max_age: timedelta) -> Iterator[str]:
    """Each reason for which the jobs prove nothing together."""
    for folder, job in jobs.items():
        if not job.finished:
            yield f"The report in {folder} is incomplete. Run that job again."
    runs = [(f, run) for f, job in jobs.items() if job.finished for run in _runs(job.environment)]
    facts = {
        "configurations": [(folder, run.get("config_sha256")) for folder, run in runs],
        "profiles": [(folder, run.get("profile")) for folder, run in runs],
        "commits": [(folder, run["commit"]) for folder, run in runs if run.get("commit")],
        "versions of labgates": [(folder, _version(run)) for folder, run in runs],
    }
    for plural, values in facts.items():
        seen = {str(value): folder for folder, value in values}
        if len(seen) > 1:
            which = "; ".join(f"{folder} has {value}" for value, folder in seen.items())
            yield f"The jobs ran different {plural} ({which}). Give every job the same."
    if len(runs) > 1:
        yield from _too_far_apart(runs, max_age)


def _unknown_commits(jobs: Mapping[Path, Report]) -> Iterator[str]:
    """A remark, where some jobs name their commit and others cannot be compared with them."""
    unnamed = [f for f in jobs if not all(run.get("commit") for run in _runs(jobs[f].environment))]
    if 0 < len(unnamed) < len(jobs):
        yield f"No commit is named in {listed(unnamed)}. Set GITHUB_SHA or CI_COMMIT_SHA there."


def _version(run: Environment) -> object:
    versions = run.get("versions")
    return versions.get("pytest-labgates") if isinstance(versions, dict) else None


def _too_far_apart(runs: Sequence[tuple[Path, Environment]], max_age: timedelta) -> Iterator[str]:
    starts = []
    for folder, run in runs:
        try:
            started = datetime.fromisoformat(str(run.get("started")))
        except ValueError:
            yield f"The report in {folder} does not say when it started. Run that job again."
            return
        starts.append((started.replace(tzinfo=started.tzinfo or UTC), folder))
    (first, earliest), (last, latest) = min(starts), max(starts)
    if last - first > max_age:
        limit = max_age / timedelta(hours=1)
        apart = beside_limit((last - first) / timedelta(hours=1), limit, digits=5)
        yield (
            f"The job in {earliest} started {apart} hours before that in {latest}, and the limit "
            f"is {limit:g}. Run it again, or raise --max-age."
        )
