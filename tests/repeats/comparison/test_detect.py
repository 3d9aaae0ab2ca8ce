import numpy as np
import pytest

from pytest_labgates.repeats import measure_regression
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
    measured = detect()
    assert (measured.status, codes(measured)) == ("pass", [])
    assert "0 of 30 regressed by over 5%, and 30 proven within 20%" in measured.summary


@pytest.mark.parametrize(("better", "factor"), [("lower", 1.2), ("higher", 1 / 1.2)])
def test_the_slow_cell_is_named_in_the_metrics_direction(detect, better, factor):
    settings = {"metrics": {"ms": {"better": better}}}
    measured = detect(settings, slower={7: factor, 8: 1 / factor})
    assert places(measured) == [("regressed", "op=op7 (ms)")]
    assert measured.summary.endswith("in op=op7 (ms)")
    assert measured.evidence.cells_within_limit == 29


@pytest.mark.parametrize(("factor", "status"), [(1.04, "pass"), (1.06, "fail")])
def test_a_significant_change_must_also_be_over_the_limit(detect, factor, status):
    assert detect(noise=0.002, slower={0: factor}).status == status


def test_a_suite_fails_on_its_geometric_mean_where_no_cell_is_sure(detect):
    measured = detect({"max_unseen_pct": 100}, cells=100, noise=0.2, factor=1.13)
    assert [finding.code for finding in measured.findings if finding.status.red] == [
        "suite_regressed"
    ]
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
    assert "in its middle repeats" in said(measured)
    assert "noisy_baseline" in codes(measured)


@pytest.mark.parametrize(
    ("noisy", "status", "code"),
    [(2, "pass", "unseen_regression"), (3, "inconclusive", "too_noisy")],
)
def test_what_the_noise_could_hide_is_named_and_limited_to_a_tenth(
    grid, write_suite, noisy, status, code
):
    write_suite("main", cells=20, noise=0.01)
    wild = dict.fromkeys(range(noisy), np.array([0.6, 1.7, 1, 0.7, 1.5]))
    measured = measure_regression(grid(**write_suite("pr", 20, 0.01, wild)), "s")
    assert (measured.status, codes(measured)) == (status, [code])
    assert measured.evidence.cells_unseen == noisy
    assert all(f"op=op{cell} (ms) up to" in said(measured) for cell in range(noisy))


@pytest.mark.parametrize(("factor", "warned"), [(0.9, True), (1.035, True), (1.0, False)])
def test_cells_that_move_together_suggest_another_machine(detect, factor, warned):
    assert ("moved_together" in codes(detect(noise=0.005, factor=factor))) == warned


def test_the_worst_regression_is_the_worst_estimate_and_not_the_widest_bound(grid, write_suite):
    write_suite("main", cells=3, noise=0.001)
    slower = {0: np.array([0.5, 2, 1, 0.5, 2]), 1: 1.03}
    settings = write_suite("pr", 3, 0.001, slower) | {"regression": "proof"}
    assert "in op=op1 (ms)" in measure_regression(grid(**settings), "s").summary


def test_a_regression_is_found_and_kept_past_the_cap(detect):
    measured = detect(cells=130, slower={129: 1.3})
    assert (len(measured.evidence.cells), len(measured.artifacts["cells"])) == (100, 130)
    assert measured.evidence.cells[-1].status == "fail"
