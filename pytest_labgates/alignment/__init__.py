"""The records of data-parallel ranks are valid, rightly grouped, and show no straggler."""

from pytest_labgates.alignment.capture.opened import RankCapture, open_capture
from pytest_labgates.alignment.charts import charts
from pytest_labgates.alignment.discover import discover
from pytest_labgates.alignment.gates.capture import CaptureEvidence, check_capture
from pytest_labgates.alignment.gates.correlation import CorrelationEvidence, audit_ordinals
from pytest_labgates.alignment.gates.groups import GroupsEvidence, group_records
from pytest_labgates.alignment.gates.straggler import StragglerEvidence, find_straggler
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.declaration.family import Family, Gate

__all__ = [
    "RankCapture",
    "Settings",
    "audit_ordinals",
    "check_capture",
    "find_straggler",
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
        Gate(
            "alignment.straggler",
            StragglerEvidence,
            applies=lambda settings: settings.max_straggler_share is not None,
        ),
    ],
    charts=charts,
    discover=discover,
    looks_for="torch.profiler traces, and tables of Dynamo's forward-pass metrics",
)
