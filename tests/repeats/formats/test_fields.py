"""The `fields` format: JSON, JSON Lines and CSV, as people save them."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_labgates.core.results import InputError
from pytest_labgates.repeats import check_complete, measure_cv
from pytest_labgates.repeats.formats.documents import MAX_ROWS

CSV = "batch,ms\n1,10\n2,20\n1,11\n2,21\n"
JSONL = (
    '{"batch": 1, "ms": 10}\n{"batch": 2, "ms": 20}\n'
    '{"batch": 1.0, "ms": "11"}\n{"batch": "2", "ms": 21}\n'
)


@pytest.fixture
def table(grid, write):
    def table(name, content, **settings):
        return grid(
            **{"files": write(name, content), "metrics": ["ms"], "cell_by": ["batch"]} | settings
        )

    return table


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("mes données 1.CSV", "\ufeff" + CSV.replace("\n", "\r\n\r\n")),
        ("a.csv", CSV.replace("batch,ms", " Batch , MS ")),
        ("a.csv", CSV.replace("\n", ",note,\n")),
        ("a.csv", CSV.replace(",", ";").replace("1;11", "1.0;1.1e1")),
        ("a.tsv", CSV.replace(",", "\t")),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("a.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\n")),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)),
        ("appended.json", JSONL),
        ("list.json", "[" + JSONL.strip().replace("\n", ",\n") + "]"),
    ],
)
def test_the_rows_of_a_file_are_the_repeats_however_it_was_saved(table, name, content):
    found = table(name, content)
    assert {c.name: c.values("ms") for c in found.cells} == {
        "batch=1": [10, 11],
        "batch=2": [20, 21],
    }
    assert (found.repeat_unit, check_complete(found).status) == ("row", "pass")


@pytest.mark.parametrize(
    ("name", "content", "code", "cause"),
    [
        ("a.csv", "Results,\n" + CSV, "bad_format", "header on line 2"),
        ("a.csv", "batch;ms\n1;10,5\n", "bad_value", "decimal comma"),
        ("a.csv", CSV + "1,10,5\n", "bad_format", "a.csv:6: the row has 3 fields"),
        ("a.csv", CSV + "1\n", "bad_format", "a.csv:6: the row has 1 field"),
        ("a.csv", "batch,ms,ms\n1,2,3\n", "bad_format", "'ms' twice"),
        ("a.csv", CSV.encode("utf-16"), "bad_format", "UTF-16"),
        ("a.csv", "batch,ms\n", "bad_value", "holds no result"),
        ("a.jsonl", JSONL + '{"batch": 2, "ms', "bad_format", "a.jsonl:5"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)[:-8], "bad_format", "cut short"),
    ],
)
def test_an_ambiguous_or_torn_file_names_the_cause(table, name, content, code, cause):
    with pytest.raises(InputError) as raised:
        table(name, content)
    assert raised.value.finding.code == code
    assert cause in str(raised.value)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_table_past_the_limit_is_refused_before_its_rows_are_made(lab, grid, write, name):
    rows = MAX_ROWS + 2
    if name == "a.parquet":
        pq.write_table(pa.table({"ms": pa.nulls(rows)}), lab / name)
    else:
        write(name, "ms\n" + "1\n" * rows)
    with pytest.raises(InputError, match="has over 2,000,000 rows"):
        grid(files=name, metrics=["ms"], cell_by=[])


def test_rows_are_never_pooled_unasked(table):
    with pytest.raises(InputError, match="Set `cell_by`") as raised:
        table("a.csv", CSV, cell_by=None)
    assert raised.value.finding.code == "bad_setting"
    (cell,) = table("a.csv", CSV, cell_by=[]).cells
    assert (cell.name, cell.values("ms")) == ("all", [10, 20, 11, 21])


def test_over_several_tables_each_gives_its_mean(table, write):
    write("r2.csv", "batch,ms\n1,12\n2,22\n")
    found = table("r1.csv", CSV, files="r{repeat}.csv")
    assert [cell.values("ms") for cell in found.cells] == [[10.5, 12], [20.5, 22]]


def test_components_may_be_columns(table):
    found = table("a.csv", "batch,ms,p.moe,p.a.b\n1,10,4,1\n1,11,6,1\n", components="p")
    assert measure_cv(found).evidence.cells[0].median_component_ms == {"moe": 5, "a.b": 1}


@settings(
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.sampled_from([("a.csv", CSV), ("a.jsonl", JSONL), ("a.json", JSONL)]),
    st.integers(0, 40),
    st.binary(max_size=6) | st.text(',;"\n\r{}[]-0e.', max_size=6).map(str.encode),
)
def test_any_damage_gives_an_error_or_a_verdict(table, sample, at, junk):
    name, text = sample[0], sample[1].encode()
    try:
        found = table(name, text[:at] + junk + text[at + 1 :])
    except InputError:
        return
    assert measure_cv(found).status.red or check_complete(found).status == "pass"


def test_an_expected_outcome_is_no_failure(one_cell):
    runs = {"ms": 10, "exit_code": 1}, {"ms": 11, "exit_code": 1}
    assert one_cell(*runs).cells[0].valid_repeats == 0
    assert one_cell(*runs, expect={"exit_code": 1}).cells[0].valid_repeats == 2
