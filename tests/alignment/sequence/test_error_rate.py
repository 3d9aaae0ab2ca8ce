"""The verdict on inferred groups knows when they are wrong, and when it cannot know."""

import dataclasses

import numpy as np
import pytest

from benchmarks.alignment_accuracy import SCENARIOS, SPOILS, aligned, spoiled, with_clock_jump
from pytest_labgates.alignment import group_records
from pytest_labgates.alignment.sequence.error_rate import estimate_errors, findings_on, upper_bound
from pytest_labgates.demo.alignment_simulator import Scenario, simulate
from tests.alignment.helpers import as_json, changed, codes, flat_rows, of_rank

SMALL = Scenario(iterations=3000, stalls=0)


@pytest.fixture
def joined(opened):
    def joined(scenario=SMALL, change=lambda capture: capture, **keys):
        capture = change(simulate(scenario, seed=4))
        measurement = group_records(opened(capture, **{"clock": scenario.clock, **keys}))
        as_json(measurement, "groups")
        return measurement

    return joined


@pytest.mark.parametrize("kind", SPOILS)
@pytest.mark.parametrize("name", ["5% lost in the queue", "constant durations"])
def test_a_spoiled_alignment_never_passes_and_a_good_one_never_fails(lab, name, kind):
    case = aligned(simulate(SCENARIOS[name], seed=5), SCENARIOS[name], lab)
    random = np.random.default_rng(0)
    slight, marginal, gross = (
        spoiled(case, kind, s, random).outcome() for s in (0.003, 0.013, 0.05)
    )
    assert (slight[0] != "fail", slight[1] >= 0.995) == (True, True)
    assert (marginal[0].red, marginal[1] <= 0.99) == (True, True)
    assert gross[0] == "fail"


def test_the_estimate_is_near_the_true_rate(lab):
    case = aligned(simulate(SMALL, seed=5), SMALL, lab)
    case = spoiled(case, "scatter", 0.03, np.random.default_rng(0))
    verdict = estimate_errors(case.alignment.tracks, case.alignment.groups)
    wrong = 1 - case.outcome()[1]
    assert verdict.lower_bound < wrong < verdict.upper_bound
    assert verdict.estimate == pytest.approx(wrong, rel=0.1)
    assert [f.code for f in findings_on(case.session, case.alignment, verdict)] == ["misaligned"]


def test_a_rate_just_under_the_limit_is_not_proven(lab):
    case = aligned(simulate(SMALL, seed=5), SMALL, lab)
    case = spoiled(case, "scatter", 0.009, np.random.default_rng(0))
    verdict = estimate_errors(case.alignment.tracks, case.alignment.groups)
    (finding,) = findings_on(case.session, case.alignment, verdict)
    assert verdict.estimate < 0.01
    assert (finding.code, finding.status) == ("error_rate_unproven", "inconclusive")


def test_the_bound_is_clopper_and_pearsons():
    assert upper_bound(0, 299) == pytest.approx(1 - 0.05 ** (1 / 299))
    assert upper_bound(0.1, 10) == pytest.approx(0.3942, abs=1e-4)


@pytest.mark.parametrize(("iterations", "expected"), [(298, {"too_few_pairs"}), (299, set())])
def test_it_takes_299_groups_to_pass(joined, iterations, expected):
    assert codes(joined(dataclasses.replace(SMALL, iterations=iterations))) == expected


def test_a_rank_that_shares_few_iterations_is_inconclusive(joined):
    def cut(capture):
        return capture.filter(~of_rank(capture, 3) | (capture["counter_id"].to_numpy() < 29))

    (finding,) = joined(change=cut).findings
    assert (finding.code, finding.where) == ("too_few_pairs", "capture.parquet rank 3")


def test_own_clocks_on_constant_durations_resolve_nothing(joined):
    result = joined(dataclasses.replace(SMALL, flat=True, skew=0.05, queue_drops=0.02, ranks=2))
    assert (result.status, codes(result)) == ("inconclusive", {"shifts_indistinct"})
    assert (result.evidence.groups, result.evidence.error_rate) == (0, None)


@pytest.mark.parametrize("period", [2, 7, 100])
def test_own_clocks_on_a_repeating_load_are_inconclusive(opened, period):
    random = np.random.default_rng(period)
    steps = np.resize(random.uniform(0.01, 0.03, period), 3000)
    durations = [steps + random.normal(0, 25e-6, 3000) for _ in range(2)]
    arrivals = [np.cumsum(steps) + random.exponential(3e-4, 3000) + skew for skew in (0, 0.3)]
    result = group_records(opened(flat_rows(durations, arrivals), clock="per_rank"))
    assert codes(result) == {"shifts_indistinct"}


def test_own_clocks_declared_as_shared_are_red_and_told_the_remedy(joined):
    result = joined(dataclasses.replace(SMALL, skew=0.5), clock="shared")
    assert result.status.red
    assert "clock: per_rank" in result.findings[0].message


@pytest.mark.parametrize("steps", [1, 7.5, 40])
def test_a_clock_that_jumps_is_red(joined, steps):
    scenario = dataclasses.replace(SMALL, prefills=0)
    result = joined(scenario, lambda capture: with_clock_jump(capture, 0.05, steps * 0.02))
    assert result.status.red
    assert "Rank 1 has the most suspect records" in result.findings[0].message


def test_durations_refute_a_match_that_the_arrivals_bear_out(opened):
    random = np.random.default_rng(0)
    steps = random.normal(0.02, 2e-4, 3000)
    arrivals = [np.cumsum(steps), np.cumsum(steps) + 0.02 * (np.arange(3000) > 2800)]
    result = group_records(opened(flat_rows([steps, steps], arrivals)))
    assert (result.status, codes(result)) == ("fail", {"misaligned"})


def test_ranks_that_do_not_run_in_lock_step_never_pass(opened):
    durations = np.random.default_rng(0).normal(0.02, 1e-3, (2, 3000))
    result = group_records(opened(flat_rows(durations)))
    assert {"shifts_indistinct", "error_rate_unproven"} <= codes(result)


def test_matches_that_no_arrival_can_test_are_inconclusive(joined):
    result = joined(dataclasses.replace(SMALL, flat=True, stalls=0.05))
    assert result.status == "inconclusive"
    assert "too_few_tested" in codes(result)


def test_leaving_many_records_out_does_not_buy_a_pass(lab):
    case = aligned(simulate(SMALL, seed=5), SMALL, lab)
    case.alignment.groups[2][:200] = -1
    verdict = estimate_errors(case.alignment.tracks, case.alignment.groups)
    assert not list(findings_on(case.session, case.alignment, verdict))
    case.alignment.groups[2][:320] = -1
    verdict = estimate_errors(case.alignment.tracks, case.alignment.groups)
    (finding,) = findings_on(case.session, case.alignment, verdict)
    assert (finding.code, finding.where) == ("too_many_unresolved", "capture.parquet rank 2")


def test_nor_does_giving_them_groups_of_their_own(lab):
    case = aligned(simulate(SMALL, seed=5), SMALL, lab)
    groups = [2 * own for own in case.alignment.groups]
    groups[2][:320] += 1
    alignment = dataclasses.replace(case.alignment, groups=groups)
    findings = findings_on(case.session, alignment, estimate_errors(alignment.tracks, groups))
    assert "too_many_unresolved" in {finding.code for finding in findings}


def test_a_rank_in_other_units_fails(joined):
    def in_milliseconds(capture):
        scale = np.where(of_rank(capture, 1), 1000, 1)
        return changed(capture, "wall_time", capture["wall_time"].to_numpy() * scale)

    findings = joined(change=in_milliseconds).findings
    assert [f.where for f in findings if f.code == "unit_mismatch"] == ["capture.parquet rank 1"]


@pytest.fixture
def flat_case(lab):
    """Right groups, whose tracks a test may then tamper with."""
    scenario = dataclasses.replace(SMALL, flat=True, delay=1e-4)
    return aligned(simulate(scenario, seed=5), scenario, lab)


def suspects(case, rank=1):
    trial = estimate_errors(case.alignment.tracks, case.alignment.groups).trials[rank]
    return np.flatnonzero(trial.suspect).tolist()


def test_a_hidden_arrival_that_fits_a_shift_makes_its_record_suspect(flat_case):
    flat_case.alignment.tracks[1].end[500] += 0.012
    assert suspects(flat_case) == [500]


def test_the_blind_run_alone_can_make_a_late_record_suspect(flat_case):
    flat_case.alignment.tracks[1].on_time[500:502] = False
    assert suspects(flat_case) == []
    flat_case.alignment.groups[1][500:502] = 501, 500
    assert suspects(flat_case) == [500, 501]


@pytest.mark.parametrize("field", ["end", "duration"])
def test_a_stretch_that_does_not_fit_is_suspect_with_its_surroundings(flat_case, field):
    getattr(flat_case.alignment.tracks[1], field)[500:600] += 0.003
    assert suspects(flat_case) == list(range(400, 700))


@pytest.mark.parametrize(("every", "expected"), [(12, set()), (8, {"shifts_indistinct"})])
def test_arrivals_must_tell_shifts_apart_nine_times_in_ten(flat_case, every, expected):
    alignment = flat_case.alignment
    alignment.tracks[1].end[::every] += 0.006
    found = findings_on(
        flat_case.session, alignment, estimate_errors(alignment.tracks, alignment.groups)
    )
    assert {finding.code for finding in found} == expected


@pytest.mark.parametrize("flat", [False, True])
def test_groups_that_only_the_clock_vouches_for_say_so(joined, flat):
    result = joined(dataclasses.replace(SMALL, flat=flat))
    assert (result.status, codes(result), result.evidence.assumes_clock) == ("pass", set(), flat)
