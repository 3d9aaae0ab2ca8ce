"""The results of vLLM's and SGLang's serving benchmarks: their load, and the requests they lost.

Their figures cover only the requests that succeeded.

| Writer | What shows a lost request |
| --- | --- |
| vLLM | `failed`; in older files, `completed` below `num_prompts` |
| SGLang | `completed` below the count in its default file name, or below that of another run |
| Either, with details | A message in `errors`, or a 0 in `output_lens` |
"""

from __future__ import annotations

import dataclasses
import posixpath
import re
from collections.abc import Iterator

from pytest_labgates.core.discovery import Listing
from pytest_labgates.core.reading.fields import as_number
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.repeats.formats import Fault, Record
from pytest_labgates.repeats.formats.values import label

FEWEST_SENT = 0.5
"""The share of the counted tokens that replies must hold. Text seldom splits the same way twice."""

_LATENCIES = frozenset({"mean_ttft_ms", "median_ttft_ms", "p99_ttft_ms", "mean_tpot_ms"})
_TOTALS = frozenset({"num_prompts", "request_throughput", "output_throughput"})
_LOAD = ["model_id", "dataset_name", "num_prompts", "request_rate", "max_concurrency", "burstiness"]
_LOAD += ["random_input_len", "random_output_len", "random_range_ratio"]
_TOKENS = {
    "input_tokens": "total_input_tokens",
    "output_tokens": "total_output_tokens",
    "tokens_sent": "total_output_tokens_retokenized",
}
_SGLANG_NAME = re.compile(r"[a-z-]+_[01][0-9][0-3][0-9]_(?P<prompts>[0-9]{1,9})_.+\.jsonl")

_PREFIX_CACHE = (
    "it may be the only one that missed the prefix cache, if the others replayed its prompts. "
    "Give each run its own --seed, or reset or disable the cache."
)


def checked(row: Record, file: LabFile, max_failed_pct: float) -> Record:
    """If the row is a serving result: with its load, and a fault if it lost too many requests."""
    if not _is_serving(row):
        return _with_offline_load(row) if "total_num_tokens" in row.data else row
    completed, asked = _count(row, "completed"), _asked(row, file)
    errors = _list(row, "errors")
    lost = max(
        _count(row, "failed") or 0, sum(map(bool, errors)), _list(row, "output_lens").count(0)
    )
    if completed is not None and asked is not None:
        lost = max(lost, asked - completed)
    is_accounted_for = asked is not None or "failed" in row.data or bool(errors)
    totals = {name: _count(row, key) for name, key in _TOKENS.items()}
    return dataclasses.replace(
        row,
        fault=lost_requests(lost, completed, max_failed_pct) or _empty_replies(row) or row.fault,
        slow_start=_PREFIX_CACHE,
        completed=None if is_accounted_for else completed,
        work={key: label(row.data[key]) for key in _LOAD if key in row.data},
        sizes={name: total / completed for name, total in totals.items() if total and completed},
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


def sweep_summaries(listing: Listing) -> Iterator[str]:
    """`vllm bench sweep` lists its runs again, beside them and in the folder above."""
    for folder, names in listing.items():
        if any(name.startswith("run=") for name in names):
            yield posixpath.join(folder, "summary.json")
            yield posixpath.join(posixpath.dirname(folder), "summary.csv")


def _with_offline_load(row: Record) -> Record:
    """A result of `vllm bench throughput`, with its tokens a request."""
    tokens, requests = _count(row, "total_num_tokens"), _count(row, "num_requests")
    sizes = {"tokens": tokens / requests} if tokens and requests else {}
    return dataclasses.replace(row, sizes=sizes)


def _empty_replies(row: Record) -> Fault | None:
    counted = _count(row, "total_output_tokens")
    sent = _count(row, "total_output_tokens_retokenized")
    if 0 in (counted, _count(row, "median_ttft_ms"), _count(row, "mean_ttft_ms")):
        return Fault("failed_run", "has empty replies: no token at all, or a first one after 0 ms")
    if counted is not None and sent is not None and sent < FEWEST_SENT * counted:
        return Fault(
            "failed_run", f"counts {counted:,.0f} tokens, and its replies hold {sent:,.0f}"
        )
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


def _list(row: Record, key: str) -> list[object]:
    value = row.data.get(key)
    return value if isinstance(value, list) else []
