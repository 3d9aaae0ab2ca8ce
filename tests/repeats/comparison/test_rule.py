import numpy as np
import pytest

from pytest_labgates.core.declaration.schemas import to_plain
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats import measure_regression
from pytest_labgates.repeats.charts import change_table
from tests.repeats.support import codes, places, said


@pytest.fixture
def detect(grid, write_suite):
    def detect(settings=None, factor=1.0, slower=None, **suite):
        write_suite("main", **suite)
        subject = write_suite("pr", factor=factor, slower=slower, **suite) | (settings or {})
        return measure_regression(grid(**subject), "s")

    return detect


def test_an_unchanged_suite_passes_where_proof_cannot(detect):
    assert detect({"regression": "proof"}).status == "inconclusive"
    assert detect({"max_unseen_pct": 5}).status == "inconclusive"
    measured = detect()
    assert (measured.status, codes(measured)) == ("pass", [])
    assert measured.summary.startswith("0 of 30 regressed; ")


@pytest.mark.parametrize(("better", "factor"), [("lower", 1.2), ("higher", 1 / 1.2)])
def test_the_slow_cell_is_named_in_the_metrics_direction(detect, better, factor):
    settings = {"metrics": {"ms": {"better": better}}}
    measured = detect(settings, slower={7: factor, 8: 1 / factor})
    assert places(measured) == [("regressed", "op=op7 (ms)")]
    assert "in op=op7 (ms)" in measured.summary
    assert measured.evidence.cells_within_limit == 29


@pytest.mark.parametrize(("factor", "status"), [(1.04, "pass"), (1.06, "fail")])
def test_a_significant_change_must_also_be_over_the_limit(detect, factor, status):
    assert detect(noise=0.002, slower={0: factor}).status == status


def test_a_suite_fails_on_its_geometric_mean_where_no_cell_is_sure(detect):
    measured = detect({"max_unseen_pct": 100}, cells=100, noise=0.2, factor=1.13)
    assert set(codes(measured)) - {"regression_undecided"} == {"suite_regressed"}
    assert measured.status == "fail"
    (suite,) = measured.evidence.suite
    assert 5 < suite.lower_pct < 13 < suite.upper_pct


def test_noise_that_all_cells_share_does_not_average_out(grid, write, write_suite):
    settings = write_suite("main", noise=0.001)
    for run, luck in enumerate([1.0, 1.2, 1.0, 1.2, 1.0], 1):
        times = 10 * luck * np.exp(np.random.default_rng(run).normal(0, 0.001, 30))
        write(f"pr/run{run}.csv", "op,ms\n" + "".join(f"op{i},{t}\n" for i, t in enumerate(times)))
    (suite,) = measure_regression(grid(**settings), "s").evidence.suite
    assert suite.lower_pct < 5 < suite.regression_pct


def test_one_slow_run_in_the_baseline_hides_no_regression(lab, grid, write_suite):
    write_suite("main", noise=0.01)
    settings = write_suite("pr", noise=0.01, slower={0: 1.15})
    header, _, *rows = (lab / "main/run1.csv").read_text().splitlines()
    (lab / "main/run1.csv").write_text("\n".join([header, "op0,25", *rows]))
    measured = measure_regression(grid(**settings), "s")
    assert places(measured)[0] == ("regressed", "op=op0 (ms)")
    assert "its middle repeats" in said(measured)
    evidence = to_plain(measured.evidence)
    assert change_table(evidence["cells"], evidence).rows[0][4].startswith("middle +1")


@pytest.mark.parametrize(
    ("factors", "settings"),
    [
        ([0.6, 1.7, 1, 0.7, 1.5], {}),
        ([1.2, 1.3, 1.6, 2, 2.2], {"max_unseen_pct": 1000}),
    ],
    ids=["upper bound", "lower bound"],
)
def test_one_cell_in_a_hundred_that_its_bounds_leave_open_is_red(
    grid, write_suite, factors, settings
):
    write_suite("main", cells=100, noise=0.01)
    subject = write_suite("pr", 100, 0.01, {0: np.array(factors)}) | settings
    measured = measure_regression(grid(**subject), "s")
    assert measured.status == "inconclusive"
    assert places(measured) == [("regression_undecided", "op=op0 (ms)")]


@pytest.mark.parametrize("better", ["lower", "higher"])
@pytest.mark.parametrize("files", ["{}1.json", "{}{{repeat}}.json"])
def test_rare_stalls_that_double_the_time_are_a_regression(grid, write, better, files):
    times = np.random.default_rng(0).normal(1, 0.005, (2, 3, 1000))
    times[1, :, ::100] += 100
    for side, runs in zip("ab", times if better == "lower" else 1 / times, strict=True):
        for number, run in enumerate(runs.tolist(), 1):
            write(f"{side}{number}.json", {"x": run})
    settings = {"files": files.format("b"), "baseline_files": files.format("a")}
    measured = measure_regression(grid(**settings, metrics={"x": {"better": better}}), "s")
    assert measured.status == "fail"
    assert measured.evidence.cells[0].regression_pct == pytest.approx(100, abs=1)


def test_a_cold_start_in_the_baseline_is_no_gain(grid, write):
    write("a.json", {"ms": [100, 1, 1.01]})
    write("b.json", {"ms": [2, 2.01, 1.99]})
    found = grid(files="b.json", baseline_files="a.json", metrics={"ms": {"better": "lower"}})
    (change,) = measure_regression(found, "s").evidence.cells
    assert (change.status, change.upper_pct) == ("inconclusive", None)


@pytest.mark.parametrize(
    ("settings", "red"),
    [
        ({}, [0, 1]),
        ({"metrics": {"ms": {"better": "lower", "max_regression_pct": 30}}}, []),
        ({"limits": {"op=op0": {"max_regression_pct": 30}}}, [1]),
        ({"limits": {"*": {"max_regression_pct": 30}, "*1 (ms)": {"max_regression_pct": 5}}}, [1]),
        ({"limits": {"op=op2": {"max_regression_pct": 1}}}, [0, 1, 2]),
    ],
)
def test_a_metric_or_a_cell_may_have_its_own_limit(detect, settings, red):
    measured = detect(settings, cells=4, noise=0.002, slower={0: 1.25, 1: 1.2, 2: 1.03})
    assert places(measured) == [("regressed", f"op=op{cell} (ms)") for cell in red]


def test_a_limit_for_no_cell_is_an_error(detect):
    with pytest.raises(InputError, match="fits no cell"):
        detect({"limits": {"op0": {"max_regression_pct": 1}}}, cells=2)


def test_a_regression_is_found_and_kept_past_the_cap(detect):
    measured = detect(cells=130, slower={129: 1.3})
    assert (len(measured.evidence.cells), len(measured.artifacts["cells"])) == (100, 130)
    assert measured.evidence.cells[-1].status == "fail"
