import pytest

from pytest_labgates.repeats import measure_cv
from tests.repeats.support import codes, places, said

LOWER, HIGHER = ({"metrics": {"ms": {"better": way}}} for way in ("lower", "higher"))


@pytest.fixture
def judge(one_cell):
    return lambda *repeats, **settings: measure_cv(one_cell(*repeats, **settings))


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ((90, 110), "pass"),
        ((0.9, 1.1), "pass"),
        ((90, 110.0000001), "fail"),
        ((1e-99, 3e-99), "fail"),
        ((89, 111, 100), "pass"),
        ((100, 101, 200), "fail"),
        ((*[100] * 20, 1000), "fail"),
    ],
)
def test_the_population_cv_of_every_repeat_decides(judge, values, status):
    measured = judge(*values)
    assert measured.status == measured.evidence.cells[0].status == status
    assert measured.evidence.all_cells_stable == (status == "pass")


def test_a_value_just_over_the_limit_is_not_printed_as_the_limit(judge):
    assert "CV 10.00004% is over 10%" in said(judge(90, 110.0001))


def test_each_metric_has_its_own_limit(judge):
    repeats = {"ms": 85, "ttft": 85}, {"ms": 115, "ttft": 115}
    measured = judge(*repeats, metrics={"ms": None, "ttft": {"max_cv_pct": 20}}, max_cv_pct=12)
    assert places(measured) == [("cv_exceeded", "c=a (ms)")]
    assert "worst CV 15%, limit 12%" in measured.summary


def test_a_cell_has_its_own_limit(grid, write_runs):
    found = grid(**write_runs(a=[85, 115], b=[85, 115]), limits={"c=a": {"max_cv_pct": 20}})
    assert places(measure_cv(found)) == [("cv_exceeded", "c=b (ms)")]


def test_a_passing_pair_shows_how_little_it_proves(judge):
    (cell,) = judge(95, 105).evidence.cells
    assert (cell.median, cell.cv_pct) == (100, pytest.approx(5))
    assert cell.cv_lower_pct < 4 < 100 < cell.cv_upper_pct


@pytest.mark.parametrize(
    ("values", "status", "expected"),
    [
        ((100, 101, 102, 99), "pass", []),
        ((95, 105), "inconclusive", ["cv_undecided"]),
        ((88, 112), "inconclusive", ["cv_undecided"]),
        ((70, 130, 100, 75, 125), "fail", ["cv_exceeded"]),
    ],
)
def test_with_confidence_the_bounds_decide(judge, values, status, expected):
    measured = judge(*values, confidence=0.95)
    assert (measured.status, codes(measured)) == (status, expected)


def test_a_higher_confidence_asks_for_more(judge):
    assert judge(100, 101, 102, confidence=0.95).status == "pass"
    assert judge(100, 101, 102, confidence=0.999).status == "inconclusive"


def test_an_upper_bound_that_does_not_exist_never_passes(judge):
    measured = judge(40, 100, 160, confidence=0.95, max_cv_pct=10_000)
    assert (measured.status, measured.evidence.cells[0].cv_upper_pct) == ("inconclusive", None)


def test_the_odd_repeat_is_named_only_if_the_others_agree(judge):
    assert "odd one is runs/a-2.json" in said(judge(100, 160, 101))
    assert "odd one" not in said(judge(50, 100, 160))
    assert "odd one" not in said(judge(86, 95, 100, 109, 118))


@pytest.mark.parametrize(
    ("values", "settings", "blamed"),
    [
        ((160, 100, 101), LOWER, True),
        ((160, 100, 101), HIGHER, False),
        ((50, 100, 101), HIGHER, True),
        ((100, 160, 101), LOWER, False),
        ((160, 100), LOWER, True),
        ((160, 100), {}, True),
        ((100, 160), {}, False),
    ],
)
def test_a_slow_first_run_is_pointed_out(judge, values, settings, blamed):
    assert ("warm up" in said(judge(*values, **settings))) == blamed


def test_the_component_that_moved_most_in_time_is_named(judge):
    repeats = [
        {"ms": 10, "p": {"tiny": 0.01, "network": 2, "moe": 7}},
        {"ms": 14, "p": {"tiny": 0.09, "network": 6, "moe": 7}},
    ]
    measured = judge(*repeats, components="p")
    assert "`network`, between 2 and 6" in said(measured)
    assert measured.evidence.cells[0].median_component_ms["network"] == 4


def test_another_fault_does_not_hide_the_spread(judge):
    measured = judge(*[{"ms": 10 * n, "failed": n // 3} for n in (1, 2, 3)], expect={"failed": 0})
    assert codes(measured) == ["unexpected_value", "cv_exceeded"]


def test_capped_lists_keep_the_red_cells_and_have_an_artifact(grid, write_runs):
    cells = {f"n{index}": [100, 101] for index in range(120)} | {"short": [1], "z": [100, 150]}
    measured = measure_cv(grid(**write_runs(**cells)))
    assert (len(measured.evidence.cells), measured.evidence.cells_total) == (100, 122)
    assert [cell.cell for cell in measured.evidence.cells[-2:]] == ["c=short", "c=z"]
    assert len(measured.artifacts["cells"]) == 122


def test_values_past_the_cap_are_judged(grid, write):
    name = write("one.json", {"ms": [100] * 150 + [900]})
    measured = measure_cv(grid(files=name, metrics=["ms"]))
    (cell,) = measured.evidence.cells
    assert (cell.status, cell.repeats, len(cell.values)) == ("fail", 151, 100)
    assert "value 151 of one.json" in said(measured)
    assert measured.artifacts["cells"][0].values[-1] == 900


def test_findings_come_worst_first(judge):
    measured = judge({"a": 85, "b": 50}, {"a": 115, "b": 150}, metrics=["a", "b"])
    assert places(measured) == [("cv_exceeded", "c=a (b)"), ("cv_exceeded", "c=a (a)")]
