"""Any rows with named fields. The subject says which are metrics, and which name the cell."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Container, Mapping, Sequence

from pytest_labgates.core.reading.fields import NUMBER, as_number, canonical, spelling
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.patterns import fields_in
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.repeats.formats import Benchmark, Fault, Format, Head, Recognised, Record
from pytest_labgates.repeats.formats.documents import read_rows
from pytest_labgates.repeats.formats.fields import serving
from pytest_labgates.repeats.formats.fields.guessing import (
    SETTINGS_COLUMNS,
    SETUP_COLUMNS,
    UNIT_COLUMNS,
    WORK_COLUMNS,
    direction_of,
    guess_columns,
    has_unit,
    split_unit,
)
from pytest_labgates.repeats.formats.values import (
    REPEAT,
    SECONDS,
    label,
    labels_at,
    required_value,
    unit_of,
)
from pytest_labgates.repeats.settings import Settings

_NUMBERS_RUNS = ("run", "run_number", "rep", "repeat", "repetition", "trial")
_FAILED_VALUES = {
    ("error", "exception"): r"(?!(none|null|nan|n/?a|false|no|ok|-|\[]|\{})$)[^-+.0-9].*|true",
    ("status", "state", "outcome"): r"fail(ed|ure)?|error|crash(ed)?|oom|time(d.?)?out|killed",
    ("success", "succeeded", "ok"): r"false|no|0",
    ("exit_code", "exit_status", "return_code", "returncode"): r"-?[1-9][0-9]*",
}
_FAILURES = {name: f"(?is){values}" for names, values in _FAILED_VALUES.items() for name in names}
"""For some names of columns, the values that say that the run failed."""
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


def _annotated(row: Record, metrics: tuple[str, ...], expected: Container[str]) -> Record:
    """With the unit, number, machine, work and outcome that its other columns state.

    Where the subject says what to expect of a column, that alone decides the outcome.
    """
    keys = tuple(row.data)
    known, converted = _known_columns(keys), _converted(keys, metrics)
    if not known and not converted:
        return row
    data = dict(row.data)
    for metric, (column, factor) in converted.items():
        value = as_number(data[column], row.source)
        data[metric] = data[column] if value is None else value * factor
    unit, number, fault = "", "", None
    setup: dict[str, str] = {}
    work: dict[str, str] = {}
    for key, name in known.items():
        text = label(data[key])
        if name in UNIT_COLUMNS and data[key]:
            unit = unit or text
        elif name in _NUMBERS_RUNS:
            number = number or text
        elif name in _FAILURES and key not in expected and re.fullmatch(_FAILURES[name], text):
            fault = fault or Fault("failed_run", f"has {key} = {clipped(text)}")
        elif name in SETUP_COLUMNS and not re.match(NUMBER, text):
            setup[name] = text  # A number under `cpu` or `gpu` is a load or an index, no model.
        elif name in WORK_COLUMNS | SETTINGS_COLUMNS and isinstance(data[key], dict):
            paths = [f"{key}.{inner}" for inner in data[key] if canonical(inner) in WORK_COLUMNS]
            work |= {canonical(path): path for path in paths}
        elif name in WORK_COLUMNS:
            work[name] = key
    return dataclasses.replace(
        row,
        data=data,
        fault=fault,
        number=int(number) if re.fullmatch("[0-9]{1,18}", number) else None,
        units={metric: unit for metric in metrics if unit and _measures(unit, metric)},
        setup=setup | labels_at(data, work),
    )


@functools.lru_cache(maxsize=64)
def _known_columns(keys: tuple[str, ...]) -> dict[str, str]:
    known = {*UNIT_COLUMNS, *SETUP_COLUMNS, *WORK_COLUMNS, *SETTINGS_COLUMNS, *_NUMBERS_RUNS}
    return {key: name for key in keys if (name := canonical(key)) in known or name in _FAILURES}


@functools.lru_cache(maxsize=64)
def _converted(keys: tuple[str, ...], metrics: tuple[str, ...]) -> dict[str, tuple[str, float]]:
    """For `latency_ms`, where the row has `latency_us`: that column and its factor."""
    converted = {}
    for metric in metrics:
        stem, unit = split_unit(metric)
        if unit and spelling(metric, keys) is None:
            for key, (own_stem, own) in zip(keys, map(split_unit, keys), strict=True):
                if own and own_stem == stem:
                    converted[metric] = key, SECONDS[own] / SECONDS[unit]
    return converted


@functools.lru_cache(maxsize=256)
def _measures(unit: str, metric: str) -> bool:
    """Whether a row's one unit can be this metric's: `ms` is no rate's, nor `MB/s` a time's."""
    other_way = "lower" if unit_of(unit).base.endswith("/s") else "higher"
    return not has_unit(metric) and direction_of(metric) != other_way


def _with_split_fields(row: Record, templates: Mapping[str, str]) -> Record:
    parts: dict[str, str] = {}
    for path, template in templates.items():
        text = label(required_value(row, path, "split"))
        found = _expression(template).fullmatch(text)
        if found is None:
            message = (
                f"has {path} = {clipped(text)!r}, which does not fit {template!r}, so it belongs "
                "to no cell. Correct `split`, or move the row to another file."
            )
            raise InputError("bad_setting", row.source, message)
        parts |= found.groupdict()
    number = int(parts[REPEAT]) if REPEAT in parts else row.number
    return dataclasses.replace(row, data=row.data | parts, number=number)


@functools.cache
def _expression(template: str) -> re.Pattern[str]:
    """`{repeat}` is a whole number, and any other field or `*` is the shortest text that fits."""
    expression = re.escape(template).replace(r"\*", ".*?")
    for name in fields_in(template):
        mark = re.escape(f"{{{name}}}")
        text = "[0-9]{1,18}" if name == REPEAT else ".+?"
        expression = expression.replace(mark, f"(?P<{name}>{text})", 1)
        expression = expression.replace(mark, f"(?P={name})")
    return re.compile(expression, re.DOTALL)


def _read(file: LabFile, settings: Settings) -> list[Benchmark]:
    metrics = tuple(settings.metrics)
    rows = read_rows(file, [*metrics, *(settings.cell_by or ()), *settings.split])
    rows = [_annotated(row, metrics, settings.expect) for row in rows]
    rows = [serving.checked(row, file, settings.max_failed_requests_pct) for row in rows]
    if settings.split:
        rows = [_with_split_fields(row, settings.split) for row in rows]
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
