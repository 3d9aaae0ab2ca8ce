"""Every format of a capture gives the same records."""

import gzip
import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from pytest_labgates.alignment import check_capture, group_records
from pytest_labgates.core.results import InputError
from pytest_labgates.demo.alignment_simulator import Scenario, simulate
from tests.alignment.helpers import codes, scores

TRUTH = simulate(Scenario(ranks=2, iterations=900, idle=0.1, transport_drops=0.01), seed=3)
ROWS = [
    {**row, "received_at_ns": row["received_at_ns"] // 10**6 * 10**6}
    for row in TRUTH.drop_columns("true_iteration").to_pylist()
]


def metrics(row):
    fields = {key: value for key, value in row.items() if key != "received_at_ns"}
    return {"version": 1, **fields, "scheduled_requests": {"num_decode_requests": 3}}


def recorder(row):
    return {"received_at_ns": row["received_at_ns"], "metrics": metrics(row)}


def trace(row, mode="full"):
    event = {
        "schema": "dynamo.fpm.trace.v1",
        "source": {"namespace": "default", "component": "backend", "producer_id": "7"},
        "capture_mode": mode,
        "observed_at_unix_ms": row["received_at_ns"] // 10**6,
        "fpm": metrics(row),
    }
    return {"timestamp": 1250, "event": event}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def saved(write, rows):
    sink = pa.BufferOutputStream()
    write(pa.Table.from_pylist(rows), sink)
    return sink.getvalue().to_pybytes()


FORMS = {
    "recorder": {"c.jsonl": lines(map(recorder, ROWS))},
    "rotated trace": {
        "c.7.000000.jsonl.gz": gzip.compress(lines(map(trace, ROWS[:500]))),
        "c.7.000001.jsonl.gz": b"".join(gzip.compress(lines([trace(r)])) for r in ROWS[500:]),
        "c.7.000002.jsonl.gz": gzip.compress(b""),
    },
    "flat": {"c.jsonl": lines(ROWS)},
    "windows": {"c é.jsonl": b"\xef\xbb\xbf" + lines(ROWS).replace(b"\n", b"\r\n\r\n")},
    "csv": {"c.csv": saved(pa.csv.write_csv, ROWS).replace(b"dp_rank", b"DP Rank")},
    "nested parquet": {"c.parquet": saved(pq.write_table, list(map(recorder, ROWS)))},
    "shuffled": {"c.parquet": saved(pq.write_table, sorted(ROWS, key=lambda r: r["wall_time"]))},
    "per rank": {f"c{n}.jsonl": lines(r for r in ROWS if r["dp_rank"] == n) for n in (0, 1)},
    "named out of order": {"ca.jsonl": lines(ROWS[500:]), "cb.jsonl": lines(ROWS[:500])},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_records_and_groups(lab, opened, form):
    for name, content in FORMS[form].items():
        (lab / name).write_bytes(content)
    capture = opened("c*")
    assert not check_capture(capture).findings
    order = [("dp_rank", "ascending"), ("counter_id", "ascending")]
    read = capture.table().select(list(ROWS[0])).sort_by(order)
    assert read.to_pylist() == pa.Table.from_pylist(ROWS).sort_by(order).to_pylist()
    joined = group_records(capture)
    assert joined.status == "pass"
    assert min(scores(joined.artifacts["groups"], TRUTH)) > 0.98


def test_a_sampled_trace_names_the_setting_to_change(lab, opened):
    (lab / "t.jsonl").write_bytes(lines(trace(row, "sampled") for row in ROWS))
    finding = check_capture(opened("t.jsonl")).findings[0]
    assert (finding.code, finding.status, finding.group) == ("sampled_trace", "fail", "t.jsonl")
    assert "DYN_FPM_MODE=full" in finding.message


def test_a_cut_gz_fails_wherever_the_cut_falls(lab, opened):
    whole = gzip.compress(lines(ROWS))
    for size in (len(whole) // 2, len(whole) - 4):
        (lab / "c.jsonl.gz").write_bytes(whole[:size])
        result = check_capture(opened("c.jsonl.gz"))
        assert (result.status, codes(result)) == ("fail", {"torn_line"})


def test_a_file_named_twice_is_read_once(lab, opened):
    (lab / "c.jsonl").write_bytes(lines(ROWS))
    assert not codes(check_capture(opened(["c.jsonl", "*.jsonl"])))


def test_a_missing_column_is_named(lab, opened):
    (lab / "c.csv").write_text("received_at_ns,dp_rank,wall_time\n1,0,0.02\n")
    with pytest.raises(InputError, match="has no column 'counter_id'"):
        opened("c.csv")
