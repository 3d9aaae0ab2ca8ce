import gzip
import os

import pytest

from pytest_labgates.core.results import InputError
from pytest_labgates.repeats import check_complete, measure_cv
from tests.repeats.support import codes, groups, places, said


def statuses(grid):
    return check_complete(grid).status, measure_cv(grid).status


def test_exactly_enough_repeats_pass_and_one_fewer_does_not(one_cell):
    assert statuses(one_cell(10, 11, 10, min_repeats=3)) == ("pass", "pass")
    short = one_cell(10, 30, min_repeats=3)
    assert statuses(short) == ("fail", "inconclusive")
    assert places(check_complete(short)) == [("too_few_repeats", "c=a")]
    assert check_complete(short).evidence.cells_complete == 0
    assert measure_cv(short).evidence.cells_stable == 0


def test_declared_cells_must_exist_and_others_are_judged_too(grid, write_runs):
    found = grid(**write_runs(a=[10, 11], extra=[10, 20]), grid={"c": ["a", "b"]})
    assert places(check_complete(found)) == [("missing_cell", "c=b")]
    assert places(measure_cv(found)) == [("missing_cell", "c=b"), ("cv_exceeded", "c=extra (ms)")]


def test_a_declared_number_matches_any_spelling_of_it(grid, write_runs):
    settings = write_runs(**{"02": [10, 11], "0.50": [10, 11]})
    assert check_complete(grid(**settings, grid={"c": [2, 0.5]})).status == "pass"


@pytest.mark.parametrize(
    "value", [0, -1.5, True, None, "fast", [], {}, [10, None], float("nan"), float("inf"), 1e308]
)
def test_a_value_that_is_no_measurement_never_passes(one_cell, value):
    found = one_cell(10, 10.1, {"ms": value})
    assert places(check_complete(found)) == [("invalid_value", "runs/a-3.json")]
    assert groups(check_complete(found)) == [("invalid_value", "c=a (ms)")]
    assert check_complete(found).evidence.cells[0].valid_repeats == 2
    assert measure_cv(found).status.red
    assert measure_cv(found).evidence.cells[0].status.red


def test_equal_negative_values_have_no_cv(one_cell):
    measured = measure_cv(one_cell(-5, -5))
    assert (measured.status, measured.evidence.cells[0].cv_pct) == ("inconclusive", None)


def test_a_copied_file_is_no_repeat_even_when_zipped(grid, write):
    write("r1.json", '{"ms": 10}')
    write("r2.json.gz", gzip.compress(b'{"ms": 10}'))
    found = grid(files="r{repeat}.*", metrics=["ms"])
    assert statuses(found) == ("fail", "inconclusive")
    assert places(check_complete(found))[0] == ("duplicate_file", "r2.json.gz")
    assert "same content as r1.json" in said(check_complete(found))


def test_equal_values_in_different_files_pass(one_cell):
    assert statuses(one_cell(10, 10)) == ("pass", "pass")


@pytest.mark.parametrize(
    ("first", "second", "agree"),
    [
        (32, 32.0, True),
        (32, "32", True),
        (32, 33, False),
        ("\u00eb", "e\u0308", True),
        ("3.1", "3.10", False),
        (0, False, False),
    ],
)
def test_same_fields_must_agree(one_cell, first, second, agree):
    found = one_cell({"ms": 10, "n": first}, {"ms": 11, "n": second}, same=["n"])
    assert places(check_complete(found)) == ([] if agree else [("not_same", "c=a (n)")])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"failed": "0.0"}, []),
        ({"failed": 3}, ["unexpected_value"]),
        ({"failed": False}, ["unexpected_value"]),
        ({"failed": None}, ["unexpected_value"]),
        ({}, ["missing_field"]),
    ],
)
def test_expected_fields_must_hold_in_every_repeat(one_cell, fields, expected):
    found = one_cell(*[{"ms": 10, "failed": 0}] * 2, {"ms": 11} | fields, expect={"failed": 0})
    assert codes(check_complete(found)) == codes(measure_cv(found)) == expected


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"a": 0, "b": -0.1}, []),
        ({"a": 1}, ["missing_field"]),
        (7, ["missing_field"]),
        ({"a": 1, "b": float("nan")}, ["invalid_value"]),
    ],
)
def test_components_are_finite_and_alike_and_need_not_sum(one_cell, parts, expected):
    repeats = *[{"ms": 10, "p": {"a": 1, "b": 2}}] * 2, {"ms": 11, "p": parts}
    assert codes(check_complete(one_cell(*repeats, components="p"))) == expected


def test_repeats_from_two_machines_are_inconclusive_unless_that_is_meant(one_cell):
    repeats = {"ms": 10, "cpu": "old"}, {"ms": 11, "cpu": "new"}
    assert statuses(one_cell(*repeats)) == ("inconclusive", "inconclusive")
    assert statuses(one_cell(*repeats, same=["cpu"])) == ("fail", "inconclusive")
    assert statuses(one_cell(*repeats, may_differ=["cpu"])) == ("pass", "pass")


def test_a_repeat_without_the_metric_fails_that_metric_alone(one_cell):
    found = one_cell(*[{"ms": 10, "kb": n} for n in (50, 51)], {"ms": 11}, metrics=["ms", "kb"])
    assert groups(check_complete(found)) == [("missing_field", "c=a (kb)")]
    assert [cell.status for cell in measure_cv(found).evidence.cells] == ["pass", "inconclusive"]


@pytest.mark.parametrize(
    "settings", [{"metrics": ["run.tiem"]}, {"same": ["run.tiem"]}, {"cell_by": ["run.tiem"]}]
)
def test_a_field_that_no_file_has_is_an_error_with_a_suggestion(one_cell, settings):
    with pytest.raises(InputError, match=r"nearest field is 'run\.time'") as raised:
        one_cell({"ms": 1, "run": {"time": 1}}, **settings)
    assert raised.value.finding.code == "missing_column"


def test_a_hole_in_the_numbering_is_inconclusive(lab, grid, write_runs):
    settings = write_runs(a=[10, 50, 11])
    (lab / "runs/a-2.json").unlink()
    measured = check_complete(grid(**settings))
    assert (measured.status, codes(measured)) == ("inconclusive", ["missing_repeat"])


@pytest.mark.parametrize(
    ("plant", "code"),
    [
        (lambda path: path.write_text('{"ms": '), "bad_format"),
        (lambda path: path.write_text("[]"), "bad_value"),
        (lambda path: path.write_text("[1, 2]"), "bad_format"),
        (lambda path: path.mkdir(), "missing_file"),
        (os.mkfifo, "missing_file"),
        (lambda path: path.symlink_to("nowhere"), "missing_file"),
    ],
)
def test_an_unreadable_file_is_an_error_and_hides_no_other_cell(lab, grid, write_runs, plant, code):
    settings = write_runs(a=[10, 11], b=[10, 20])
    plant(lab / "runs/a-3.json")
    found = grid(**settings)
    assert statuses(found) == ("error", "error")
    assert codes(measure_cv(found)) == [code, "cv_exceeded"]
    assert "1 file unreadable" in check_complete(found).summary


def test_steady_cells_beside_an_unreadable_file_are_not_all_stable(write, grid, write_runs):
    settings = write_runs(a=[10, 11])
    write("runs/b-1.json", "{")
    assert not measure_cv(grid(**settings)).evidence.all_cells_stable


def test_every_metric_needs_its_repeats(grid, write):
    found = grid(files=write("a.json", {"ms": [10, 11], "kb": 5}), metrics=["ms", "kb"])
    assert "has 1 valid repeat of kb" in said(check_complete(found))
    assert statuses(found) == ("fail", "inconclusive")


@pytest.mark.parametrize(("files", "code"), [("r*.json", "no_match"), ("r.json", "missing_file")])
def test_no_file_is_an_error(grid, files, code):
    with pytest.raises(InputError) as raised:
        grid(files=files, metrics=["ms"])
    assert raised.value.finding.code == code
