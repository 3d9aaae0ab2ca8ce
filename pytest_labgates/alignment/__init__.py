"""The per-iteration records of data-parallel ranks are valid, and joined into the right groups."""

from pytest_labgates.alignment.charts import charts
from pytest_labgates.alignment.discover import discover
from pytest_labgates.alignment.gates.capture import (
    CaptureEvidence,
    RankCapture,
    check_capture,
    open_capture,
)
from pytest_labgates.alignment.gates.correlation import CorrelationEvidence, audit_ordinals
from pytest_labgates.alignment.gates.groups import group_records
from pytest_labgates.alignment.gates.groups_evidence import GroupsEvidence
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.declaration.family import Family, Gate

__all__ = [
    "RankCapture",
    "Settings",
    "audit_ordinals",
    "check_capture",
    "group_records",
    "open_capture",
]

FAMILY = Family(
    settings=Settings,
    fixture="rank_capture",
    open=open_capture,
    gates=[
        Gate("alignment.capture", CaptureEvidence),
        Gate(
            "alignment.correlation",
            CorrelationEvidence,
            applies=lambda settings: settings.backend == "sglang",
        ),
        Gate("alignment.groups", GroupsEvidence),
    ],
    charts=charts,
    discover=discover,
)
