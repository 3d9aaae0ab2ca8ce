"""The records of data-parallel ranks are valid, rightly grouped, and show no straggler."""

import pytest

from pytest_labgates.alignment import (
    RankCapture,
    audit_ordinals,
    check_capture,
    find_straggler,
    group_records,
)
from pytest_labgates.plugin.fixtures import Record


@pytest.mark.gate("alignment.capture")
def test_records_are_valid(rank_capture: RankCapture, record: Record) -> None:
    """Every record is valid and in order, and every rank has timed records."""
    capture = record(check_capture(rank_capture))
    assert capture.timed_records > 0
    assert capture.bad_records == capture.missing_ranks == 0


@pytest.mark.gate("alignment.correlation")
def test_ranks_are_in_step(rank_capture: RankCapture, record: Record) -> None:
    """Joined by ordinal, the ranks' durations correlate throughout, and no shift fits better."""
    audit = record(audit_ordinals(rank_capture))
    assert audit.ranks_passed == audit.ranks_total


@pytest.mark.gate("alignment.groups")
def test_groups_are_iterations(rank_capture: RankCapture, record: Record) -> None:
    """Each record is in one group or counted as unresolved, and under 1% of pairs are wrong."""
    joined = record(group_records(rank_capture))
    assert joined.grouped_records + joined.unresolved_observations == joined.records
    assert joined.proven
    if joined.error_rate_upper_bound is not None:
        assert joined.error_rate_upper_bound < joined.max_error_rate


@pytest.mark.gate("alignment.straggler")
def test_no_rank_holds_up_the_others(rank_capture: RankCapture, record: Record) -> None:
    """No rank can be the one that the others wait for in over `max_straggler_share` of steps."""
    waits = record(find_straggler(rank_capture))
    assert waits.share_upper_bound <= waits.max_straggler_share
