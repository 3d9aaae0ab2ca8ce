"""The report's account of where and how the run took place."""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates.core.processes.cores import cpu_model

_PACKAGES = "pytest-labgates pytest numpy numba pyarrow scipy soundfile torch diffusers dask"
_ENVIRONMENT = pytest.StashKey[dict[str, Any]]()


def environment(config: pytest.Config) -> dict[str, Any]:
    """What is known as the run starts."""
    if _ENVIRONMENT not in config.stash:
        config.stash[_ENVIRONMENT] = {
            "versions": _versions(),
            "platform": f"{platform.system()} {platform.release()}",
            "host": platform.node(),
            "cpu": cpu_model(),
            "device": device([]),
            "commit": _commit(config.invocation_params.dir),
            "command": ["pytest", *map(str, config.invocation_params.args)],
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "profile": config.getoption("lab_profile"),
            "config_sha256": None,
        }
    return config.stash[_ENVIRONMENT]


def device(cards: Iterable[str]) -> str:
    """The GPUs that gates ran on, or the CPU if there were none."""
    names = ", ".join(sorted(set(cards)))
    return f"cuda ({names})" if names else f"cpu ({platform.machine()})"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _commit(folder: Path) -> str | None:
    if named := os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA"):
        return named
    command = ["git", "-C", str(folder), "rev-parse", "--verify", "HEAD"]
    try:
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return output.strip()
