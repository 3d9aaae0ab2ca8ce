"""Criterion's `target/criterion`: a folder for each benchmark, whose `new` has the last run."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from pytest_labgates.core.discovery import Listing
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.repeats.formats import Benchmark, Format, Head, Recognised, Record
from pytest_labgates.repeats.formats.documents import name_at, other_tool, read_document
from pytest_labgates.repeats.formats.values import labels_at

_LAST_RUN = "**/new/sample.json"


def _read(file: LabFile, settings: object) -> Iterator[Benchmark]:
    sample = read_document(file)
    try:
        times = [time / count for time, count in zip(sample["times"], sample["iters"], strict=True)]
    except (ArithmeticError, KeyError, TypeError, ValueError):
        raise other_tool(file, "lists of 'times' and 'iters'") from None
    about = _about(file)
    work = labels_at(about, {"throughput": "throughput"})
    record = Record(file.name, about | {"times": times}, units={"times": "ns"}, work=work)
    yield Benchmark(about["full_id"], [record])


def _about(sample: LabFile) -> dict[str, str]:
    """The `benchmark.json` beside the samples, which has their name."""
    name = posixpath.join(posixpath.dirname(sample.name), "benchmark.json")
    file = LabFile.at(sample.local_path.with_name("benchmark.json"), name)
    about = read_document(file)
    if not isinstance(about, dict):
        raise other_tool(file, "'full_id'")
    return about | {key: name_at(file, about, key) for key in ("full_id", "directory_name")}


def _recognise(head: Head) -> Recognised | None:
    if not head.has_keys("iters", "times") or head.file.path.name != "sample.json":
        return None
    depth = _about(head.file)["directory_name"].count("/") + 2
    return Recognised(series="../" * depth + _LAST_RUN)


def _summaries(listing: Listing) -> Iterator[str]:
    """Earlier runs, and what Criterion derives from the samples."""
    for folder, names in listing.items():
        is_run = "tukey.json" in names and "sample.json" in names
        if is_run or (folder.endswith("/change") and "estimates.json" in names):
            kept = "sample.json" if posixpath.basename(folder) == "new" else None
            yield from (posixpath.join(folder, name) for name in names if name != kept)


FORMAT = Format(
    read=_read,
    metric="times",
    lists_repeats=True,
    more_repeats="--sample-size",
    in_folder=_LAST_RUN,
    recognise=_recognise,
    summaries=_summaries,
)
