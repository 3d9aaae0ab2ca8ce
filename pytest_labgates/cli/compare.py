"""Compare two sets of benchmark results, and fail if the newer has regressed."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_labgates.cli import RED
from pytest_labgates.core.charts import Table
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import printable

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
    from pytest_labgates.core.declaration.schemas import to_plain
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.output import markdown, terminal
    from pytest_labgates.output.report import Report
    from pytest_labgates.output.results import result_of
    from pytest_labgates.repeats.charts import change_table
    from pytest_labgates.repeats.sides import compare_commands, compare_files

    if bool(options.base) == (options.new is not None):
        raise InputError("bad_setting", "compare", "takes OLD and NEW, or --base and one command.")
    lab, chosen = Lab(Path.cwd(), progress=_progress), _chosen(options)
    if options.base:
        measured, notes = compare_commands(lab, None, options.old, chosen)
    elif options.run:
        measured, notes = compare_commands(lab, options.old, options.new, chosen)
    else:
        old, new = map(os.path.expanduser, (options.old, options.new))
        measured, notes = compare_files(lab, old, new, chosen)
    _progress(0, 0, "")
    results = [result_of(GATE, name, measurement) for name, measurement in measured.items()]
    report = Report({}, [result.id for result in results], results, notes, finished=True)
    if options.markdown:
        print(markdown.summary(report, MAX_COMMENT_BYTES), end="")
    else:
        for result, measurement in zip(results, measured.values(), strict=True):
            # The evidence holds at most 100 cells, and an artifact then has them all.
            if cells := measurement.artifacts.get("cells", result.evidence.get("cells")):
                print(*_aligned(change_table(to_plain(cells), result.evidence)), sep="\n")
            print(f"\n{terminal.explanation(result, most=len(result.findings))}\n")
        print(*terminal.notes(report), terminal.verdict(report), sep="\n")
    return 0 if report.status == "pass" else RED


def _chosen(options: argparse.Namespace) -> dict[str, Any]:
    chosen = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
    metrics = {name: {"better": way} for way in WAYS for name in getattr(options, way)}
    return chosen | ({"metrics": metrics} if metrics else {})


def _progress(done: int, total: int, unit: str) -> None:
    if sys.stderr.isatty():
        line = f"{done:,} of {total:,} {unit}" if total else ""
        print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)


def _aligned(table: Table) -> Iterator[str]:
    """The first two columns are names, and stand on the left."""
    rows = [[printable(text) for text in row] for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield printable(table.title)
    for row in rows:
        names = map(str.ljust, row[:2], widths[:2])
        figures = map(str.rjust, row[2:], widths[2:])
        yield "  ".join([*names, *figures])
