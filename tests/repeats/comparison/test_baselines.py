import shutil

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
def test_a_baseline_from_other_hardware_is_not_compared(sides, ms, padding):
    old, new = {"ms": 10, "cpu": f"{padding}old"}, {"ms": ms, "cpu": f"{padding}new"}
    measured = sides(old, new, same=["cpu"])
    assert (measured.status, places(measured)) == (
        "inconclusive",
        [("baseline_differs", "all (cpu)")],
    )
    assert sides(old, old | {"ms": 10.1}, same=["cpu"]).status == "pass"


def test_a_report_keeps_the_same_fields_of_every_cell(lab, run_gates, write_runs):
    def subject(last_cpu):
        cpus = {f"n{index}": "old" for index in range(110)} | {"z": last_cpu}
        runs = {c: [{"ms": 10 + n / 100, "cpu": cpu} for n in range(3)] for c, cpu in cpus.items()}
        return write_runs(**runs) | {"same": ["cpu"], "metrics": {"ms": LOWER}}

    shutil.copy(run_gates({"repeats": {"s": subject("old")}}).folder / "report.json", lab)
    run = run_gates({"repeats": {"s": subject("new") | {"baseline": "report.json"}}})
    result = run["repeats.regression[s]"]
    assert (result["status"], result["findings"][0]["where"]) == ("inconclusive", "c=z (cpu)")


def test_a_metric_or_a_declared_cell_that_only_the_branch_has_is_new(sides, grid, write_suite):
    measured = sides({"ms": 10}, {"ms": 10.1, "kb": 5}, metrics={"ms": LOWER, "kb": LOWER})
    assert (measured.status, codes(measured)) == ("pass", ["new_metric"])
    write_suite("main", cells=2)
    settings = write_suite("pr", cells=3) | {"grid": {"op": ["op0", "op1", "op2"]}}
    assert places(measure_regression(grid(**settings), "s")) == [("new_cell", "op=op2")]


def test_a_baseline_that_matches_nothing_is_inconclusive(sides):
    measured = sides({"ms": 10}, {"ms": 10.1}, baseline_files="mian/r{repeat}.json")
    assert (measured.status, codes(measured)) == ("inconclusive", ["not_in_baseline"])


def test_a_faulty_or_unreadable_baseline_is_red_and_says_why(sides, write):
    measured = sides({"ms": 10, "ok": 0}, {"ms": 10, "ok": 1}, expect={"ok": 1})
    assert "main/r0.json has ok = 0" in said(measured)
    assert measured.status == "inconclusive"
    write("main/r9.json", "{")
    assert sides({"ms": 10}, {"ms": 10.1}).status == "error"


def test_results_are_never_their_own_baseline(sides):
    with pytest.raises(InputError, match="is on both sides"):
        sides({"ms": 10}, {"ms": 20}, baseline_files="*/r{repeat}.json")
