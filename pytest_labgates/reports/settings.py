"""The settings of a `reports` subject."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_labgates.core.declaration.rules import Text
from pytest_labgates.core.declaration.settings import SubjectSettings


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    files: Text
    """A path or pattern of JSON files. No match is an `error`."""
    schema: Text
    """A JSON Schema in the lab, as JSON or YAML, or a shipped one, such as `labgates.report.v1`."""
