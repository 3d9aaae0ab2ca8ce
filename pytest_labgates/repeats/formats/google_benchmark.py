"""Google Benchmark's `--benchmark_out` in JSON: a row for each repetition."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.text import clipped
from pytest_labgates.repeats.formats import Benchmark, Fault, Format, Record, by_keys
from pytest_labgates.repeats.formats.documents import name_at, objects_at, other_tool, read_document
from pytest_labgates.repeats.formats.values import SECONDS, label, labels_at

_COMPLEXITY_FITS = ("BigO", "RMS")
"""These are filed under the name of a whole family, which is no benchmark."""

_SETUP = {
    "cpu_count": "context.num_cpus",
    "cpu_caches": "context.caches",
    "build_type": "context.library_build_type",
}
_ONLY_AGGREGATES = Fault(
    "aggregates_only", "holds only aggregates (drop --benchmark_report_aggregates_only)"
)


def _read(file: LabFile, settings: object) -> Iterator[Benchmark]:
    document = read_document(file)
    setup = labels_at(document, _SETUP)
    instances = collections.defaultdict(list)
    for index, row in enumerate(objects_at(file, document, "benchmarks")):
        if row.get("aggregate_name") not in _COMPLEXITY_FITS:
            name = name_at(file, row, "run_name", "name")
            instance = label([row.get("family_index"), row.get("per_family_instance_index")])
            instances[name, instance].append((f"{file.name} benchmarks[{index}]", row))
    for (name, _), rows in instances.items():
        records = [
            _repetition(file, source, {"context": document.get("context")} | row, setup)
            for source, row in rows
            if row.get("run_type") != "aggregate"
        ]
        first_source, _ = rows[0]
        yield Benchmark(name, records or [Record(first_source, {}, _ONLY_AGGREGATES)])


def _repetition(file: LabFile, source: str, row: dict[str, Any], setup: dict[str, str]) -> Record:
    if row.get("error_occurred") or row.get("skipped"):
        # Its times are placeholders, and no measurements.
        outcome = "reports an error" if row.get("error_occurred") else "was skipped"
        reason = clipped(label(row.get("error_message", row.get("skip_message"))))
        return Record(source, {}, Fault("failed_run", f"{outcome} ({reason})"))
    unit = label(row.get("time_unit"))
    if unit not in SECONDS:
        raise other_tool(file, "time_unit of ns, us, ms or s")
    return Record(source, row, units={"real_time": unit, "cpu_time": unit}, setup=setup)


FORMAT = Format(
    read=_read,
    metric="real_time",
    more_repeats="--benchmark_repetitions",
    recognise=by_keys("context", "benchmarks", "time_unit"),
)
