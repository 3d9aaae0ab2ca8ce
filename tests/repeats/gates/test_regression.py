import json

import pytest

from pytest_labgates.core.results import InputError
from pytest_labgates.output.report import Report
from pytest_labgates.output.results import result_of
from pytest_labgates.repeats import measure_cv, measure_regression
from tests.repeats.support import codes, places

STEADY = [100, 100.2, 99.8, 100.1]


def times(factor):
    return [value * factor for value in STEADY]


def aimed(settings, better="lower"):
    return settings | {"metrics": {"ms": {"better": better}}, "baseline": "old.json"}


@pytest.fixture
def keep(write, grid):
    """Save a subject's result as the baseline."""

    def keep(settings):
        result = result_of("repeats.cv", "s", measure_cv(grid(**settings)))
        write("old.json", Report({}, [result.id], [result], finished=True).to_json())

    return keep


@pytest.fixture
def compare(keep, grid, write_runs):
    def compare(before, after, better="lower", **settings):
        keep(write_runs(**before))
        return measure_regression(grid(**aimed(write_runs(**after), better) | settings), "s")

    return compare


@pytest.mark.parametrize(
    ("factor", "better", "status", "expected"),
    [
        (1.049, "lower", "pass", []),
        (1.051, "lower", "fail", ["regressed"]),
        (0.5, "lower", "pass", []),
        (0.94, "higher", "fail", ["regressed"]),
        (2, "higher", "pass", []),
    ],
)
def test_the_bounds_decide_in_the_metrics_direction(compare, factor, better, status, expected):
    measured = compare({"a": STEADY}, {"a": times(factor)}, better)
    assert (measured.status, codes(measured)) == (status, expected)
    assert measured.evidence.cells_within_limit == (status == "pass")
    worse = factor if better == "lower" else 1 / factor
    assert measured.evidence.cells[0].regression_pct == pytest.approx(100 * (worse - 1))


def test_the_limit_and_the_level_are_the_subjects(compare):
    runs = {"a": STEADY}, {"a": times(1.095)}
    proof = {"max_regression_pct": 10, "regression": "proof"}
    assert compare(*runs, **proof).status == "pass"
    assert compare(*runs, **proof, confidence=0.9999).status == "inconclusive"


def test_exact_values_pass_at_the_limit(compare):
    assert compare({"a": [100, 100]}, {"a": [105, 105]}).status == "pass"
    assert compare({"a": [100, 100]}, {"a": [105.001, 105.001]}).status == "fail"


def test_noise_is_never_a_pass_however_wild(compare):
    measured = compare({"a": [1e-90, 1e90]}, {"a": [1, 1.1]})
    assert measured.status == "inconclusive"
    assert measured.evidence.cells[0].upper_pct is None


def test_a_coarse_timer_that_never_moves_proves_nothing(compare):
    assert compare({"a": [0.01] * 3}, {"a": [0.01] * 3}).status == "inconclusive"
    assert compare({"a": [3] * 3}, {"a": [3] * 3}).status == "pass"


def test_a_vanished_cell_fails_and_a_new_one_is_counted(compare):
    gone = compare({"a": STEADY, "b": STEADY}, {"a": times(1.01)}, grid={"c": ["a", "b"]})
    assert (gone.status, places(gone)) == ("fail", [("vanished_cell", "c=b")])
    new = compare({"a": STEADY}, {"a": times(1.01), "b": STEADY})
    assert (new.status, places(new)) == ("pass", [])
    assert (gone.evidence.cells_vanished, new.evidence.cells_new) == (1, 1)


@pytest.mark.parametrize(
    ("before", "after", "code"),
    [
        ([100], STEADY, "weak_baseline"),
        (STEADY, [100], "too_few_repeats"),
        (STEADY, [*STEADY, 0], "invalid_value"),
    ],
)
def test_an_incomplete_cell_on_either_side_is_inconclusive(compare, before, after, code):
    measured = compare({"a": STEADY, "b": before}, {"a": times(1.01), "b": after})
    assert (measured.status, codes(measured)) == ("inconclusive", [code])


def test_another_fault_does_not_hide_a_regression(compare):
    measured = compare({"a": STEADY}, {"a": times(1.5)}, same=["pid"])
    assert codes(measured) == ["regressed", "same_unchecked", "not_same"]
    assert measured.summary.endswith("; same_unchecked, not_same")


def test_a_short_or_missing_cell_is_not_compared(compare):
    runs = {"a": STEADY}, {"a": times(2)}
    measured = compare(*runs, min_repeats=5, grid={"c": ["a", "b"]})
    assert codes(measured) == ["too_few_repeats", "missing_cell"]


def test_a_faulty_cell_is_no_baseline(keep, grid, write_runs):
    keep(write_runs(a=STEADY) | {"same": ["pid"]})
    assert "weak_baseline" in codes(measure_regression(grid(**aimed(write_runs(a=STEADY))), "s"))


def test_an_unreadable_file_is_an_error(keep, grid, write, write_runs):
    keep(settings := aimed(write_runs(a=STEADY)))
    write("runs/a-9.json", "{")
    assert measure_regression(grid(**settings), "s").status == "error"


def test_a_new_metric_proves_nothing_alone(compare):
    measured = compare({"a": STEADY}, {"a": STEADY}, metrics={"pid": {"better": "lower"}})
    assert (measured.status, codes(measured)) == (
        "inconclusive",
        ["nothing_compared"],
    )


def test_results_that_were_not_run_again_are_inconclusive(compare):
    assert codes(compare({"a": STEADY}, {"a": STEADY})) == ["same_as_baseline"]


def test_a_subject_that_the_baseline_lacks_is_inconclusive(keep, grid, write_runs):
    keep(settings := aimed(write_runs(a=STEADY)))
    measured = measure_regression(grid(**settings), "another")
    assert (measured.status, codes(measured)) == ("inconclusive", ["not_in_baseline"])


def test_samples_are_named_and_not_compared_with_processes(keep, grid, write, write_runs):
    samples = aimed({"files": "one/{c}.json"})
    write("one/a.json", {"ms": STEADY})
    keep(samples)
    write("one/a.json", {"ms": times(1.01)})
    assert "samples inside one process" in measure_regression(grid(**samples), "s").summary
    mixed = measure_regression(grid(**aimed(write_runs(a=times(1.01)))), "s")
    assert (mixed.status, codes(mixed)) == ("inconclusive", ["repeat_unit_differs"])


def test_a_change_of_time_unit_is_no_change(keep, grid, write):
    def save(unit, factor):
        rows = [{"name": "b", "real_time": t, "time_unit": unit} for t in times(factor)]
        return {"files": write("g.json", {"benchmarks": rows}), "format": "google-benchmark"}

    keep(save("ns", 1000))
    (change,) = measure_regression(grid(**save("us", 1.1), baseline="old.json"), "s").evidence.cells
    assert (change.status, change.regression_pct) == ("fail", pytest.approx(10))
    assert change.baseline_mean == pytest.approx(100, rel=1e-3)


FIRST_RELEASE = """{"schema": "labgates.report.v1", "status": "pass", "results": [
  {"id": "repeats.cv[s]", "status": "pass", "evidence": {"repeat_unit": "process", "cells_total": 1,
   "log_moments": {"ms": {"c=a": [4, 4.60517, 0.002]}}}}]}"""


def test_a_baseline_of_the_first_release_stays_readable(write, grid, write_runs):
    write("old.json", FIRST_RELEASE)
    (change,) = measure_regression(grid(**aimed(write_runs(a=times(1.2)))), "s").evidence.cells
    assert (change.status, change.regression_pct) == ("fail", pytest.approx(20, abs=0.1))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("labgates.report.v1", "another"),
        ('"pass", "evidence"', '"error", "evidence"'),
        ('"cells_total": 1', '"cells_total": 2'),
        ("log_moments", "moments"),
        ("4.60517", "NaN"),
        ("4.60517", '"fast"'),
        ("[4,", "[1,"),
        ("0.002", "-1"),
        (FIRST_RELEASE, "[]"),
    ],
)
def test_a_baseline_that_may_lack_cells_is_an_error(write, grid, write_runs, old, new):
    write("old.json", FIRST_RELEASE.replace(old, new))
    with pytest.raises(InputError) as raised:
        measure_regression(grid(**aimed(write_runs(a=STEADY))), "s")
    assert raised.value.finding.where == "old.json"


def test_cells_cut_from_the_report_are_still_compared(lab, compare):
    before = {f"n{index}": STEADY for index in range(130)}
    measured = compare(before, dict.fromkeys(list(before)[:-1], times(1.0007)) | {"n128": times(2)})
    (result,) = json.loads((lab / "old.json").read_text())["results"]
    assert not {"c=n128", "c=n129"} & {cell["cell"] for cell in result["evidence"]["cells"]}
    assert places(measured) == [("regressed", "c=n128 (ms)"), ("vanished_cell", "c=n129")]
    assert len(measured.artifacts["cells"]) == 129


def test_a_report_keeps_the_same_fields_of_every_cell(keep, grid, write_runs):
    def subject(last_cpu, ms):
        cpus = {f"n{index}": "old" for index in range(110)} | {"z": last_cpu}
        runs = {c: [{"ms": ms + n / 100, "cpu": cpu} for n in range(2)] for c, cpu in cpus.items()}
        return aimed(write_runs(**runs)) | {"same": ["cpu"]}

    keep(subject("old", 10))
    measured = measure_regression(grid(**subject("new", 10.1)), "s")
    assert places(measured) == [("baseline_differs", "c=z (cpu)")]


@pytest.mark.parametrize("better", ["lower", "higher"])
@pytest.mark.parametrize("stall", [140, 9000])
def test_a_baseline_that_knew_no_direction_gives_either_mean(compare, better, stall):
    values = [*STEADY, stall]
    (change,) = compare({"a": values}, {"a": values}, better).evidence.cells
    assert change.baseline_mean == pytest.approx(change.mean, rel=1e-3)


@pytest.mark.parametrize("baseline", ["../report/report.json", "link.json"])
def test_a_baseline_in_the_report_folder_is_refused_and_kept(
    lab, run_gates, keep, write_runs, baseline
):
    keep(settings := write_runs(a=STEADY))
    (lab.parent / "report").mkdir()
    report = (lab / "old.json").rename(lab.parent / "report/report.json")
    (lab / "link.json").symlink_to(report)
    before = report.read_bytes()
    run = run_gates({"repeats": {"s": aimed(settings) | {"baseline": baseline}}})
    assert run.exit_code == pytest.ExitCode.USAGE_ERROR
    assert "inside the report folder" in run.output
    assert report.read_bytes() == before


def beside(values):
    """Repeats of `ms`, each with one of the values as `bwd_ms`. An ellipsis leaves it out."""
    rows = zip(STEADY, values, strict=True)
    return [{"ms": ms} | ({} if own is ... else {"bwd_ms": own}) for ms, own in rows]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([...] * 4, [None] * 4, []),
        ([0] * 4, [0] * 4, []),
        ([...] * 4, STEADY, []),
        ([0] * 4, STEADY, ["regressed"]),
        (STEADY, [0] * 4, ["invalid_value"]),
        (STEADY, [None] * 4, ["vanished_cell"]),
        ([0] * 4, [...] * 4, ["vanished_cell"]),
        ([0] * 4, [0, 0, 0, None], ["invalid_value"] * 4 + ["too_few_repeats"]),
    ],
)
def test_a_cell_may_have_none_of_a_metric_if_the_baseline_had_none(
    keep, grid, write_runs, before, after, expected
):
    metrics = {name: {"better": "lower"} for name in ("ms", "bwd_ms")}
    settings = {"metrics": metrics, "baseline": "old.json"}
    keep(write_runs(a=beside(before), b=beside(STEADY)) | settings)
    runs = {"a": beside(after), "b": beside(times(1.001))}
    runs = {cell: [row | {"ms": row["ms"] + 0.01} for row in own] for cell, own in runs.items()}
    assert codes(measure_regression(grid(**write_runs(**runs) | settings), "s")) == expected


def test_a_cells_only_time_may_not_be_zero_on_both_sides(compare):
    assert "invalid_value" in codes(compare({"a": [0, 0]}, {"a": [0, 0]}))


def test_a_time_that_is_zero_in_every_cell_of_both_sides_is_not_measured(keep, grid, write_runs):
    metrics = {name: {"better": "lower"} for name in ("ms", "bwd_ms")}
    settings = {"metrics": metrics, "baseline": "old.json"}
    keep(write_runs(a=beside([0] * 4)) | settings)
    later = [row | {"ms": row["ms"] + 0.01} for row in beside([0] * 4)]
    assert "invalid_value" in codes(measure_regression(grid(**write_runs(a=later) | settings), "s"))
