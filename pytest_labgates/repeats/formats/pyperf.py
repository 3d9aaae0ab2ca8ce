"""pyperf's JSON: a run for each worker process."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.repeats.formats import Benchmark, Fault, Format, Record, by_keys
from pytest_labgates.repeats.formats.documents import mapping_at, name_at, objects_at, read_document
from pytest_labgates.repeats.formats.values import labels_at

_SETUP = {
    "cpu": "cpu_model_name",
    "cpu_count": "cpu_count",
    "python": "python_implementation",
    "python_version": "python_version",
    "unit": "unit",
}
_ONLY_CALIBRATED = Fault("failed_run", "holds only calibration runs")


def _read(file: LabFile, settings: object) -> Iterator[Benchmark]:
    document = read_document(file)
    for position, entry in enumerate(objects_at(file, document, "benchmarks")):
        source = f"{file.name} benchmarks[{position}]"
        shared = mapping_at(document, "metadata") | mapping_at(entry, "metadata")
        records = [
            Record(
                f"{source}.runs[{index}]",
                {"values": run["values"], "metadata": shared | mapping_at(run, "metadata")},
                setup=labels_at(shared, _SETUP),
            )
            for index, run in enumerate(objects_at(file, entry, "runs"))
            if run.get("values")
        ]
        name = name_at(file, shared, "name")
        yield Benchmark(name, records or [Record(source, {}, _ONLY_CALIBRATED)])


FORMAT = Format(
    read=_read,
    metric="values",
    repeat_unit="process",
    more_repeats="--processes",
    recognise=by_keys("benchmarks", "runs", "values"),
)
