"""The records of data-parallel ranks are valid, rightly grouped, and show no straggler."""

from typing import Any

import pytest

from pytest_labgates import Measurement
from pytest_labgates.alignment import (
    RankCapture,
    audit_ordinals,
    check_capture,
    find_straggler,
    group_records,
)


@pytest.mark.gate("alignment.capture")
def test_records_are_valid(rank_capture: RankCapture) -> Measurement[Any]:
    """Every record is valid and in order, and every rank has timed records."""
    return check_capture(rank_capture)


@pytest.mark.gate("alignment.correlation")
def test_ranks_are_in_step(rank_capture: RankCapture) -> Measurement[Any]:
    """Joined by ordinal, the ranks' durations correlate throughout, and no shift fits better."""
    return audit_ordinals(rank_capture)


@pytest.mark.gate("alignment.groups")
def test_groups_are_iterations(rank_capture: RankCapture) -> Measurement[Any]:
    """Each record is in one group or counted as unresolved, and under 1% of pairs are wrong."""
    return group_records(rank_capture)


@pytest.mark.gate("alignment.straggler")
def test_no_rank_holds_up_the_others(rank_capture: RankCapture) -> Measurement[Any]:
    """No rank can be the one that the others wait for in over `max_straggler_share` of steps."""
    return find_straggler(rank_capture)
