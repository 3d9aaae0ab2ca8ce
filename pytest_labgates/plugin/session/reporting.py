"""Take the report folder for this run, so that no earlier report can be mistaken for its own."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates.core.outputs import resolved
from pytest_labgates.core.processes import receipt
from pytest_labgates.core.processes.sandbox import exit_with_parent
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import printable, texts_in
from pytest_labgates.output.folder import VERDICT, ReportFolder
from pytest_labgates.output.report import Report
from pytest_labgates.output.rerun import lab_options
from pytest_labgates.plugin.common import DEFAULT_REPORT
from pytest_labgates.plugin.session.environment import environment

_CLAIMED = pytest.StashKey[bool]()
_LISTINGS = {
    "help": ["-h", "--help"],
    "version": ["-V", "--version"],
    "collectonly": ["--co", "--collect-only", "--collectonly"],
    "showfixtures": ["--fixtures", "--funcargs"],
    "show_fixtures_per_test": ["--fixtures-per-test"],
    "markers": ["--markers"],
    "setuponly": ["--setup-only", "--setup-plan"],
    "cacheshow": ["--cache-show"],
}
"""pytest's options that only list things, and how each is written."""
_RECEIPT = pytest.StashKey[Path]()
_SAME_INTERRUPT_S = 0.5


def given_path(config: pytest.Config, option: str) -> Path:
    return resolved(config.invocation_params.dir / os.path.expanduser(config.getoption(option)))


def report_folder(config: pytest.Config) -> ReportFolder:
    return ReportFolder(given_path(config, "lab_report"))


def writes_report(config: pytest.Config) -> bool:
    """Runs that only list things, such as `--collect-only`, never touch the report."""
    return not any(config.getoption(option, None) for option in _LISTINGS)


def begin_report(config: pytest.Config, notes: Sequence[str] = ()) -> None:
    """The folder is this run's until pytest ends. A usage error if another run has it."""
    folder = report_folder(config)
    tell_command(config, receipt.STARTED)
    try:
        if _CLAIMED not in config.stash:
            claim = contextlib.ExitStack()
            claim.enter_context(folder.claimed())
            config.add_cleanup(claim.close)
            config.stash[_CLAIMED] = True
        folder.begin(Report(environment(config), notes=notes))
    except InputError as error:
        raise pytest.UsageError(*map(printable, dict.fromkeys([*notes, str(error)]))) from None
    except OSError as error:
        raise pytest.UsageError(*map(printable, [*notes, unwritable(folder, error)])) from None


def refuse(config: pytest.Config, reason: str) -> pytest.UsageError:
    """The usage error to raise, once no earlier report is left to be mistaken for this run's."""
    if writes_report(config) and report_folder(config).path.exists():
        begin_report(config, [reason])
    return pytest.UsageError(*map(printable, reason.splitlines()))


def unwritable(folder: ReportFolder, error: Exception) -> str:
    reason = getattr(error, "strerror", None) or error
    return f"no report can be written in {folder.path} ({reason}). Make room or pass --lab-report."


def input_among(outputs: Sequence[Path], lab: Path, document: Any) -> str | None:
    """A path of the configuration, such as a baseline, that the run would overwrite or hide."""
    for text in texts_in(document, without=["params", "waivers"]):
        path = resolved(lab / text.replace("\0", ""))
        if any(map(path.is_relative_to, outputs)):
            return text
    return None


def only_lists(arguments: Sequence[str]) -> bool:
    given = {argument.partition("=")[0] for argument in arguments}
    return any(map(given.intersection, _LISTINGS.values()))


def retire_report(arguments: Sequence[str], start: Path) -> None:
    """Put an incomplete report where a refused run, begun in `start`, would have written."""
    options = lab_options(arguments).items()
    given = {name: start / os.path.expanduser(value) for name, value in options if value}
    folder = ReportFolder(resolved(given.get("--lab-report", start / DEFAULT_REPORT)))
    if only_lists(arguments) or not (folder.path / VERDICT).exists():
        return
    lab, document = given.get("--lab-data", start), None
    with contextlib.suppress(InputError):
        document = read_yaml(LabFile.at(given.get("--lab-config", lab / "labgates.yaml"), ""))
    try:
        with contextlib.suppress(InputError), folder.claimed():
            if not input_among(folder.passed_over(), lab, document):
                folder.begin(Report({}, notes=["The run did not start. The terminal says why."]))
    except OSError as error:
        print(printable(f"labgates: the earlier report stays: {error}"), file=sys.stderr)


def join_command(config: pytest.Config) -> None:
    """If `labgates run` started this run, end with it, and keep the folder of its receipt."""
    # Removed, so that no run which a gate starts can answer for this one.
    if folder := os.environ.pop(receipt.VARIABLE, None):
        config.stash[_RECEIPT] = Path(folder)
        exit_with_parent(os.getppid())
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _Interrupt())


def tell_command(config: pytest.Config, state: str) -> None:
    """`labgates run` trusts no exit code of 0 by itself."""
    if folder := config.stash.get(_RECEIPT, None):
        (folder / state).touch()


class _Interrupt:
    """Ctrl-C arrives twice: from the terminal, and passed on by `labgates run`."""

    def __init__(self) -> None:
        self._last = -math.inf

    def __call__(self, *_: object) -> None:
        __tracebackhide__ = True
        if time.monotonic() - self._last > _SAME_INTERRUPT_S:
            self._last = time.monotonic()
            raise KeyboardInterrupt
