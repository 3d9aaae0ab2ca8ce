"""llama-bench's `-o json` and `-o jsonl`: a record for each test, with a list of speeds."""

from __future__ import annotations

import dataclasses
import posixpath
from collections.abc import Iterator

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.repeats.formats import Benchmark, Format, by_keys
from pytest_labgates.repeats.formats.documents import json_records, name_at
from pytest_labgates.repeats.formats.values import label, labels_at

_TESTS = {"n_prompt": "pp", "n_gen": "tg", "n_depth": "d"}
_SETUP = {"cpu": "cpu_info", "gpu": "gpu_info"}
_NOT_WORK = ("avg_", "stddev_", "samples_", "build_", "test_time", "cpu_info", "gpu_info")


def _read(file: LabFile, settings: object) -> Iterator[Benchmark]:
    for record in json_records(file, _is_log):
        row = record.data
        model = name_at(file, row, "model_type")
        test = [f"{short}{label(row[key])}" for key, short in _TESTS.items() if row.get(key)]
        work = {
            key: posixpath.basename(label(value)) if key == "model_filename" else label(value)
            for key, value in row.items()
            if not key.startswith(_NOT_WORK)
        }
        described = dataclasses.replace(record, work=work, setup=labels_at(row, _SETUP))
        yield Benchmark(" ".join([model, *test]), [described])


def _is_log(line: bytes) -> bool:
    """A line with any piece of a record is no log line, so a torn record is never passed over."""
    pieces = (b'"build_commit"', b'"samples_ts"')
    return not (line.lstrip().startswith(b"{") or any(piece in line for piece in pieces))


FORMAT = Format(
    read=_read,
    metric="samples_ts",
    better="higher",
    lists_repeats=True,
    more_repeats="--repetitions",
    recognise=by_keys("model_type", "samples_ts"),
)
