"""The ranks of a job are all there, meet alike, and lose little time waiting for each other."""

from concurrent.futures import Executor
from typing import Any

import pytest

from pytest_labgates import Measurement
from pytest_labgates.alignment import (
    RankCapture,
    audit_ordinals,
    check_capture,
    check_collectives,
    find_straggler,
    group_records,
)


@pytest.mark.gate("alignment.capture")
def test_records_are_valid(rank_capture: RankCapture, executor: Executor) -> Measurement[Any]:
    """Every record is valid and in order, and every rank has timed records."""
    return check_capture(rank_capture, executor)


@pytest.mark.gate("alignment.correlation")
def test_ranks_are_in_step(rank_capture: RankCapture, executor: Executor) -> Measurement[Any]:
    """Joined by ordinal, the ranks' durations correlate throughout, and no shift fits better."""
    return audit_ordinals(rank_capture, executor)


@pytest.mark.gate("alignment.groups")
def test_groups_are_iterations(rank_capture: RankCapture, executor: Executor) -> Measurement[Any]:
    """Each record is in one group or counted as unresolved, and under 1% of pairs are wrong."""
    return group_records(rank_capture, executor)


@pytest.mark.gate("alignment.collectives")
def test_ranks_meet_alike(rank_capture: RankCapture, executor: Executor) -> Measurement[Any]:
    """In each process group, every rank issues the same collectives in the same order."""
    return check_collectives(rank_capture, executor)


@pytest.mark.gate("alignment.straggler")
def test_no_rank_holds_up_the_others(
    rank_capture: RankCapture, executor: Executor
) -> Measurement[Any]:
    """Waiting for late ranks costs no more than `max_wait_pct` of the run."""
    return find_straggler(rank_capture, executor)
