"""A waiver covers single faults, and what it leaves must pass by itself."""

import random

import pytest

from pytest_labgates.core.verdict import decide
from pytest_labgates.core.waivers import Waiver
from pytest_labgates.repeats import check_complete, measure_cv, measure_regression

STEADY = [100, 100.2, 99.8, 100.1]


def under(measurement, *narrowings):
    waivers = [Waiver("repeats.cv[s]", "known", "2999-01-01", **own) for own in narrowings]
    return decide(measurement, waivers)


def regression(grid):
    return measure_regression(grid, "s")


OF_A_ROW = [{"ms": 0}, {"ms": None}, {"ok": 0}, {"completed": 3}]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("measure", [check_complete, measure_cv])
def test_waiving_one_of_two_faults_leaves_the_result_red(grid, write, measure, seed):
    chance = random.Random(seed)
    sound = {"ok": 1, "completed": 5, "num_prompts": 5}
    rows = [sound | {"op": op, "ms": ms} for op in "ab" for ms in [*STEADY, 100.3]]
    planted = chance.sample(range(len(rows)), 2)
    for index in planted:
        rows[index] |= chance.choice(OF_A_ROW if measure is check_complete else OF_A_ROW[1:])
    found = grid(files=write("t.json", rows), cell_by=["op"], metrics=["ms"], expect={"ok": 1})
    first, second = ({"where": f"t.json[{index}]"} for index in planted)
    assert under(measure(found), first).status.red
    assert under(measure(found), first, second).status == "waived"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule_name", ["proof", "detect"])
def test_waiving_one_of_two_regressions_leaves_the_result_red(grid, write_suite, rule_name, seed):
    planted = random.Random(seed).sample(range(6), 2)
    write_suite("main", 6, 0.005)
    settings = write_suite("pr", 6, 0.005, dict.fromkeys(planted, 2)) | {"regression": rule_name}
    measured = regression(grid(**settings))
    first, second = ({"where": f"op=op{cell} (ms)"} for cell in planted)
    assert under(measured, first).status == "fail"
    assert under(measured, first, second).status == "waived"
    assert measured.evidence.suite[0].cells == 4


def test_a_waiver_for_one_of_many_rows_covers_no_other(one_cell):
    measured = check_complete(one_cell(*STEADY, *[0] * 6))
    assert under(measured, {"where": "runs/a-5.json"}).status == "fail"
    assert under(measured, {"code": "invalid_value", "at_most": 5}).status == "fail"
    assert under(measured, {"where": "c=a (ms)"}).status == "waived"


@pytest.mark.parametrize(
    ("runs", "status", "code"),
    [
        ([(100, 1), (101, 0)], "inconclusive", "too_few_repeats"),
        ([(100, 0), (101, 0)], "inconclusive", "too_few_repeats"),
        ([(88, 1), (112, 1), (100, 0)], "fail", "cv_exceeded"),
    ],
)
def test_the_repeats_that_are_left_must_pass_alone(one_cell, runs, status, code):
    found = one_cell(*[{"ms": ms, "ok": ok} for ms, ok in runs], expect={"ok": 1})
    ruling = under(measure_cv(found), {"code": "unexpected_value"})
    assert (ruling.status, ruling.standing[0].code) == (status, code)


def test_waiving_every_cell_proves_nothing(one_cell):
    ruling = under(measure_cv(one_cell(1, 2)), {"where": "c=a (ms)"})
    assert (ruling.status, ruling.standing[0].code) == ("inconclusive", "nothing_left")


def test_a_metric_that_has_no_valid_repeat_can_be_waived_alone(one_cell):
    found = one_cell({"ms": 1, "kb": 0}, {"ms": 1.1, "kb": 0}, metrics=["ms", "kb"])
    assert under(measure_cv(found), {"where": "c=a (kb)"}).status == "waived"


def test_a_waiver_outlasts_a_variant_that_lengthens_its_cells_name(grid, write):
    test = {"model_type": "m", "n_gen": 8}
    rows = [test | {"samples_ts": ts, "n_threads": n} for n, ts in ((4, [1, 2]), (8, [3, 3.1]))]
    measured = measure_cv(grid(files=write("a.json", rows), format="llama-bench"))
    assert under(measured, {"where": "m tg8 (samples_ts)"}).status == "waived"


def test_a_waived_metric_leaves_the_cells_other_metrics(one_cell):
    found = one_cell({"ms": 1, "kb": 50}, {"ms": 2, "kb": 51}, metrics=["ms", "kb"])
    ruling = under(measure_cv(found), {"where": "c=a (ms)"})
    assert ruling.status == "waived"


@pytest.mark.parametrize(("ms", "status"), [(10, "waived"), (14, "inconclusive")])
def test_once_other_hardware_is_waived_the_cells_are_compared(grid, write, ms, status):
    for run in range(3):
        write(f"old{run}.json", {"cpu": "a", "ms": 10 + run / 100})
        write(f"new{run}.json", {"cpu": "b", "ms": ms + run / 99})
    settings = {"files": "new{repeat}.json", "baseline_files": "old{repeat}.json", "same": ["cpu"]}
    measured = regression(grid(**settings, metrics={"ms": {"better": "lower"}}))
    assert under(measured, {"code": "baseline_differs"}).status == status


def test_a_waived_cell_passes_every_gate_and_a_waived_subject_needs_no_baseline(grid, write_suite):
    write_suite("main", cells=6, noise=0.005)
    settings = write_suite("pr", cells=5, noise=0.005)
    found = grid(**settings, grid={"op": ["op0", "op5"]})
    for measure in (check_complete, measure_cv, regression):
        assert under(measure(found), {"where": "op=op5"}).status == "waived"
    new = regression(grid(**settings | {"baseline_files": "none/run{repeat}.csv"}))
    assert under(new, {"code": "not_in_baseline"}).status == "waived"
