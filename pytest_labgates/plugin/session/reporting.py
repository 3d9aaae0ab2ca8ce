"""Take the report folder for this run, and stand an incomplete report in it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates.core.outputs import resolved
from pytest_labgates.core.processes import receipt
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import printable
from pytest_labgates.output.folder import ReportFolder
from pytest_labgates.output.report import Report
from pytest_labgates.plugin.session import supervised
from pytest_labgates.plugin.session.environment import environment

_CLAIMED = pytest.StashKey[bool]()
_LISTINGS = (
    "collectonly",
    "showfixtures",
    "show_fixtures_per_test",
    "markers",
    "setuponly",
    "cacheshow",
)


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
    supervised.tell(config, receipt.STARTED)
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
    for text in _texts(document):
        path = resolved(lab / text.replace("\0", ""))
        if any(map(path.is_relative_to, outputs)):
            return text
    return None


def _texts(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, list):
        for value in settings:
            yield from _texts(value)
    elif isinstance(settings, dict):
        yield from _texts([v for key, v in settings.items() if key not in ("params", "waivers")])
