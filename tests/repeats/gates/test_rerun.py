import numpy as np

from pytest_labgates.repeats import check_complete, measure_cv, measure_regression


def needs(measurement):
    return [(r.fields, r.codes, r.more_repeats) for r in measurement.artifacts["rerun"]]


def test_each_red_cell_is_listed_with_its_fields_and_the_repeats_it_lacks(grid, write_runs):
    runs = write_runs(fine=[10, 10.1, 10.2], short=[10], spoilt=[10, 10.1, 10.2, 0])
    found = grid(**runs, min_repeats=3, grid={"c": ["absent"]})
    assert needs(check_complete(found)) == [
        ({"c": "short"}, ["too_few_repeats"], 2),
        ({"c": "spoilt"}, ["invalid_value"], 1),
        ({"c": "absent"}, ["missing_cell"], 3),
    ]


def test_more_repeats_are_asked_for_only_where_they_can_help(grid, write_runs):
    found = grid(**write_runs(near=[89, 111], far=[50, 150], fine=[10, 11]))
    assert [(fields["c"], more) for fields, _, more in needs(measure_cv(found))] == [
        ("far", None),
        ("near", 1),
    ]
    assert "rerun" not in check_complete(found).artifacts


def test_an_undecided_cv_needs_the_repeats_that_would_decide_it(one_cell):
    measured = measure_cv(one_cell(95, 105, confidence=0.95))
    assert needs(measured)[0][2] == measured.evidence.cells[0].repeats_to_decide - 2 > 0


def test_a_comparison_lists_its_open_regressed_and_vanished_cells(grid, write_suite):
    write_suite("main", cells=4, noise=0.001)
    slower = {0: np.array([0.9, 1.1, 1, 0.9, 1.1]), 1: 2}
    settings = write_suite("pr", 3, 0.001, slower) | {"regression": "proof"}
    undecided, regressed, vanished = needs(measure_regression(grid(**settings), "s"))
    assert undecided[:2] == ({"op": "op0"}, ["regression_undecided"])
    assert 3 < undecided[2] < 15
    assert regressed == ({"op": "op1"}, ["regressed"], None)
    assert vanished == ({"op": "op3"}, ["vanished_cell"], 2)
