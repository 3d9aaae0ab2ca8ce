"""What the name of a column suggests about its values."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from pytest_labgates.core.reading.fields import canonical
from pytest_labgates.repeats.formats.interface import Better
from pytest_labgates.repeats.formats.labels import RUN_WORDS

_SECONDS = {"s", "sec", "secs", "second", "seconds"}
_SHORT_UNITS = {"ns", "us", "ms", "nsec", "usec", "msec", "milliseconds", "microseconds"}
_DURATIONS = {"time", "times", "latency", "latencies", "elapsed", "runtime", "duration"}
_TIMES = _SECONDS | _SHORT_UNITS | _DURATIONS
_RATES = {"throughput", "qps", "rps", "fps", "tps", "gflops", "tflops", "gbps", "bandwidth"}
_RATES |= {"speed", "speedup"}
_COUNTED = {"tok", "toks", "tokens", "img", "imgs", "images", "samples", "frames", "items", "rows"}
_COUNTED |= {"it", "iters", "req", "reqs", "requests", "ops", "mb", "mib", "gb", "gib"}
_COUNTED |= {"kb", "bytes", "flops", "steps", "batches", "examples", "seqs", "sequences", "words"}
_COUNTED |= {"queries", "evals", "messages", "msgs"}
"""Followed by a second, as in `tok_s`, these make a rate."""

_ABOUT_THE_RUN = {"std", "stdev", "stddev", "err", "timestamp", "date", "start", "end", "seed"}
_RESOURCES_USED = {"peak", "rss", "allocated", "reserved"}
_MEMORY = {"mem", "memory"}
_MEMORY_DETAILS = {"max", "gpu", "used", "usage", "bytes", "kb", "kib", "mb", "mib", "gb", "gib"}
_LOOP_COUNTS = {"number_per_run", "loops"}
"""A timer chooses these by the speed of the code."""
_TIME_SETTINGS = {"warmup", "timeout", "limit", "budget", "interval"}
_REVISIONS = {"commit", "sha", "git", "branch", "revision", "version"}


def direction_of(name: str) -> Better | None:
    """Which way is good, if the name is that of a time or a rate."""
    words = _words(name)
    if _TIME_SETTINGS.intersection(words) or _is_about_the_run(words):
        return None
    if _is_per_time(words):
        return "higher"
    if _RATES.intersection(words):
        # `speed_ms` is a time, and `throughput_at_100ms` is not.
        is_time = words[-1] in _SHORT_UNITS | _DURATIONS and "at" not in words
        return "lower" if is_time else "higher"
    return "lower" if _TIMES.intersection(words) else None


def is_incidental(name: str) -> bool:
    """Whether the column changes from run to run of one configuration."""
    words = set(_words(name))
    if canonical(name) in RUN_WORDS | _LOOP_COUNTS or words & (_ABOUT_THE_RUN | _RESOURCES_USED):
        return True
    return bool(words & _MEMORY) and words <= _MEMORY | _MEMORY_DETAILS


def names_revision(name: str) -> bool:
    """Whether the column says which code was measured, as `git_commit` does."""
    return bool(_REVISIONS.intersection(_words(name)))


def _words(name: str) -> list[str]:
    """`tokensPerSec` and `tokens/sec` are both `tokens`, `per`, `sec`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).replace("/", " per ")
    return re.findall("[a-z]+", spaced.lower())


def _is_about_the_run(words: Sequence[str]) -> bool:
    """Such as `start_time` or `latency_std`, but not `end_to_end_ms` or `cold_start_ms`."""
    text = " ".join(words).replace("end to end", "").replace("cold start", "")
    return bool(_ABOUT_THE_RUN.intersection(text.split()))


def _is_per_time(words: Sequence[str]) -> bool:
    """Such as `ops_per_ms`, `tok_s` or `tokens_per_gpu_s`, but not `time_for_100_tokens_s`."""
    for word, following in itertools.pairwise(words):
        if word in _TIMES:
            return False
        if word == "per" and following in _SECONDS | _SHORT_UNITS:
            return True
        if word == "per" and following in _COUNTED:
            return False
        ends_in_second = following in _SECONDS or (following == "per" and words[-1] in _SECONDS)
        if word in _COUNTED and ends_in_second and "first" not in words:
            return True
    return False
