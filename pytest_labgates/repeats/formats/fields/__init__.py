"""Any rows with named fields. The subject says which are metrics, and which name the cell."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.formats import Benchmark, Format, Head, Recognised, Record
from pytest_labgates.repeats.formats.fields import serving
from pytest_labgates.repeats.formats.fields.details import annotated, with_split_fields
from pytest_labgates.repeats.formats.fields.guessing import guess_columns
from pytest_labgates.repeats.formats.fields.rows import read_rows
from pytest_labgates.repeats.formats.labels import label
from pytest_labgates.repeats.formats.paths import required_value
from pytest_labgates.repeats.settings import Settings

_LOWER, _HIGHER = {"better": "lower"}, {"better": "higher"}
_METRICS = "Are these the metrics that must repeat?"
_ROWS = {"metrics": _METRICS, "cell_by": "Do these fields tell all of the configurations apart?"}

_VLLM_NAME = re.compile(r".*qps.*-[0-9]{8}-[0-9]{6}\.json")
_RUN_NAME = re.compile(rb'"run_name"\s*:\s*"([^"]*)"')
_NUMBERED = re.compile(rb"(?i)(?<=.)([-_](?:r|run|rep|repeat)[-_]?)[0-9]+$")

_ONE_BATCH_CELL = ["run_name", "batch_size", "input_len", "output_len"]
_SERVING_CELL = [
    "dataset_name",
    "request_rate",
    "max_concurrency",
    "random_input_len",
    "random_output_len",
]

_WRITERS = {
    # A decode grid.
    ("rank_summary", "slowest_rank_execute_mean_ms", "component_rank_mean_ms"): Recognised(
        {
            "metrics": {"rank_summary.slowest_rank_execute_mean_ms": _LOWER},
            "components": "rank_summary.component_rank_mean_ms",
        },
        needs_series=True,
    ),
    # sglang.benchmark.one_batch
    (*_ONE_BATCH_CELL, "median_decode_latency"): Recognised(
        {"cell_by": _ONE_BATCH_CELL, "metrics": {"median_decode_latency": _LOWER}}, _ROWS
    ),
    # vllm bench latency
    ("avg_latency", "latencies"): Recognised({"metrics": {"latencies": _LOWER}}),
    # vllm bench throughput
    ("elapsed_time", "num_requests", "tokens_per_second"): Recognised(
        {"metrics": {"tokens_per_second": _HIGHER}, "same": ["num_requests"]},
        {"metrics": _METRICS},
        needs_series=True,
    ),
}


def _read(file: LabFile, settings: Settings) -> list[Benchmark]:
    metrics = tuple(settings.metrics)
    rows = read_rows(file, [*metrics, *(settings.cell_by or ()), *settings.split])
    rows = [annotated(row, metrics, settings.expect) for row in rows]
    rows = [serving.checked(row, file, settings.max_failed_requests_pct) for row in rows]
    if settings.split:
        rows = [with_split_fields(row, settings.split) for row in rows]
    if settings.cell_by is not None:
        return _by_cell(rows, settings.cell_by)
    if len(rows) > 1:
        message = (
            f"holds {len(rows):,} rows. Set `cell_by` to the fields that tell its cells apart, "
            "or to [] if all rows are repeats of one cell."
        )
        raise InputError("bad_setting", file.name, message)
    return [Benchmark(None, rows)] if rows else []


def _by_cell(rows: Sequence[Record], cell_by: Sequence[str]) -> list[Benchmark]:
    cells: dict[tuple[str, ...], list[Record]] = {}
    for row in rows:
        labels = tuple(label(required_value(row, path, "cell_by")) for path in cell_by)
        cells.setdefault(labels, []).append(row)
    return [
        Benchmark(None, own, fields=dict(zip(cell_by, labels, strict=True)))
        for labels, own in cells.items()
    ]


def _recognise(head: Head) -> Recognised | None:
    if head.has_keys(*_SERVING_CELL, "output_throughput"):
        return Recognised({"cell_by": _SERVING_CELL, "metrics": _serving_metrics(head)}, _ROWS)
    if head.has_keys("model_id", "num_prompts", "output_throughput"):
        return _vllm_serve(head)
    for keys, writer in _WRITERS.items():
        if head.has_keys(*keys):
            return _with_numbered_names(writer, head)
    if head.asked or head.file.suffix in (".csv", ".tsv"):
        return guess_columns(head)
    return None


def _serving_metrics(head: Head) -> dict[str, dict[str, str]]:
    """Replies of one token have no time per token, which is then written as 0."""
    latencies = {
        name: _LOWER
        for name in ("mean_ttft_ms", "mean_tpot_ms")
        if re.search(rb'"%b"\s*:\s*"?0*\.?0*[1-9]' % name.encode(), head.data)
    }
    return {"output_throughput": _HIGHER, **latencies}


def _vllm_serve(head: Head) -> Recognised:
    """The load names the cells, so rows need no `cell_by` to tell them apart."""
    recognised = Recognised(
        {"cell_by": [], "metrics": _serving_metrics(head)}, {"metrics": _METRICS}
    )
    if _VLLM_NAME.fullmatch(head.file.path.name):
        return dataclasses.replace(recognised, series="*qps*-????????-??????.json")
    return dataclasses.replace(recognised, needs_series=head.data.count(b'"model_id"') == 1)


def _with_numbered_names(writer: Recognised, head: Head) -> Recognised:
    """Where every `run_name` ends in the number of the run, the rest of it names the cell."""
    cell_by = writer.settings.get("cell_by", [])
    names = _RUN_NAME.findall(head.data) if "run_name" in cell_by else []
    endings = [_NUMBERED.search(name) for name in names]
    marks = {ending and ending[1].decode() for ending in endings}
    if len(marks) != 1 or None in marks:
        return writer
    settings = {
        **writer.settings,
        "split": {"run_name": f"{{name}}{marks.pop()}{{repeat}}"},
        "cell_by": ["name" if field == "run_name" else field for field in cell_by],
    }
    return Recognised(settings, writer.guesses)


FORMAT = Format(
    read=_read,
    metric=None,
    repeat_unit="row",
    suffixes=(".json", ".jsonl", ".csv", ".tsv"),
    recognise=_recognise,
    summaries=serving.sweep_summaries,
)
