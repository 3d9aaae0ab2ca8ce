"""What discovery makes of traces, dumps and Dynamo's tables, and which gates each subject has."""

import json
import os

import pytest

from pytest_labgates.alignment import FAMILY, Settings, check_capture, group_records
from pytest_labgates.core.discovery import Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.demo.alignment_training import write_dumps
from tests.alignment.formats.test_dynamo import ROWS, lines, recorder, trace
from tests.alignment.gpu_job import data_parallel
from tests.alignment.helpers import LOG_COLUMNS, codes, discovered


def test_tables_are_found_and_their_guesses_marked(lab):
    files = {
        "sglang.jsonl": lines(map(recorder, ROWS)),
        "run/rank1.jsonl": lines(row for row in ROWS if row["dp_rank"] == 1),
        "run/rank3.jsonl": lines(row | {"dp_rank": 3} for row in ROWS if row["dp_rank"] == 0),
        "run/ranking.jsonl": json.dumps({"name": "no capture"}).encode(),
        "fpm.7.000000.jsonl": b"",
        "fpm.7.000001.jsonl": lines(map(trace, ROWS[9:])),
        "sampled.jsonl": lines(trace(row, "sampled") for row in ROWS),
        "junk.parquet": b"PAR1",
        "junk.jsonl.gz": b"\xff\xfe",
    }
    (lab / "run").mkdir()
    for name, content in files.items():
        (lab / name).write_bytes(content)
    found = {subject.name: subject for subject in discovered(lab)}
    assert "DYN_FPM_MODE=full" in found.pop("sampled").lacks
    assert {name: list(subject.settings.values()) for name, subject in found.items()} == {
        "sglang": ["sglang.jsonl", 2, "sglang"],
        "run": [["run/rank1.jsonl", "run/rank3.jsonl"], [1, 3]],
        "fpm.7": ["fpm.7.*.jsonl", 2],
    }
    assert set(found["run"].guesses) == {"ranks"}


@pytest.mark.parametrize(
    "name",
    [
        "{host}_41{rank}.17800{rank}.pt.trace.json",
        "trace-{rank}.json",
        "{host}/rank{rank}.json",
        "rank{rank}/trace.json",
        "{host}/gpu{rank}/profile/trace.json",
        "odd {{1..3}}/rank{rank}.json",
    ],
)
def test_the_traces_of_each_run_are_one_job(lab, opened, name):
    for run in "ab":
        data_parallel(steps=5, per_host=2).save(lab / run, name)
    (lab / "a/result1.json").write_text('{"ms": 3}')
    subjects = discovered(lab)
    assert [(subject.settings["ranks"], subject.guesses) for subject in subjects] == [(4, {})] * 2
    capture = opened(**subjects[0].settings, backend=None)
    assert check_capture(capture).evidence.timed_records == 20


def test_fewer_traces_than_the_job_had_prove_nothing(lab, opened):
    data_parallel().save(lab)
    (lab / "rank3.pt.trace.json").unlink()
    (subject,) = discovered(lab)
    capture = opened(**subject.settings, backend=None, guessed=subject.guesses)
    assert codes(group_records(capture)) == {"guessed_ranks"}


@pytest.mark.parametrize("kept", [0, 20, 5000])
@pytest.mark.parametrize("ranks", [[0], [3], range(4)])
def test_an_emptied_or_cut_trace_is_not_dropped(lab, opened, kept, ranks):
    data_parallel().save(lab)
    for rank in ranks:
        os.truncate(lab / f"rank{rank}.pt.trace.json", kept)
    (subject,) = discovered(lab)
    if subject.lacks:
        assert "empty or cut short" in subject.lacks
    else:
        with pytest.raises(InputError, match="empty or cut short"):
            opened(**subject.settings)


def test_a_gap_among_dumps_is_a_missing_rank(lab, opened):
    write_dumps([5] * 4, lab)
    (lab / "nccl_trace_rank_2.json").unlink()
    (subject,) = discovered(lab)
    assert codes(check_capture(opened(**subject.settings, backend=None))) == {"missing_rank"}


def test_many_files_of_no_known_kind_make_nothing_red(lab):
    listing = {f"trial{number}": ["result.json"] for number in range(400)}
    assert {type(item) for item in FAMILY.discover(Lab(lab), listing)} == {Remark}


@pytest.mark.parametrize(
    ("keys", "gates"),
    [
        ({"capture": "rank*"}, "capture groups collectives straggler"),
        ({"capture": "rank0*", "ranks": 1}, "capture groups"),
        ({"capture": "nccl*"}, "capture collectives"),
        ({"capture": "c.jsonl"}, "capture groups"),
        ({"capture": "c.jsonl", "columns": LOG_COLUMNS}, "capture groups straggler"),
        ({"capture": "c.jsonl", "max_wait_pct": 5}, "capture groups straggler"),
        ({"capture": "lost", "max_straggler_share": 0.8}, "capture groups straggler"),
        ({"capture": "c.jsonl", "backend": "sglang"}, "capture correlation groups"),
    ],
)
def test_the_files_decide_which_gates_there_are(lab, keys, gates):
    data_parallel(steps=1).save(lab)
    write_dumps([5] * 4, lab)
    (lab / "c.jsonl").write_bytes(lines(ROWS[:5]))
    settings = Settings(**{"ranks": 4} | keys)
    found = [
        g.name for g in FAMILY.gates if g.applies(settings) and g.has_input(Lab(lab), settings)
    ]
    assert found == [f"alignment.{gate}" for gate in gates.split()]
