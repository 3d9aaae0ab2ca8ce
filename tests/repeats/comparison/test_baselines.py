import itertools

import numpy as np
import pytest

from pytest_labgates.core.results import InputError
from pytest_labgates.repeats import measure_regression
from tests.repeats.support import codes, places, said

LOWER = {"better": "lower"}


@pytest.fixture
def sides(grid, write):
    """Compare three runs a side. Each side is the fields of its runs, with `ms` their level."""

    def sides(main, pr, **settings):
        for side, fields in (("main", main), ("pr", pr)):
            for run in range(3):
                write(f"{side}/r{run}.json", fields | {"ms": fields["ms"] * (1 + run / 1000)})
        subject = {"files": "pr/r{repeat}.json", "baseline_files": "main/r{repeat}.json"}
        return measure_regression(grid(**subject | {"metrics": {"ms": LOWER}} | settings), "s")

    return sides


@pytest.mark.parametrize(("ms", "status"), [(10.1, "pass"), (11, "fail")])
def test_raw_results_serve_as_the_baseline(sides, ms, status):
    assert sides({"ms": 10}, {"ms": ms}).status == status


@pytest.mark.parametrize("ms", [7, 14])
@pytest.mark.parametrize("padding", ["", "x" * 200])
def test_a_baseline_from_other_hardware_decides_nothing(sides, ms, padding):
    old, new = {"ms": 10, "cpu": f"{padding}old"}, {"ms": ms, "cpu": f"{padding}new"}
    measured = sides(old, new, same=["cpu"])
    assert measured.status == "inconclusive"
    assert ("baseline_differs", "all (cpu)") in places(measured)
    assert sides(old, old | {"ms": 10.1}, same=["cpu"]).status == "pass"


def test_a_metric_or_a_declared_cell_that_only_the_branch_has_is_new(sides, grid, write_suite):
    measured = sides({"ms": 10}, {"ms": 10.1, "kb": 5}, metrics={"ms": LOWER, "kb": LOWER})
    assert (measured.status, measured.evidence.cells_new) == ("pass", 1)
    write_suite("main", cells=2)
    settings = write_suite("pr", cells=3) | {"grid": {"op": ["op0", "op1", "op2"]}}
    assert measure_regression(grid(**settings), "s").summary.endswith("; 1 new")


def test_a_baseline_that_matches_nothing_is_inconclusive(sides):
    measured = sides({"ms": 10}, {"ms": 10.1}, baseline_files="mian/r{repeat}.json")
    assert (measured.status, codes(measured)) == ("inconclusive", ["not_in_baseline"])


def test_a_faulty_or_unreadable_baseline_is_red_and_says_why(sides, write):
    measured = sides({"ms": 10, "ok": 0}, {"ms": 10, "ok": 1}, expect={"ok": 1})
    assert "main/r0.json has ok = 0" in said(measured)
    assert measured.status == "inconclusive"
    write("main/r9.json", "{")
    assert sides({"ms": 10}, {"ms": 10.1}).status == "error"


def test_a_named_machine_must_agree_unless_it_may_differ(sides):
    old, new = {"ms": 10, "GPU": "A100"}, {"ms": 9, "GPU": "H100"}
    assert "is H100 now and A100 in the baseline" in said(sides(old, new))
    assert sides(old, new).status == "inconclusive"
    assert sides(old, new, may_differ=["gpu"]).status == "pass"
    assert sides(old | {"GPU": 93}, new | {"GPU": 97}).status == "pass"


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [("us", "ms", "fail"), ("ms", "\u00b5s", "pass"), ("ms", "cycles", "inconclusive")],
)
def test_units_are_converted_or_else_must_agree(grid, write, old, new, status):
    for side, unit, level in (("a", old, 900), ("b", new, 1.8)):
        write(f"{side}.json", [{"time": level + n / 997, "unit": unit} for n in range(3)])
    settings = {"files": "b.json", "baseline_files": "a.json", "cell_by": []}
    assert measure_regression(grid(**settings, metrics={"time": LOWER}), "s").status == status


@pytest.mark.parametrize("units", [({"unit": "us"}, {}), ({}, {"unit": "us"})])
def test_a_unit_that_one_side_alone_states_converts_nothing(grid, write, units):
    for side, unit, level in zip("ab", units, (10, 12), strict=True):
        write(f"{side}.json", [{"time": level + n / 997} | unit for n in range(3)])
    found = grid(files="b.json", baseline_files="a.json", cell_by=[], metrics={"time": LOWER})
    (change,) = measure_regression(found, "s").evidence.cells
    assert change.regression_pct == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize(
    ("digits", "copied", "is_red"),
    [(12, [2], True), (2, [2], True), (1, range(5), True), (2, [], False), (1, [], False)],
)
def test_the_baselines_runs_are_no_repeats_of_the_branch(grid, write, digits, copied, is_red):
    times = np.random.default_rng(0).normal(10, 0.2, (2, 5, 30)).round(digits)
    times[1, copied] = times[0, copied]
    for side, run in itertools.product(range(2), range(5)):
        rows = [{"op": op, "ms": ms} for op, ms in enumerate(times[side, run].tolist())]
        write(f"{side}/r{run}.json", rows)
    settings = {"files": "1/r{repeat}.json", "baseline_files": "0/r{repeat}.json"}
    measured = measure_regression(grid(**settings, cell_by=["op"], metrics={"ms": LOWER}), "s")
    assert set(codes(measured)) == ({"same_as_baseline"} if is_red else set())


def test_one_cell_that_was_not_measured_again_is_named(grid, write):
    times = np.random.default_rng(0).normal(10, 0.1, (2, 3, 5))
    times[1, 2] = times[0, 2]
    for side, own in enumerate(times.tolist()):
        write(f"{side}.json", [{"op": op, "ms": ms} for op, ms in enumerate(own)])
    found = grid(files="1.json", baseline_files="0.json", cell_by=["op"], metrics={"ms": LOWER})
    assert places(measure_regression(found, "s")) == [("same_as_baseline", "op=2")]


def test_results_are_never_their_own_baseline(sides):
    with pytest.raises(InputError, match="is on both sides"):
        sides({"ms": 10}, {"ms": 20}, baseline_files="*/r{repeat}.json")
