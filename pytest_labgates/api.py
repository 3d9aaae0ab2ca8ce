"""Run the gates from Python: in a script, a notebook or another pytest run."""

from __future__ import annotations

import atexit
import dataclasses
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.outputs import resolved
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed
from pytest_labgates.output.folder import ReportFolder
from pytest_labgates.output.report import Report
from pytest_labgates.output.rerun import keyword_for

PathLike = str | os.PathLike[str]

_USAGE_ERROR = 4
_CALLERS_VARIABLES = ("PYTEST_", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY")
"""These belong to the caller's own pytest run or build, which this run must not act as."""


def run(
    lab: PathLike | Lab,
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    select: str | Sequence[str] | None = None,
    profile: str | None = None,
    report: PathLike | None = None,
) -> Report:
    """Run the gates on a lab, in a process of their own, and return the report.

    `config` is a file, or what one would hold. `select` is an expression as for pytest's `-k`, or
    a list of result ids. Without `report`, the report's folder lasts until Python exits. A mistake
    in the configuration raises InputError.
    """
    root = (lab if isinstance(lab, Lab) else Lab(Path(lab))).root
    folder = _lasting_folder() if report is None else resolved(report)
    with tempfile.TemporaryDirectory(prefix="labgates-") as temporary:
        scratch = Path(temporary)
        options = [f"--lab-report={folder}", *_own_pytest_settings(scratch)]
        if config is not None:
            options.append(f"--lab-config={_config_file(config, scratch)}")
        if profile is not None:
            options.append(f"--lab-profile={profile}")
        if select is not None:
            options += ["-k", _expression(select)]
        done = subprocess.run(
            [sys.executable, "-P", "-m", "pytest_labgates.cli", "run", str(root), *options],
            env=_environment(root),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    if done.returncode == _USAGE_ERROR or not (folder / "report.json").exists():
        raise InputError("not_started", str(root), f"was not checked. {done.stderr.strip()}")
    stored = ReportFolder(folder).read()
    if select is not None and not isinstance(select, str):
        _require_all(select, stored)
    ended_badly = stored.status == "pass" and done.returncode != 0
    return dataclasses.replace(stored, folder=folder, finished=stored.finished and not ended_badly)


def _require_all(result_ids: Sequence[str], report: Report) -> None:
    """A mistyped id selects nothing, and would leave the others to pass without it."""
    for result_id in result_ids:
        if report.finished and result_id not in report.configured:
            message = f"is no result of this configuration, which has {listed(report.configured)}."
            raise InputError("no_match", result_id, message)


def _lasting_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="labgates-report-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _own_pytest_settings(scratch: Path) -> list[str]:
    """Keep the caller's ini file, cache and `tests/conftest.py` out of this run."""
    ini = scratch / "pytest.ini"
    ini.touch()
    # Given no folder, pytest would load each conftest.py in the current one and its `test*`.
    return [str(scratch), "-c", str(ini), "-o", f"cache_dir={scratch / 'cache'}", "-q"]


def _config_file(config: PathLike | Mapping[str, Any], scratch: Path) -> Path:
    if not isinstance(config, Mapping):
        return Path(config)
    path = scratch / "labgates.yaml"
    plain = schemas.to_plain({"version": 1, **config})
    # With every text quoted, none can be read back as a number.
    path.write_text(yaml.safe_dump(plain, default_style='"', sort_keys=False), encoding="utf-8")
    return path


def _expression(select: str | Sequence[str]) -> str:
    if isinstance(select, str):
        return select
    if not select:
        raise ValueError("`select` is empty, so nothing would be checked. Name a result.")
    return " or ".join(map(keyword_for, select))


def _environment(lab: Path) -> dict[str, str]:
    """The caller's, in which the run can import what the caller can, and the lab's own code."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(_CALLERS_VARIABLES)}
    paths = [*map(os.path.abspath, sys.path), str(lab)]
    return kept | {"PYTHONPATH": os.pathsep.join(paths)}
