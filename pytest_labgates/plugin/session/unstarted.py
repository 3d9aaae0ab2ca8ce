"""Remove the earlier report when pytest gives up before it has read its options."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_labgates.core.outputs import resolved
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import printable
from pytest_labgates.output.folder import ReportFolder
from pytest_labgates.output.report import Report
from pytest_labgates.plugin.common import DEFAULT_REPORT
from pytest_labgates.plugin.session.reporting import input_among

_NOTE = "The run did not start. The terminal says why."
_LISTING_OPTIONS = {
    "-h",
    "--help",
    "-V",
    "--version",
    "--markers",
    "--cache-show",
    "--co",
    "--collect-only",
    "--collectonly",
    "--setup-only",
    "--setup-plan",
    "--fixtures",
    "--funcargs",
    "--fixtures-per-test",
}


def only_lists(arguments: Sequence[str]) -> bool:
    return any(argument.partition("=")[0] in _LISTING_OPTIONS for argument in arguments)


def retire_report(arguments: Sequence[str], start: Path) -> None:
    """Put an incomplete report where a run with these arguments, from `start`, would write."""
    folder = _path(arguments, "--lab-report", start) or start / DEFAULT_REPORT
    if only_lists(arguments) or not (folder / "report.json").exists():
        return
    report = ReportFolder(resolved(folder))
    lab = _path(arguments, "--lab-data", start) or start
    try:
        with contextlib.suppress(InputError), report.claimed():
            if not input_among(report.passed_over(), lab, _configuration(arguments, lab, start)):
                report.begin(Report({}, notes=[_NOTE]))
    except OSError as error:
        print(printable(f"labgates: the earlier report stays: {error}"), file=sys.stderr)


def _configuration(arguments: Sequence[str], lab: Path, start: Path) -> object:
    path = _path(arguments, "--lab-config", start) or lab / "labgates.yaml"
    with contextlib.suppress(InputError):
        return read_yaml(LabFile.at(path, path.name))
    return None


def _path(arguments: Sequence[str], option: str, start: Path) -> Path | None:
    """The option's last value. A parser would refuse these arguments, as pytest's just has."""
    value = None
    for argument, following in zip(arguments, [*arguments[1:], None], strict=False):
        name, has_value, rest = argument.partition("=")
        if name == option:
            value = rest if has_value else following
    return None if value is None else start / Path(value).expanduser()
