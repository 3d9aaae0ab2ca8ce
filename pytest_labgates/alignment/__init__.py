"""The ranks of a job are all there, meet alike, and lose little time waiting for each other."""

from pytest_labgates.alignment.capture.opened import RankCapture, first_format, open_capture
from pytest_labgates.alignment.charts import charts
from pytest_labgates.alignment.discover import discover
from pytest_labgates.alignment.gates.capture import CaptureEvidence, check_capture
from pytest_labgates.alignment.gates.collectives import CollectivesEvidence, check_collectives
from pytest_labgates.alignment.gates.correlation import CorrelationEvidence, audit_ordinals
from pytest_labgates.alignment.gates.groups import GroupsEvidence, group_records
from pytest_labgates.alignment.gates.straggler import StragglerEvidence, find_straggler
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.declaration.family import Family, Gate
from pytest_labgates.core.lab import Lab

__all__ = [
    "RankCapture",
    "Settings",
    "audit_ordinals",
    "check_capture",
    "check_collectives",
    "find_straggler",
    "group_records",
    "open_capture",
]


def _has_records(lab: Lab, settings: Settings) -> bool:
    found = first_format(lab, settings)
    return found is None or found.has_times


def _has_calls(lab: Lab, settings: Settings) -> bool:
    found = first_format(lab, settings)
    if found is None or not found.has_calls:
        return False
    return _has_peers(settings) or not found.has_times  # One rank's dump may show a hang.


def _shows_arrivals(lab: Lab, settings: Settings) -> bool:
    """A subject that sets a limit has the gate in any case, and is told what it lacks."""
    if "work" in (settings.columns or {}) or settings.max_wait_pct or settings.max_straggler_share:
        return True
    found = first_format(lab, settings)
    return found is not None and found.has_calls and found.has_times


def _has_peers(settings: Settings) -> bool:
    return len(settings.expected_ranks) > 1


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
        Gate("alignment.groups", GroupsEvidence, has_input=_has_records),
        Gate("alignment.collectives", CollectivesEvidence, has_input=_has_calls),
        Gate("alignment.straggler", StragglerEvidence, _has_peers, has_input=_shows_arrivals),
    ],
    charts=charts,
    discover=discover,
    looks_for="torch.profiler traces, flight recorder dumps, and Dynamo's forward-pass metrics",
)
