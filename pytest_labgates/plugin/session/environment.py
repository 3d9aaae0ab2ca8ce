"""The report's account of where and how the run took place."""

from __future__ import annotations

import contextlib
import platform
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import pytest

_PACKAGES = "pytest-labgates pytest numpy numba pyarrow scipy soundfile torch diffusers dask"


def environment(config: pytest.Config) -> dict[str, Any]:
    """A GPU is named in the evidence of the gates that ran on it: asking here would load torch."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "versions": versions,
        "platform": f"{platform.system()} {platform.release()}",
        "device": f"cpu ({platform.machine()})",
        "command": ["pytest", *map(str, config.invocation_params.args)],
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "profile": config.getoption("lab_profile"),
        "config_sha256": None,
    }
