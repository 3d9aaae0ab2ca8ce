"""What the plugin needs to know with a lab and without one."""

from __future__ import annotations

import types

import pytest

DEFAULT_REPORT = "labgates-report"


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def gate_names(function: object) -> list[str]:
    """The gates that a test function is marked as. A `gate` of another plugin's names no family."""
    if type(function) is staticmethod or type(function) is classmethod:
        function = function.__func__
    if type(function) is not types.FunctionType:
        return []
    marks = function.__dict__.get("pytestmark", [])
    names = [name for mark in marks if mark.name == "gate" for name in mark.args]
    return [name for name in names if isinstance(name, str) and "." in name]
