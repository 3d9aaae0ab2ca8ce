"""Join the reports of several jobs into one verdict."""

from __future__ import annotations

import argparse
import re
from datetime import timedelta
from pathlib import Path

from pytest_labgates.cli import RED
from pytest_labgates.core.outputs import resolved

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder for the joint report")
    parser.add_argument("jobs", type=Path, nargs="+", metavar="REPORT_DIR")
    parser.add_argument(
        "--max-age",
        type=_duration,
        default="24h",
        metavar="TIME",
        help="how far apart the jobs may have started: hours, or such as 90m or 3d (default: 24h)",
    )


def _duration(text: str) -> timedelta:
    found = re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?)([smhd]?)", text)
    if found is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no length of time. Write 36, 90m or 3d.")
    return timedelta(seconds=float(found[1]) * _SECONDS[found[2] or "h"])


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates.output import github, terminal
    from pytest_labgates.output.folder import ReportFolder
    from pytest_labgates.output.merge import merge

    report = merge(ReportFolder(resolved(options.out)), options.jobs, options.max_age)
    table = [line for _, line in terminal.table(report)]
    lines = [*github.publish(report), *terminal.notes(report), *table, terminal.verdict(report)]
    print(*lines, sep="\n")
    return 0 if report.status == "pass" else RED
