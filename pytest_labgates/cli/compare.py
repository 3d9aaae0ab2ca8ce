"""Compare two sets of benchmark results, and fail if the newer has regressed."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_labgates.cli import RED
from pytest_labgates.core.charts import Table
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import listed, printable

if TYPE_CHECKING:
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.core.verdict import Measurement
    from pytest_labgates.output.report import Report
    from pytest_labgates.repeats import Settings

GATE = "repeats.regression"
WAYS = ("lower", "higher")
MAX_COMMENT_BYTES = 65_536
"""GitHub refuses a longer comment on a pull request."""

_SETTINGS: dict[str, dict[str, Any]] = {
    "base": {"metavar": "REF", "help": "run one command in a worktree of this commit, and here"},
    "build": {"metavar": "COMMAND", "help": "run this first, on each side"},
    "warmup": {"type": int, "metavar": "N", "help": "runs that are not counted (default: 1)"},
    "max_repeats": {"type": int, "metavar": "N", "help": "default: 100"},
    "budget_s": {"type": float, "metavar": "SECONDS", "help": "default: 300"},
    "format": {"help": "the tool that wrote the results, if it is not recognised"},
    "cell_by": {"action": "append", "metavar": "FIELD", "help": "names a row's cell"},
    "same": {"action": "append", "metavar": "FIELD", "help": "must agree on both sides"},
    "may_differ": {"action": "append", "metavar": "FIELD", "help": "is meant to differ, as cpu"},
    "max_regression_pct": {"type": float, "metavar": "PCT", "help": "default: 5"},
    "max_unseen_pct": {"type": float, "metavar": "PCT", "help": "default: 20"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    old = "a file, a folder or a pattern in quotes; with --run or --base, a command"
    parser.add_argument("old", metavar="OLD", help=old)
    parser.add_argument("new", metavar="NEW", nargs="?", help="the same, for the newer side")
    parser.add_argument("--run", action="store_true", help="run OLD and NEW until it is decided")
    parser.add_argument("--markdown", action="store_true", help="print it for a pull request")
    for way in WAYS:
        parser.add_argument(
            f"--{way}",
            action="append",
            default=[],
            metavar="FIELD",
            help=f"a metric for which {way} is better; may be repeated",
        )
    for name, details in _SETTINGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **details)


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.output import markdown
    from pytest_labgates.output.report import Report
    from pytest_labgates.output.results import result_of

    if bool(options.base) == (options.new is not None):
        raise InputError("bad_setting", "compare", "takes OLD and NEW, or --base and one command.")
    lab = Lab(Path.cwd(), progress=_progress)
    notes: list[str] = []
    compare = _of_commands if options.run or options.base else _of_files
    measured, subjects = compare(lab, options, notes)
    if not (options.lower or options.higher):
        notes += _on_directions(subjects)
    results = [result_of(GATE, name, measurement) for name, measurement in measured.items()]
    report = Report({}, [result.id for result in results], results, notes, finished=True)
    _progress(0, 0, "")
    if options.markdown:
        print(markdown.summary(report, MAX_COMMENT_BYTES), end="")
    else:
        print(*_as_text(report, [_all_cells(one) for one in measured.values()]), sep="\n")
    return 0 if report.status == "pass" else RED


def _chosen(options: argparse.Namespace) -> dict[str, Any]:
    chosen = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
    metrics = {name: {"better": way} for way in WAYS for name in getattr(options, way)}
    return chosen | ({"metrics": metrics} if metrics else {})


def _progress(done: int, total: int, unit: str) -> None:
    if sys.stderr.isatty():
        line = f"{done:,} of {total:,} {unit}" if total else ""
        print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)


def _of_commands(
    lab: Lab, options: argparse.Namespace, notes: list[str]
) -> tuple[dict[str, Measurement[Any]], list[Settings]]:
    """The CV is not judged here, so no repeat is spent on it."""
    from pytest_labgates.repeats import measure_regression, open_grid
    from pytest_labgates.repeats.recognition import checked_settings
    from pytest_labgates.repeats.sides import ONLY

    commands = {"command": options.old}
    if options.new is not None:
        commands = {"command": options.new, "baseline_command": options.old}
    given = _chosen(options) | commands | {"max_cv_pct": 1e100}
    grid = open_grid(lab, checked_settings(given, commands["command"]))
    return {ONLY: measure_regression(grid, ONLY)}, [grid.settings]


def _of_files(
    lab: Lab, options: argparse.Namespace, notes: list[str]
) -> tuple[dict[str, Measurement[Any]], list[Settings]]:
    from pytest_labgates.core.verdict import Measurement
    from pytest_labgates.repeats import measure_regression, open_grid
    from pytest_labgates.repeats.sides import pair_sides

    old, new = map(os.path.expanduser, (options.old, options.new))
    sides = pair_sides(lab, old, new, _chosen(options))
    measured: dict[str, Measurement[Any]] = {}
    for name, settings in sides.subjects.items():
        try:
            measured[name] = measure_regression(open_grid(lab, settings), name)
        except InputError as error:
            measured[name] = Measurement("nothing was compared", {}, [error.finding])
    for name, files in sides.only_old.items():
        gone = Finding("vanished_cell", files, f"has no counterpart in {new}. Run it.")
        measured[name] = Measurement("nothing was compared", {}, [gone])
    notes += [f"{files} is new, so it was not compared" for files in sides.only_new.values()]
    notes += _on_unread(lab, [old, new])
    return measured, list(sides.subjects.values())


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
