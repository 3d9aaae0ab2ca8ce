"""Required checks for an ML lab: run them from Python, and write gates and families of your own.

Every pytest run imports this package, so each name is imported when it is first used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_labgates.api import run
    from pytest_labgates.core.declaration.family import Family, Gate
    from pytest_labgates.core.declaration.rules import Rules
    from pytest_labgates.core.declaration.settings import SubjectSettings
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.core.results import Finding, InputError, Status
    from pytest_labgates.core.verdict import Measurement
    from pytest_labgates.output.report import Report

__all__ = [
    "Family",
    "Finding",
    "Gate",
    "InputError",
    "Lab",
    "Measurement",
    "Report",
    "Rules",
    "Status",
    "SubjectSettings",
    "run",
]

_MODULES = {
    "Family": "core.declaration.family",
    "Finding": "core.results",
    "Gate": "core.declaration.family",
    "InputError": "core.results",
    "Lab": "core.lab",
    "Measurement": "core.verdict",
    "Report": "output.report",
    "Rules": "core.declaration.rules",
    "Status": "core.results",
    "SubjectSettings": "core.declaration.settings",
    "run": "api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
