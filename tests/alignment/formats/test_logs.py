"""Logs of the lab's own, as `columns` describes them."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pytest_labgates.alignment import check_capture, group_records
from pytest_labgates.core.results import InputError
from pytest_labgates.demo.alignment_simulator import Scenario, simulate
from tests.alignment.helpers import places, scores

MOMENT = datetime(2026, 5, 28, 20, 26, 40, 125_000, UTC)
NANOSECONDS = 1_780_000_000_125_000_000
COLUMNS = {"time": "t", "step": "n", "duration": "d_ms"}


@pytest.fixture
def read(lab, opened):
    """The records of one rank's log, saved as `suffix`."""

    def read(rows, suffix="csv", columns=COLUMNS, **keys):
        path = lab / f"r0.{suffix}"
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        elif suffix == "jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            lines = [rows[0], *(row.values() for row in rows)]
            path.write_text("".join(",".join(f'"{c}"' for c in line) + "\n" for line in lines))
        return opened(f"r{{rank}}.{suffix}", "steps", 1, columns=columns, **keys)

    return read


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    "time",
    [
        MOMENT.isoformat(),
        MOMENT.astimezone(timezone(timedelta(hours=-7))).isoformat(),
        "2026-05-28T20:26:40.125Z",
        "2026-05-28 20:26:40,125",
        NANOSECONDS / 1e9,
        *(NANOSECONDS // unit for unit in (10**6, 10**3, 1)),
    ],
)
def test_any_spelling_of_a_time_is_the_same_moment(read, time, suffix):
    table = read([{"t": time, "n": 0, "d_ms": 20}], suffix).table()
    assert table["received_at_ns"].to_pylist() == [pytest.approx(NANOSECONDS, abs=200, rel=0)]


def test_timestamps_and_whole_nanoseconds_are_exact(read):
    for time, suffix, extra in [(MOMENT, "parquet", 0), (NANOSECONDS + 1, "csv", 1)]:
        table = read([{"t": time, "n": 0, "d_ms": 20}], suffix).table()
        assert table["received_at_ns"].to_pylist() == [NANOSECONDS + extra]


@pytest.mark.parametrize(
    ("name", "value", "unit"),
    [
        ("d_s", 0.02, None),
        ("d_ms", 20, "ns"),
        ("d_us", 20_000, None),
        ("d_ns", 20_000_000, None),
        ("Step time (ms)", 20, None),
        ("d [µs]", 20_000, None),
        ("items", 20, "ms"),
    ],
)
def test_a_duration_takes_its_unit_from_its_name_or_a_setting(read, name, value, unit):
    columns = COLUMNS | {"duration": name, "work": name}
    table = read([{"t": 1, "n": 0, name: value}], columns=columns, duration_unit=unit).table()
    assert table["wall_time"].to_pylist() == table["work"].to_pylist() == [0.02]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"duration": "items"}, "Set `duration_unit`"),
        ({"duration": "lost"}, "has no column 'lost'.*`columns`"),
        ({"rank": "gpu"}, "has no column 'gpu'"),
    ],
)
def test_a_column_that_cannot_be_read_is_named(read, columns, message):
    with pytest.raises(InputError, match=message):
        read([{"t": 1, "n": 0, "d_ms": 20, "items": 3}], columns=COLUMNS | columns)


@pytest.mark.parametrize(
    ("change", "code", "says"),
    [
        ({"t": "05/28/2026 20:26"}, "bad_record", "t is '05/28/2026 20:26', which is neither"),
        ({"t": ""}, "bad_record", "t is null"),
        ({"t": "1e30"}, "bad_record", "t is '1e30'"),
        ({"n": "x"}, "bad_record", "n is 'x'"),
        ({"w_ms": "nan"}, "bad_duration", "w_ms is nan"),
    ],
)
def test_a_bad_cell_is_named_by_its_line_and_column(read, change, code, says):
    rows = [{"t": 1_780_000_000 + n, "n": n, "d_ms": 20, "w_ms": 9, "version": 7} for n in range(3)]
    rows[1] |= change
    result = check_capture(read(rows, columns=COLUMNS | {"work": "w_ms"}))
    assert places(result) == [(code, "r0.csv:3")]
    assert result.findings[0].message.startswith(says)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_row_of_other_metrics_is_skipped_if_its_step_is_timed(read, suffix):
    none = "" if suffix == "csv" else None
    steps = [(0, 20), (0, none), (1, 20), (2, none)]
    rows = [{"t": 1 + at, "n": n, "d_ms": length} for at, (n, length) in enumerate(steps)]
    assert read(rows[:3], suffix).table()["counter_id"].to_pylist() == [0, 1]
    assert [code for code, _ in places(check_capture(read(rows, suffix)))] == ["bad_duration"]


def test_a_header_that_is_written_again_is_skipped(read):
    rows = [{"t": 1, "n": 0, "d_ms": 20}, {"t": "t", "n": "n", "d_ms": "d_ms"}]
    (finding,) = check_capture(read([*rows, {"t": 2, "n": 1, "d_ms": "x"}])).findings
    assert (finding.where, finding.message[:11]) == ("r0.csv:4", "d_ms is 'x'")


@pytest.mark.parametrize("backend", ["sglang", "vllm"])
def test_columns_serve_a_log_with_no_step(opened, backend):
    truth = simulate(Scenario(iterations=500, stalls=0), seed=0)
    log = {
        "at": truth["received_at_ns"].to_numpy() / 1e9,
        "gpu": truth["dp_rank"],
        "took_ms": truth["wall_time"].to_numpy() * 1000,
    }
    columns = {"time": "at", "rank": "gpu", "duration": "took_ms"}
    joined = group_records(opened(pa.table(log), backend, 4, columns=columns))
    assert (joined.status, scores(joined.artifacts["groups"], truth)) == ("pass", (1, 1))


@pytest.mark.parametrize("name", ["run.nsys-rep", "train.log"])
def test_another_format_is_not_blamed(lab, opened, name):
    (lab / name).write_text("step 1 took 20 ms")
    with pytest.raises(InputError, match=r"does not read here. It reads: torch.profiler traces"):
        opened(name, "steps")


@pytest.mark.parametrize("name", ["took", "took_ms", "wall_time"])
def test_a_timedelta_has_its_own_unit(read, name):
    rows = [{"t": timedelta(seconds=3), "n": 0, name: timedelta(milliseconds=25)}]
    table = read(rows, "parquet", COLUMNS | {"duration": name, "work": name}).table()
    (record,) = table.select(["received_at_ns", "wall_time", "work"]).to_pylist()
    assert record == {"received_at_ns": 3 * 10**9, "wall_time": 0.025, "work": 0.025}
