"""pytest-benchmark's `--benchmark-json`, and the runs that it saves under `.benchmarks/`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.repeats.formats import Benchmark, Fault, Format, Head, Recognised, Record
from pytest_labgates.repeats.formats.documents import mapping_at, name_at, objects_at, read_document
from pytest_labgates.repeats.formats.values import labels_at

_SETUP = {
    "cpu": "machine_info.cpu.brand_raw",
    "cpu_count": "machine_info.cpu.count",
    "python": "machine_info.python_implementation",
    "python_version": "machine_info.python_version",
}
_SAVED_NAME = re.compile(r"[0-9]{4}_.*\.json")

_NO_ROUNDS = Fault(
    "aggregates_only",
    "was saved without its rounds (pass --benchmark-save-data, or let `files` match several runs)",
    "stats.data",
)
_USE_MEDIANS = (
    "A few rounds that were interrupted can cause this in a steady benchmark. Judge the median "
    "over saved runs instead: run pytest several times with --benchmark-autosave, and set "
    '`files: ".benchmarks/*/{repeat}_*.json"` and `metrics: {stats.median: {better: lower}}`.'
)


def _read(file: LabFile, settings: object) -> Iterator[Benchmark]:
    document = read_document(file)
    setup = labels_at(document, _SETUP)
    for index, entry in enumerate(objects_at(file, document, "benchmarks")):
        run = {key: document.get(key) for key in ("machine_info", "commit_info")}
        stats = {"data": _NO_ROUNDS} | mapping_at(entry, "stats")
        source = f"{file.name} benchmarks[{index}]"
        record = Record(source, run | entry | {"stats": stats}, setup=setup)
        yield Benchmark(name_at(file, entry, "fullname"), [record])


def _recognise(head: Head) -> Recognised | None:
    if not head.has_keys("benchmarks", "fullname", "stats"):
        return None
    if not _SAVED_NAME.fullmatch(head.file.path.name):
        return Recognised()
    return Recognised(
        {"metrics": {"stats.median": {"better": "lower"}}},
        {"files": "Are all of these saved runs repeats of the same code?"},
        series="{repeat}_*.json",
    )


FORMAT = Format(
    read=_read,
    metric="stats.data",
    lists_repeats=True,
    more_repeats="--benchmark-min-rounds",
    file_metric="stats.mean",
    noisy_metrics=dict.fromkeys(["stats.data", "stats.mean"], _USE_MEDIANS),
    recognise=_recognise,
)
