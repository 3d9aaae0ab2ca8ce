import numpy as np
import pytest

from pytest_labgates.repeats import check_complete, measure_cv
from pytest_labgates.repeats.cells.copies import across_sides
from tests.repeats.support import codes, lines, places


@pytest.fixture
def rows(grid, write):
    def rows(*records, cell_by=()):
        records = [record if isinstance(record, dict) else {"ms": record} for record in records]
        return grid(files=write("a.jsonl", lines(*records)), cell_by=cell_by, metrics=["ms"])

    return rows


@pytest.mark.parametrize(
    "copy",
    ['{"ms":10,"n":1}', '\ufeff{\r\n "ms": 10,\r\n "n": 1\r\n}\n', '{"n": 1, "ms": 10.0}'],
)
def test_a_file_that_was_only_saved_again_is_a_copy(grid, write, copy):
    for number, text in enumerate(['{"ms": 10, "n": 1}', '{"ms": 10, "n": 2}', copy], 1):
        write(f"r{number}.json", text)
    found = grid(files="r{repeat}.json", metrics=["ms"])
    assert places(check_complete(found)) == [("duplicate_file", "r3.json")]
    assert found.cells[0].values("ms") == [10, 10]


def test_a_table_with_other_line_ends_is_a_copy(grid, write):
    write("r1.csv", "op,ms\na,10\n")
    write("r2.csv", "op, ms\r\na, 10\r\n\r\n")
    found = grid(files="r{repeat}.csv", cell_by=["op"], metrics=["ms"])
    assert "duplicate_file" in codes(check_complete(found))


def test_timestamps_too_long_for_a_float_keep_files_apart(one_cell):
    runs = [{"ms": 10, "pid": 1, "at": 1780000000000000001 + tick} for tick in (0, 1)]
    assert check_complete(one_cell(*runs)).status == "pass"


@pytest.mark.parametrize(
    "records",
    [
        [10.4137, 10.4137],
        [10.4137, 10.5521, 10.3318, 10.4137],
        [{"ms": 10, "run": 1}, {"ms": 10, "run": 2}, {"ms": 10, "run": 2}],
        [{"ms": 10, "at": "2026-01-05T10:00:00"}] * 2,
    ],
)
def test_a_line_written_twice_is_one_repeat(rows, records):
    found = rows(*records)
    assert places(check_complete(found))[0] == ("duplicate_row", f"a.jsonl:{len(records)}")
    assert len(found.cells[0].values("ms")) == len(records) - 1


@pytest.mark.parametrize(
    "records",
    [
        [10, 10, 10],
        [10.4, 10.4, 10.5],
        [1.015625, 1.015625, 1.03125],
        [15.6, 31.2] * 2,
        [10.4, 10.5, 10.6] * 2,
        [1073741824] * 3,
        [float(np.float32(ticks * 0.001024)) for ticks in (1000, 1001, 1001, 1003)],
        [{"ms": 10.4137, "pid": pid} for pid in (1, 2)],
        [{"ms": ms, "at": "2026-01-05T10:00:00"} for ms in (10, 10, 11)],
    ],
)
def test_equal_values_from_a_coarse_timer_are_no_copies(rows, records):
    assert check_complete(rows(*records)).status == "pass"


@pytest.mark.parametrize("decimals", [1, 2, 3, 4, 5])
def test_ties_by_chance_in_a_large_table_are_no_copies(rows, decimals):
    times = np.random.default_rng(decimals).normal(10, 0.1, (100, 10)).round(decimals).tolist()
    records = [{"op": op, "ms": ms} for op, own in enumerate(times) for ms in own]
    assert check_complete(rows(*records, cell_by=["op"])).status == "pass"


@pytest.mark.parametrize(
    "timer",
    [
        lambda s: (1.78e9 + s) - 1.78e9,
        lambda s: 1e3 * ((5000 + round(s, 9)) - 5000),
        lambda s: float(np.float32(round(s / 32e-9) * 32e-6)),
    ],
    ids=["time.time", "perf_counter in ms", "CUDA events"],
)
def test_ties_between_the_ticks_of_a_real_clock_are_no_copies(rows, timer):
    seconds = np.random.default_rng(0).normal(2e-5, 2e-7, (100, 5)).tolist()
    records = [{"op": op, "ms": timer(s)} for op, own in enumerate(seconds) for s in own]
    assert len({tuple(record.values()) for record in records}) < len(records)
    assert check_complete(rows(*records, cell_by=["op"])).status == "pass"


def test_a_copy_of_a_precise_value_is_found_in_a_large_table(rows):
    times = np.random.default_rng(0).normal(10, 0.3, (100, 5)).tolist()
    records = [{"op": op, "ms": ms} for op, own in enumerate(times) for ms in own]
    measured = check_complete(rows(*records, records[7], cell_by=["op"]))
    assert places(measured) == [("duplicate_row", "a.jsonl:501")]


@pytest.mark.parametrize("order", [np.tile, np.repeat], ids=["appended again", "each line twice"])
def test_a_table_of_short_values_that_is_written_twice_is_a_copy(rows, order):
    times = [order([op + 10.12, op + 10.31, op + 9.87], 2).tolist() for op in range(20)]
    records = [{"op": op, "ms": ms} for op, own in enumerate(times) for ms in own]
    measured = check_complete(rows(*records, cell_by=["op"]))
    assert codes(measured) == ["duplicate_row"] * 60


def test_a_numbered_row_in_two_files_is_one_repeat(grid, write):
    first, second = ({"name": f"run{run}", "ms": 10} for run in (1, 2))
    write("a.jsonl", lines(first))
    write("b.jsonl", lines(second, first))
    found = grid(files="*.jsonl", split={"name": "run{repeat}"}, cell_by=[], metrics=["ms"])
    assert places(check_complete(found)) == [("duplicate_row", "b.jsonl:2")]


def test_equal_values_prove_no_bound(one_cell):
    measured = measure_cv(one_cell(10, 10, 10, confidence=0.95))
    assert (measured.status, codes(measured)) == ("inconclusive", ["equal_values"])
    assert (measured.evidence.cells_stable, measured.evidence.cells[0].cv_upper_pct) == (0, None)


def test_runs_that_crowd_above_their_floor_may_share_a_nanosecond():
    old = [5040217, 5087398, 5087578, 5092215, 5102120, 5103281, 5112085, 5773711, 6805079, 7182173]
    new = [5087578, 5088479, 5094188, 5104223, 5117783, 5119406, 5636267, 7397062, 7955045, 7963557]
    assert across_sides([(old, new)]) == [False]
    assert across_sides([(old, [*old[:4], *new[4:]])]) == [True]


def test_a_table_that_was_appended_with_its_header_has_more_repeats(grid, write):
    write("a.csv", "op,ms\na,10.1\nop,ms\na,10.2\n")
    found = grid(files="a.csv", cell_by=["op"], metrics=["ms"])
    assert [cell.values("ms") for cell in found.cells] == [[10.1, 10.2]]
