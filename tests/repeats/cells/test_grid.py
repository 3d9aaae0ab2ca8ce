import pandas as pd
import pytest

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats import Settings, check_complete, measure_cv, open_grid
from tests.repeats.support import codes, lines, places

SPLIT = {"split": {"name": "{name}_run{repeat}"}, "cell_by": ["name"], "metrics": ["ms"]}


def values(grid):
    return {cell.name: cell.values("ms") for cell in grid.cells}


def test_split_takes_the_cell_and_the_order_from_inside_a_field(grid, write):
    names = {"dry_run_a_run2": 2, "dry_run_a_run1": 1, "b_run1": 5, "b_run2": 6}
    write("a.jsonl", lines(*[{"name": name, "ms": ms} for name, ms in names.items()]))
    found = grid(files="a.jsonl", **SPLIT)
    assert values(found) == {"name=dry_run_a": [1, 2], "name=b": [5, 6]}
    assert check_complete(found).status == "pass"


def test_numbered_rows_are_the_repeats_over_several_files(grid, write):
    write("monday.jsonl", lines({"name": "a_run1", "ms": 1}, {"name": "a_run2", "ms": 3}))
    write("tuesday.jsonl", lines({"name": "a_run3", "ms": 2}))
    assert values(grid(files="*.jsonl", **SPLIT)) == {"name=a": [1, 3, 2]}


def test_a_row_that_does_not_fit_the_split_is_an_error(grid, write):
    write("a.jsonl", lines({"name": "a_run1", "ms": 1}, {"name": "warmup", "ms": 9}))
    with pytest.raises(InputError, match=r"a\.jsonl:2: has name = 'warmup'"):
        grid(files="a.jsonl", **SPLIT)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_list_in_a_row_holds_the_repeats(lab, grid, suffix):
    frame = pd.DataFrame({"op": ["a", "b"], "ms": [[1.0, 1.01, 1.02], [2.0, 4.0]]})
    frame.to_json(lab / "t.jsonl", orient="records", lines=True)
    frame.to_csv(lab / "t.csv")
    frame.to_parquet(lab / "t.parquet")
    found = grid(files=f"t.{suffix}", cell_by=["op"], metrics=["ms"])
    assert values(found) == {"op=a": [1, 1.01, 1.02], "op=b": [2, 4]}
    assert found.repeat_unit == "sample"
    assert places(measure_cv(found)) == [("cv_exceeded", "op=b (ms)")]


def test_rows_and_their_samples_are_never_pooled(grid, write):
    rows = [{"op": "a", "ms": [1, 3]}, {"op": "a", "ms": [2, 4]}, {"op": "b", "ms": [5, 5.1]}]
    found = grid(files=write("t.json", rows), cell_by=["op"], metrics=["ms"])
    assert (values(found), found.repeat_unit) == ({"op=a": [2, 3], "op=b": [5.05]}, "row")


@pytest.mark.parametrize(
    ("runs", "lacking"),
    [(["abc", "abc", "ab"], "c"), (["ab", "ab", "b"], "a"), (["a", "b", "a", "b"], "")],
)
def test_a_cell_that_some_runs_lack_is_red(grid, write, runs, lacking):
    for run, ops in enumerate(runs, 1):
        write(f"r{run}.csv", "op,ms\n" + "".join(f"{op},10.{run}\n" for op in ops))
    measured = check_complete(grid(files="r*.csv", cell_by=["op"], metrics=["ms"]))
    assert places(measured) == [("missing_repeat", f"op={op}") for op in lacking]


@pytest.mark.parametrize(
    ("numbers", "lacking"),
    [
        (["124", "124"], "ab"),
        (["23", "23"], "ab"),
        (["123", "123", "12"], "c"),
        (["135", "246"], ""),
        (["12", "12", "123"], ""),
    ],
)
def test_a_run_column_shows_the_rows_that_are_gone(grid, write, numbers, lacking):
    rows = [f"{op},{n},10.{n}\n" for op, own in zip("abc", numbers, strict=False) for n in own]
    found = grid(
        files=write("t.csv", "op,Run,ms\n" + "".join(rows)), cell_by=["op"], metrics=["ms"]
    )
    assert places(check_complete(found)) == [("missing_repeat", f"op={op}") for op in lacking]


def test_times_in_the_names_of_files_leave_no_holes(grid, write):
    for stamp in (1780000000, 1780000060):
        write(f"r{stamp}.json", {"ms": 10, "at": stamp})
    assert check_complete(grid(files="r{repeat}.json", metrics=["ms"])).status == "pass"


def test_a_folder_that_fits_and_holds_no_result_is_named(lab, grid, write):
    for run in (1, 2):
        write(f"out/a/{run}/r.json", {"ms": run})
    write("out/plots/a.png", "")
    (lab / "out/a/3").mkdir()
    (lab / "out/b").mkdir()
    measured = check_complete(grid(files="out/{c}/{repeat}/r.json", metrics=["ms"]))
    assert measured.status == "fail"
    assert places(measured) == [
        ("missing_cell", "c=b"),
        ("missing_repeat", "out/plots"),
        ("missing_repeat", "out/a/3"),
    ]


def test_a_guessed_metric_that_never_varies_proves_nothing(lab, write_runs):
    settings = Settings(**write_runs(a=[30, 30]))
    measured = measure_cv(open_grid(Lab(lab, guessed=frozenset({"metrics"})), settings))
    assert (measured.status, codes(measured)) == ("inconclusive", ["equal_values"])
