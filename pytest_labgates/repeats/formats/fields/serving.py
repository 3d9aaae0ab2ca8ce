"""The results of vLLM's and SGLang's serving benchmarks, whose figures cover only the requests
that succeeded.

| Writer | What shows a lost request |
| --- | --- |
| vLLM | `failed`; in older files, `completed` below `num_prompts` |
| SGLang | `completed` below the count in its default file name, or below that of another repeat |
| Either, with details | A message in `errors` |
"""

from __future__ import annotations

import dataclasses
import re

from pytest_labgates.core.reading.fields import as_number
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.repeats.formats.interface import Fault, Record

_LATENCIES = frozenset({"mean_ttft_ms", "median_ttft_ms", "p99_ttft_ms", "mean_tpot_ms"})
_TOTALS = frozenset({"num_prompts", "request_throughput", "output_throughput"})
_SGLANG_NAME = re.compile(r"[a-z-]+_[01][0-9][0-3][0-9]_(?P<prompts>[0-9]{1,9})_.+\.jsonl")

_PREFIX_CACHE = (
    "it may be the only one that missed the prefix cache, if the others replayed its prompts. "
    "Give each run its own --seed, or reset or disable the cache."
)


def checked(row: Record, file: LabFile, max_failed_pct: float) -> Record:
    """The row, with a fault if it is a serving result that lost too many requests."""
    if not _is_serving(row):
        return row
    completed, asked = _count(row, "completed"), _asked(row, file)
    errors = row.data.get("errors")
    with_error = sum(map(bool, errors)) if isinstance(errors, list) else 0
    lost = max(_count(row, "failed") or 0, with_error)
    if completed is not None and asked is not None:
        lost = max(lost, asked - completed)
    fault = lost_requests(lost, completed, max_failed_pct)
    is_accounted_for = asked is not None or "failed" in row.data or isinstance(errors, list)
    return dataclasses.replace(
        row,
        fault=fault,
        slow_start=_PREFIX_CACHE,
        completed=None if is_accounted_for else completed,
    )


def lost_requests(lost: float, completed: float | None, max_failed_pct: float) -> Fault | None:
    if completed is None:
        return Fault("failed_run", f"has {lost:,.0f} failed requests") if lost else None
    if completed <= 0:
        return Fault("failed_run", "completed no request")
    total = completed + lost
    if 100 * lost > max_failed_pct * total:
        return Fault("failed_run", f"completed {completed:,.0f} of {total:,.0f} requests")
    return None


def _is_serving(row: Record) -> bool:
    keys = row.data.keys()
    return not keys.isdisjoint(_LATENCIES) or ("completed" in keys and not keys.isdisjoint(_TOTALS))


def _asked(row: Record, file: LabFile) -> float | None:
    if "num_prompts" in row.data:
        return _count(row, "num_prompts")
    named = _SGLANG_NAME.fullmatch(file.path.name)
    return int(named["prompts"]) if named else None


def _count(row: Record, key: str) -> float | None:
    number = as_number(row.data.get(key), row.source)
    return number if number is not None and 0 <= number < 2**53 else None
