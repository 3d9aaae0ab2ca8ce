"""Compare two sets of benchmark results, and fail if the newer has regressed."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_labgates.cli import RED
from pytest_labgates.core.charts import Table
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import listed, printable
from pytest_labgates.core.verdict import Measurement

if TYPE_CHECKING:
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.output.report import Report, Result
    from pytest_labgates.repeats import Settings

GATE = "repeats.regression"
WAYS = ("lower", "higher")
MAX_COMMENT_BYTES = 65_536
"""GitHub refuses a longer comment on a pull request."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a file, a folder or a pattern in quotes")
    parser.add_argument("new", metavar="NEW", help="the same, for the newer results")
    parser.add_argument("--markdown", action="store_true", help="print it for a pull request")
    parser.add_argument("--format", help="the tool that wrote the files, if it is not recognised")
    for way in WAYS:
        parser.add_argument(
            f"--{way}",
            action="append",
            default=[],
            metavar="FIELD",
            help=f"a metric for which {way} is better; may be repeated",
        )
    parser.add_argument(
        "--cell-by", action="append", metavar="FIELD", help="a field that names a row's cell"
    )
    parser.add_argument(
        "--same", action="append", metavar="FIELD", help="a field on which both sides must agree"
    )
    parser.add_argument("--max-regression-pct", type=float, metavar="PCT", help="default: 5")
    parser.add_argument("--max-unseen-pct", type=float, metavar="PCT", help="default: 20")


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.output import markdown
    from pytest_labgates.output.report import Report
    from pytest_labgates.repeats.comparison.sides import pair_sides

    lab = Lab(Path.cwd())
    sides = pair_sides(lab, options.old, options.new, _chosen(options))
    measured = {name: _measure(lab, name, settings) for name, settings in sides.subjects.items()}
    for name, files in sides.only_old.items():
        gone = Finding("vanished_cell", files, f"has no counterpart in {options.new}. Run it.")
        measured[name] = Measurement("nothing was compared", {}, [gone])
    notes = [f"{files} is new, so it was not compared" for files in sides.only_new.values()]
    if not (options.lower or options.higher):
        notes += _on_directions(sides.subjects.values())
    notes += _on_unread(lab, [options.old, options.new])
    results = [_result(name, measurement) for name, measurement in measured.items()]
    report = Report({}, [result.id for result in results], results, notes, finished=True)
    if options.markdown:
        print(markdown.summary(report, MAX_COMMENT_BYTES), end="")
    else:
        print(*_as_text(report, [_all_cells(one) for one in measured.values()]), sep="\n")
    return 0 if report.status == "pass" else RED


def _chosen(options: argparse.Namespace) -> dict[str, Any]:
    names = ("format", "cell_by", "same", "max_regression_pct", "max_unseen_pct")
    chosen = {name: value for name in names if (value := getattr(options, name)) is not None}
    metrics = {name: {"better": way} for way in WAYS for name in getattr(options, way)}
    if metrics:
        chosen["metrics"] = metrics
    return chosen | {"regression": "detect"}


def _measure(lab: Lab, name: str, settings: Settings) -> Measurement[Any]:
    from pytest_labgates.repeats import measure_regression, open_grid

    try:
        return measure_regression(open_grid(lab, settings), name)
    except InputError as error:
        return Measurement(f"not judged: {error.finding.code}", {}, [error.finding])


def _on_directions(subjects: Iterable[Settings]) -> Iterator[str]:
    """What was guessed from names. The wrong way round, a regression looks like a gain."""
    metrics = [metric for settings in subjects for metric in settings.named_metrics]
    for way in WAYS:
        if names := dict.fromkeys(metric.name for metric in metrics if metric.better == way):
            yield f"{way} is taken as better for {listed(names, 5)}"
    if metrics:
        yield "no other field was compared; --lower and --higher choose the metrics"


def _on_unread(lab: Lab, sides: Sequence[str]) -> Iterator[str]:
    for folder in filter(lab.is_folder, sides):
        files = [match.path for match in lab.find(f"{folder}/**") if match.path.is_file()]
        if unread := [name for name in map(lab.name, files) if name not in lab.inputs]:
            yield f"not read: {listed(unread, 5)}"


def _result(name: str, measurement: Measurement[Any]) -> Result:
    from pytest_labgates.core.declaration.schemas import to_plain
    from pytest_labgates.output.report import Entry, Result

    findings = sorted(measurement.findings, key=lambda finding: -finding.status.weight)
    return Result(
        id=f"{GATE}[{name}]",
        gate=GATE,
        subject=name,
        status=measurement.status,
        summary=measurement.summary,
        findings=[Entry.of(finding) for finding in findings],
        evidence=to_plain(measurement.evidence),
    )


def _all_cells(measurement: Measurement[Any]) -> Any:
    """The evidence holds at most 100 cells, and an artifact then has them all."""
    from pytest_labgates.core.declaration.schemas import to_plain

    in_evidence = getattr(measurement.evidence, "cells", [])
    return to_plain(measurement.artifacts.get("cells", in_evidence))


def _as_text(report: Report, cells: Sequence[Any]) -> Iterator[str]:
    from pytest_labgates.output import terminal
    from pytest_labgates.repeats.charts import change_table

    for result, own in zip(report.results, cells, strict=True):
        if own:
            yield from _aligned(change_table(own, result.evidence))
        yield f"\n{terminal.explanation(result, most=len(result.findings))}\n"
    yield from terminal.notes(report)
    yield terminal.verdict(report)


def _aligned(table: Table) -> Iterator[str]:
    """The first two columns are names, and stand on the left."""
    rows = [[printable(text) for text in row] for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield printable(table.title)
    for row in rows:
        names = map(str.ljust, row[:2], widths[:2])
        figures = map(str.rjust, row[2:], widths[2:])
        yield "  ".join([*names, *figures])
