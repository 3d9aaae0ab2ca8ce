"""The lab's own JSON files follow their schema."""

from pytest_labgates.core.declaration.family import Family, Gate
from pytest_labgates.reports.files import JsonReports, open_reports
from pytest_labgates.reports.gates.schema import SchemaEvidence, check_schema
from pytest_labgates.reports.settings import Settings

__all__ = ["JsonReports", "Settings", "check_schema", "open_reports"]

FAMILY = Family(
    settings=Settings,
    fixture="json_reports",
    open=open_reports,
    gates=[
        Gate("reports.schema", SchemaEvidence),
    ],
)
