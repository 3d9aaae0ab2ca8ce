"""Join the reports of several jobs, such as CPU and GPU, into one verdict."""

from __future__ import annotations

import dataclasses
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError, Status
from pytest_labgates.output.folder import ReportFolder, artifact_path
from pytest_labgates.output.report import Report, Result

_MUST_AGREE = {"config_sha256": "configurations", "profile": "profiles"}


def merge(out: ReportFolder, folders: Sequence[Path]) -> Report:
    """Write the joint report. It is green only if each configured result is, in some job."""
    if out.path.resolve() in {folder.resolve() for folder in folders}:
        raise InputError("exists", str(out.path), "is one of the reports. Name a new folder first.")
    out.begin(Report({}))
    jobs, problems = {}, []
    for folder in folders:
        try:
            jobs[folder] = Report.read(LabFile.at(folder / "report.json", f"{folder}/report.json"))
        except InputError as error:
            problems.append(f"No report from a job: {error}")
    problems += _disagreements(jobs)
    configured = list(dict.fromkeys(_result_ids(jobs)))
    chosen = _decisive(jobs)
    results = [_joined(result_id, chosen.get(result_id), out) for result_id in configured]
    environments = [job.environment for job in jobs.values()]
    shared = {key: environment.get(key) for environment in environments[:1] for key in _MUST_AGREE}
    notes = dict.fromkeys([*problems, *(note for job in jobs.values() for note in job.notes)])
    report = Report(
        {**shared, "jobs": environments}, configured, results, list(notes), not problems
    )
    out.finish(report)
    return report


def _result_ids(jobs: Mapping[Path, Report]) -> Iterator[str]:
    for job in jobs.values():
        yield from job.configured
        yield from (result.id for result in job.results)


def _disagreements(jobs: Mapping[Path, Report]) -> Iterator[str]:
    for folder, job in jobs.items():
        if not job.finished:
            yield f"The report in {folder} is incomplete. Run that job again."
    for key, plural in _MUST_AGREE.items():
        seen = {job.environment.get(key): folder for folder, job in jobs.items() if job.finished}
        if len(seen) > 1:
            which = "; ".join(f"{folder} has {value}" for value, folder in seen.items())
            yield f"The jobs ran different {plural} ({which}). Give every job the same."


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
    copied = {}
    for name, relative in result.artifacts.items():
        source = (folder / relative.replace("\0", "")).resolve()
        # A report is data, and may not reach for files outside its own folder.
        if source.is_relative_to(folder.resolve()) and source.is_file():
            copied[name] = artifact_path(result_id, source.name)
            (out.path / copied[name]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, out.path / copied[name])
    return dataclasses.replace(result, artifacts=copied)
