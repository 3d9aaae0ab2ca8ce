"""The lab's own JSON files follow their schema."""

from typing import Any

import pytest

from pytest_labgates import Measurement
from pytest_labgates.reports import JsonReports, check_schema


@pytest.mark.gate("reports.schema")
def test_files_follow_their_schema(json_reports: JsonReports) -> Measurement[Any]:
    """Every matching file is strict JSON and valid against the schema."""
    return check_schema(json_reports)
