import gzip
import json
import random

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.core.reading import delimited, files
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.tables import header, read_batches, read_table
from pytest_labgates.core.results import InputError

COLUMNS = [
    Column("clip_path", "text"),
    Column("offset", "int"),
    Column("seconds", "float", ("seconds", "meta.seconds")),
    Column("language", "text", required=False),
]
BIG = 2**53 + 1
ROWS = [
    {"clip_path": "é a.wav", "offset": 12, "seconds": 1.5, "language": None},
    {"clip_path": "b.wav", "offset": BIG, "seconds": 2.0, "language": None},
]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        if isinstance(content, pa.Table):
            (pq.write_table if name.endswith("parquet") else pa.feather.write_feather)(
                content, path
            )
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return LabFile.at(path, name)

    return save


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


CSV = f"clip_path,offset,seconds\né a.wav,12,1.5\nb.wav,{BIG},2\n"
NESTED = [{"clip_path": r["clip_path"], "offset": r["offset"], "meta": r} for r in ROWS]
ORDINARY = {
    "plain.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "blank lines.csv": "\n" + CSV.replace("\n", "\n\n,,\n"),
    "headers.csv": CSV.replace("clip_path,offset", " Clip Path , OFFSET"),
    "savetxt.csv": "# " + CSV,
    "extra.csv": CSV.replace("\n", ",x\n"),
    "whole.csv": CSV.replace("12", "12.0").replace(str(BIG), f'"{BIG}.0"'),
    "tabs.tsv": CSV.replace(",", "\t"),
    "semicolons.csv": CSV.replace(",", ";"),
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "plain.jsonl": lines(*ROWS),
    "windows.jsonl": "\ufeff" + lines(*ROWS).replace("\n", "\r\n\r\n"),
    "nested.jsonl.gz": gzip.compress(lines(*NESTED).encode()),
    "mixed.jsonl": lines({**ROWS[0], "offset": 12.0}, NESTED[1]),
    "point.jsonl": lines(*ROWS).replace("12", "12.0").replace(str(BIG), f"{BIG}.0"),
    "text.jsonl": lines(*({**r, "offset": str(r["offset"])} for r in ROWS)),
    "capitals.jsonl": lines(*({k.upper(): v for k, v in r.items()} for r in ROWS)),
    "plain.parquet": pa.Table.from_pylist(ROWS),
    "nested.parquet": pa.Table.from_pylist(NESTED),
    "plain.feather": pa.Table.from_pylist(ROWS),
    "timedelta.parquet": pa.Table.from_pylist(ROWS).set_column(
        2, "seconds", pa.array([1500, 2000], pa.duration("ms"))
    ),
    "encoded.parquet": pa.table(
        {
            "Clip Path": pa.array(["é a.wav", "b.wav"], pa.large_string()).dictionary_encode(),
            "offset": pa.array([12, BIG], pa.uint64()),
            "seconds": pa.array([1.5, 2], pa.float32()),
        }
    ),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_read_alike(saved, name):
    assert read_table(saved(name, ORDINARY[name]), COLUMNS).to_pylist() == ROWS


REFUSED = {
    "comma.csv": (CSV.replace(",", ";").replace("1.5", "1,5"), "comma.csv:2: '1,5' has a decimal"),
    "empty.csv": ("", "It is empty"),
    "title.csv": ("Clips of May\n" + CSV, "header seems to be on line 2"),
    "wide.csv": (CSV.encode("utf-16"), "UTF-16"),
    "wide.jsonl": (lines(*ROWS).encode("utf-16"), "UTF-16"),
    "twice.csv": (CSV.replace("\n", ",offset\n"), "has 'offset' twice"),
    "ragged.csv": (CSV.replace("1.5", "1,5"), "ragged.csv:2: the row has 4 fields"),
    "absent.jsonl": (lines({"clip_path": "a", "seconds": 1}), "has no column 'offset'"),
    "array.json": (json.dumps(ROWS, indent=1), "is not JSON Lines"),
    "fraction.csv": (CSV.replace("12", "12.5"), "fraction.csv:2: offset is '12.5'"),
    "huge.csv": (CSV.replace("12", str(2**63)), "not a whole number of 64 bits"),
    "boolean.jsonl": (lines({**ROWS[0], "seconds": True}), "seconds is True"),
    "ticks.parquet": (
        pa.Table.from_pylist(ROWS).set_column(1, "offset", pa.array([1, 2], pa.duration("s"))),
        "offset is datetime.timedelta",
    ),
    "text.parquet": (CSV, "It reads: Parquet.* It does not start as a Parquet file does"),
    "cut.parquet": (b"PAR1 and no more", "cannot be read as a table"),
    "unzipped.csv.gz": (CSV, "not a whole gzip file"),
    "table.xlsx": (b"PK", "does not read here. It reads: Parquet"),
    "sheet.csv": (b"PK\x03\x04\xff\xfe", "is a zip archive"),
    "zstd.jsonl": (b"\x28\xb5\x2f\xfd\n\xff\n", "compressed with Zstandard"),
    "lfs.parquet": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "page.csv": ("<!DOCTYPE html>\n<p>Sign in</p>\n", "is an HTML page"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-8], "cut short"),
    "cut.jsonl.gz": (gzip.compress(lines(*ROWS).encode())[:-8], "cut short"),
    "empty.jsonl.gz": (b"", "cut short"),
    "half.jsonl": (lines(ROWS[1]).replace(str(BIG), f"{BIG}.5"), "not a whole number"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unusable_file_is_refused_with_its_cause(saved, name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=cause):
        read_table(saved(name, content), COLUMNS)


@pytest.mark.parametrize("block_bytes", [10, 2**20])
def test_bad_lines_keep_their_rows_and_numbers(saved, monkeypatch, block_bytes):
    monkeypatch.setattr(files, "BLOCK_BYTES", block_bytes)
    text = lines(ROWS[0]) + "\n" + lines({**ROWS[1], "offset": "x"}, ROWS[1]) + '{"clip_pa'
    batches = list(read_batches(saved("a.jsonl", text), COLUMNS))
    assert [o for b in batches for o in b.data["offset"].to_pylist()] == [12, None, BIG, None]
    faults = [(b.where(f.row), f.column) for b in batches for f in b.faults]
    assert faults == [("a.jsonl:3", "offset"), ("a.jsonl:5", None)]


def test_a_field_that_the_first_line_lacks_is_still_read(saved):
    first = {key: value for key, value in ROWS[0].items() if key != "language"}
    table = read_table(saved("a.jsonl", lines(first, {**first, "language": "hi"})), COLUMNS)
    assert table["language"].to_pylist() == [None, "hi"]


def test_a_file_that_may_be_cut_has_a_torn_last_line(saved):
    file = saved("a.jsonl.gz", gzip.compress(lines(*ROWS).encode())[:-8])
    assert header(file) == ROWS[0]
    (batch,) = read_batches(file.maybe_cut(), COLUMNS)
    assert [(fault.row, fault.column) for fault in batch.faults] == [(2, None)]


@pytest.mark.parametrize("first", ["1", "1.0"])
def test_a_timestamp_written_with_a_point_is_exact(saved, first):
    file = saved("a.jsonl", f'{{"at": {first}}}\n{{"at": 1780000000000001001.0}}\n')
    assert read_table(file, [Column("at", "int")])["at"].to_pylist() == [1, 1780000000000001001]


def test_times_become_nanoseconds(saved):
    spellings = [
        "1970-01-01T00:00:01.000000001Z",
        "1970-01-01 00:00:01.000000001",
        "1970-01-01T02:00:01.000000001+02:00",
        "1000000001",
    ]
    column = [Column("at", "time")]
    text = saved("a.csv", "at\n" + "\n".join(spellings))
    assert read_table(text, column)["at"].to_pylist() == [10**9 + 1] * 4
    typed = saved("a.parquet", pa.table({"at": pa.array([5], pa.timestamp("ms", "Asia/Tokyo"))}))
    assert read_table(typed, column)["at"].to_pylist() == [5 * 10**6]
    with pytest.raises(InputError, match=r"b\.csv:2: at is 'noon', which is not an ISO 8601"):
        read_table(saved("b.csv", "at\nnoon"), column)


def test_raw_columns_are_left_as_stored(saved):
    rows = [{"audio": {"bytes": b" \xff ", "path": " a"}, "tags": ["x"]}]
    columns = [Column("audio.bytes", "raw"), Column("tags", "raw")]
    table = read_table(saved("a.parquet", pa.Table.from_pylist(rows)), columns)
    assert table.to_pylist() == [{"audio.bytes": b" \xff ", "tags": ["x"]}]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(name=st.sampled_from([n for n in ORDINARY if isinstance(ORDINARY[n], str)]), data=st.data())
def test_any_damage_gives_rows_or_a_message(tmp_path_factory, name, data):
    content = bytearray(ORDINARY[name].encode())
    at = data.draw(st.integers(0, len(content)))
    content[at : at + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=9))
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content)
    try:
        shapes = [
            (len(b.data), len(b.places)) for b in read_batches(LabFile.at(path, name), COLUMNS)
        ]
    except InputError as error:
        shapes = [(error.finding.where.partition(":")[0], name)]
    assert all(rows == places for rows, places in shapes)


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_whole_lines_read_by_arrow_are_what_the_splitter_gives(tmp_path, monkeypatch, suffix):
    cells = [
        "a",
        "é b",
        "",
        " ",
        " c",
        '"d"',
        '"e',
        'f"g',
        '"h,i"',
        '"j""k"',
        '"l" m',
        '"n\no"',
        "\r",
    ]
    chance, delimiter = random.Random(0), "," if suffix == ".csv" else "\t"
    columns, quick = [Column("x", "raw"), Column("z", "raw")], delimited.whole_lines
    monkeypatch.setattr(files, "BLOCK_BYTES", 16)

    def read(path, whole_lines):
        monkeypatch.setattr(delimited, "whole_lines", whole_lines)
        try:
            batches = list(read_batches(LabFile.at(path, path.name), columns))
        except InputError as error:
            return str(error)
        return [row for b in batches for row in zip(b.places, b.data.to_pylist(), strict=True)]

    for _ in range(200):
        rows = [
            chance.choices(cells, [9, 9, *[1] * 11], k=chance.choice([3] * 9 + [2]))
            for _ in range(4)
        ]
        (path := tmp_path / f"t{suffix}").write_text("\n".join(map(delimiter.join, ["xyz", *rows])))
        assert read(path, quick) == read(path, lambda *_: None), rows


def test_a_pandas_index_is_a_column_though_parquet_holds_only_its_range(tmp_path, saved):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": [1, 2, 3]}, pandas.RangeIndex(10, 16, 2, name="step"))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    file, step = LabFile.at(tmp_path / "t.parquet", "t.parquet"), Column("step", "int")
    assert read_table(file, [step]).to_pydict() == {"step": [10, 12, 14]}
    assert read_table(file, [step, Column("x", "int")]).to_pylist()[2] == {"step": 14, "x": 3}
    assert list(header(saved("cut.parquet", pq.read_table(file.path)[1:]))) == ["x"]
