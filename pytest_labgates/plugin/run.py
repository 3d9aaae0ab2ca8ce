"""What the controller decides once, and every xdist worker is told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_labgates.config import Configuration
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.cores import Cores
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


RUN = pytest.StashKey[Run]()
