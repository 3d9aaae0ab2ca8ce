"""JMH's `-rf json`: the iterations of each fork, which is a process of its own."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.repeats.formats import Benchmark, Fault, Format, Record, by_keys
from pytest_labgates.repeats.formats.documents import json_records, mapping_at, name_at, other_tool
from pytest_labgates.repeats.formats.values import label, labels_at, with_parameters

METRIC = "time_per_op"
_WORK = {"threads": "threads", "batch_size": "measurementBatchSize"}
_SETUP = {"jdk": "jdkVersion", "vm": "vmName"}
_NO_FORKS = Fault("aggregates_only", "holds no rawData (drop -Djmh.json.rawData=false)")


def _read(file: LabFile, settings: object) -> Iterator[Benchmark]:
    for record in json_records(file):
        row = record.data
        name = f"{name_at(file, row, 'benchmark')} {name_at(file, row, 'mode')}"
        metric = mapping_at(row, "primaryMetric")
        unit = label(metric.get("scoreUnit"))  # Such as `ops/ms` or `ms/op`.
        try:
            forks = _forks(metric, is_rate=unit.startswith("ops/"))
        except (ArithmeticError, TypeError, ValueError):
            raise other_tool(file, f"numbers in the rawData of {name}") from None
        work, setup = labels_at(row, _WORK), labels_at(row, _SETUP)
        records = [
            Record(
                f"{record.source} fork {number}",
                row | {METRIC: times},
                units={METRIC: unit.removeprefix("ops/").removesuffix("/op")},
                work=work,
                setup=setup,
            )
            for number, times in enumerate(forks, 1)
        ]
        name = with_parameters(name, mapping_at(row, "params"))
        yield Benchmark(name, records or [Record(record.source, {}, _NO_FORKS, work=work)])


def _forks(metric: dict[str, Any], is_rate: bool) -> list[list[float]]:
    """The time of one operation in each iteration, so that lower is better in every mode."""
    if "rawDataHistogram" in metric:
        return [
            [fmean(*zip(*histogram, strict=True)) for histogram in fork]
            for fork in metric["rawDataHistogram"]
        ]
    forks = [[float(score) for score in fork] for fork in metric.get("rawData", ())]
    return [[score and 1 / score for score in fork] for fork in forks] if is_rate else forks


FORMAT = Format(
    read=_read,
    metric=METRIC,
    repeat_unit="process",
    more_repeats="-f",
    recognise=by_keys("benchmark", "mode", "primaryMetric"),
)
