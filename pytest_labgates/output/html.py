"""The report as one page that needs no network and runs no script."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_labgates.core.charts import Bars
from pytest_labgates.core.results import Status, worst
from pytest_labgates.output import plotting, rerun
from pytest_labgates.output.report import Entry, Report, Result
from pytest_labgates.output.templates import templates

GREEN_ROWS_SHOWN = 12
"""In one family's grid. Red rows are always shown."""


def page(report: Report) -> str:
    subjects = by_subject(report.results)
    template = templates().get_template("report.html.jinja")
    return template.render(
        report=report,
        subjects=subjects,
        grids=grids(subjects),
        anchors={result.id: f"result-{n}" for n, result in enumerate(report.results, 1)},
        pictures=_pictures,
        rerun=functools.partial(rerun.command, report.environment),
    )


def _pictures(result: Result) -> list[plotting.Picture]:
    try:
        # A single bar says no more than the result's sentence.
        charts = [c for c in result.charts() if not isinstance(c, Bars) or len(c.bars) > 1]
        return list(map(plotting.lay_out, charts))
    except Exception as error:  # Drawing never changes a verdict.
        return [plotting.Picture("failure", f"The picture could not be drawn: {error!r}", {})]


@dataclass(frozen=True)
class Card:
    """A result as the page shows it."""

    result: Result
    findings: Sequence[Entry]
    shared: Mapping[str, int]
    """For each result above it, how many of this one's findings are shown there instead."""


@dataclass(frozen=True)
class SubjectResults:
    """One subject's results, in the order in which its family declares the gates."""

    family: str
    name: str
    by_gate: Mapping[str, Result]

    @property
    def status(self) -> Status:
        return worst(result.status for result in self.by_gate.values())

    def cause_first(self) -> list[Result]:
        """Red before green. A gate comes before those that build on it, and so explains them."""
        return sorted(self.by_gate.values(), key=lambda result: not result.status.red)

    def cards(self) -> Iterator[Card]:
        """The results with the cause first, each with only the findings that are new to it."""
        first_shown_by: dict[Entry, str] = {}
        for result in self.cause_first():
            new = [entry for entry in result.findings if entry not in first_shown_by]
            repeated = [
                first_shown_by[entry] for entry in result.findings if entry in first_shown_by
            ]
            if result.status.red:
                new.sort(key=lambda entry: entry.severity != "error")
            yield Card(result, new, collections.Counter(repeated))
            first_shown_by |= dict.fromkeys(new, result.id)


@dataclass(frozen=True)
class Grid:
    """One family's subjects by its gates."""

    family: str
    gates: Sequence[str]
    rows: Sequence[SubjectResults]
    hidden_rows: int


def by_subject(results: Sequence[Result]) -> list[SubjectResults]:
    """Red subjects first, then waived ones, each in the order of the configuration."""
    gathered: dict[tuple[str, str], dict[str, Result]] = {}
    for result in results:
        family = result.gate.partition(".")[0]
        gathered.setdefault((family, result.subject), {})[result.gate] = result
    subjects = [SubjectResults(*key, by_gate) for key, by_gate in gathered.items()]
    return sorted(subjects, key=lambda s: (not s.status.red, s.status is not Status.WAIVED))


def grids(subjects: Sequence[SubjectResults]) -> Iterator[Grid]:
    for family in dict.fromkeys(subject.family for subject in subjects):
        members = [subject for subject in subjects if subject.family == family]
        fullest_first = sorted(members, key=lambda subject: -len(subject.by_gate))
        gates = dict.fromkeys(gate for subject in fullest_first for gate in subject.by_gate)
        rows = members[: sum(subject.status.red for subject in members) + GREEN_ROWS_SHOWN]
        yield Grid(family, list(gates), rows, hidden_rows=len(members) - len(rows))
