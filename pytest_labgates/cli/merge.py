"""Join the reports of several jobs into one verdict."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_labgates.cli import RED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder for the joint report")
    parser.add_argument("jobs", type=Path, nargs="+", metavar="REPORT_DIR")


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates.output import github, terminal
    from pytest_labgates.output.folder import ReportFolder
    from pytest_labgates.output.merge import merge

    report = merge(ReportFolder(options.out), options.jobs)
    table = [line for _, line in terminal.table(report)]
    lines = [*github.publish(report), *terminal.notes(report), *table, terminal.verdict(report)]
    print(*lines, sep="\n")
    return 0 if report.status == "pass" else RED
