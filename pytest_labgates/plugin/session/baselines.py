"""Refuse a run whose report would overwrite its own baseline."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates.core.text import printable

_KEYS = ("baseline", "baseline_files")


def protect(lab: Path, document: Any, report_folder: Path) -> None:
    """Looks at the configuration as written, because it must come before the folder is cleared."""
    for baseline in _baselines(document):
        if Path(os.path.realpath(lab / baseline)).is_relative_to(report_folder):
            raise pytest.UsageError(
                f"the baseline {printable(baseline)} is inside the report folder, where this run "
                "would overwrite it. Copy it elsewhere, or pass another --lab-report."
            )


def _baselines(settings: Any) -> Iterator[str]:
    if not isinstance(settings, dict):
        return
    for key, value in settings.items():
        if key in _KEYS and isinstance(value, str):
            yield value
        elif key != "params":
            yield from _baselines(value)
