"""A run as the controller settles it for every xdist worker, and one gate's part in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates.config import Configuration, Subject
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.cores import Cores
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.output.folder import ReportFolder


@dataclass(frozen=True)
class Run:
    lab: Lab
    configuration: Configuration
    report_folder: ReportFolder
    gate_files: Sequence[Path]
    own_gates: Sequence[str]
    notes: Sequence[str]
    cores: Cores
    scratch: Path
    """A temporary folder. Artifacts wait in it until the run ends, so that no gate meets one."""
    reusable: Mapping[str, Mapping[str, Mapping[str, Path]]]
    """The artifacts of `--lab-reuse`, by subject, gate and name."""


@dataclass
class Trial:
    """A gate applied to a subject, and what has come of it so far."""

    gate: str
    subject: Subject
    lab: Lab
    measurement: Measurement[Any] | None = None
    traceback: Sequence[str] = ()
    duration_s: float = 0.0
    card: str = ""
    """The name of the GPU that it holds."""

    @property
    def id(self) -> str:
        return self.subject.result_id(self.gate)


RUN = pytest.StashKey[Run]()
TRIAL = pytest.StashKey[Trial]()
