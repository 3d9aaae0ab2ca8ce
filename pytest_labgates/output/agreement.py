"""Whether the reports of several jobs are parts of one check."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pytest_labgates.core.text import beside_limit, listed
from pytest_labgates.output.report import Report

MAX_AGE = timedelta(hours=24)

Environment = Mapping[str, Any]


def runs_of(report: Report) -> list[Environment]:
    """The environment of each run behind a report: several, if it is a merged one."""
    return list(_runs(report.environment))


def _runs(environment: Environment) -> Iterator[Environment]:
    jobs = environment.get("jobs")
    if not isinstance(jobs, list):
        yield environment
        return
    for job in jobs:
        if isinstance(job, dict):
            yield from _runs(job)


def disagreements(jobs: Mapping[Path, Report], max_age: timedelta) -> Iterator[str]:
    """Each reason for which the jobs prove nothing together."""
    for folder, job in jobs.items():
        if not job.finished:
            yield f"The report in {folder} is incomplete. Run that job again."
    runs = [(folder, run) for folder, job in jobs.items() if job.finished for run in runs_of(job)]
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


def unknown_commits(jobs: Mapping[Path, Report]) -> Iterator[str]:
    """A remark, where some jobs name their commit and others cannot be compared with them."""
    named = {folder: all(run.get("commit") for run in runs_of(job)) for folder, job in jobs.items()}
    unnamed = [folder for folder in jobs if not named[folder]]
    if unnamed and any(named.values()):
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
