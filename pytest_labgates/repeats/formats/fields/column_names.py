"""What the name of a column suggests about its values."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from pytest_labgates.core.reading.fields import canonical
from pytest_labgates.repeats.formats import Better
from pytest_labgates.repeats.formats.labels import RUN_WORDS
from pytest_labgates.repeats.formats.units import SECONDS

UNIT_COLUMNS = frozenset({"unit", "units", "time_unit"})
SETUP_COLUMNS = frozenset(
    {"cpu", "cpu_model", "cpu_name", "gpu", "gpu_model", "gpu_name", "device", "device_name"}
    | {"hardware", "machine", "build_type"}
)
"""These name the machine or the build."""
WORK_COLUMNS = frozenset(
    {"batch", "batch_size", "threads", "num_threads", "n_threads", "workers", "num_workers"}
    | {"concurrency", "seq_len", "input_len", "output_len", "model", "dataset", "dtype"}
)
"""These say what a run was asked to do. `cell_by` names the cells, so they only have to agree."""
SETTINGS_COLUMNS = frozenset({"config", "args", "params", "parameters", "settings"})
"""These hold a mapping of the run's settings."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SECOND = _set("s sec second")
_DURATIONS = _set("time times latency latencies elapsed runtime duration")
_TIMES = _DURATIONS | SECONDS.keys() | _set("walltime ttft tpot")
_RATES = _set("throughput qps rps fps tps gflops tflops gbps bandwidth speed speedup")
_COUNTED = _set(
    "tok toks tokens img imgs images samples frames items rows it iters req reqs requests ops mb "
    "mib gb gib kb bytes flops steps batches examples seqs sequences words queries evals messages "
    "msgs"
)
"""Followed by a second, as in `tok_s`, these make a rate."""
_TIMED = _set(
    "wall clock real cpu gpu user sys system total mean median avg min max p load build compile "
    "startup start end prefill decode encode forward backward train fit predict inference first "
    "ttft tpot per"
)
"""Beside a second, as in `wall_s`, these make a time. `clips_s` could be either."""
_TURNS = re.compile(
    r"(fail|error|drop|miss|timeouts|retr[iy]|stall|fault|reject|lost|loss|cost"
    r"|sav(ed|ing)|remain|between|uptime|idle|slack|joule|alloc|evict|preempt)"
)
"""A word that starts so may turn the direction round, as in `failures_per_s` or `saved_ms`."""
_MAY_MEASURE = re.compile(r"p(50|75|90|95|99)|wall|cycles|rtf")

_ABOUT_THE_RUN = _set("std stdev stddev err timestamp date start end seed")
_INCIDENTAL = _set("peak rss allocated reserved note notes comment uuid host hostname unnamed")
_MEMORY = _set("mem memory")
_MEMORY_DETAILS = _set("max gpu used usage bytes kb kib mb mib gb gib")
_LOOP_COUNTS = _set("iterations iters iter loops rounds runs reps repeats repetitions number calls")
_TIME_SETTINGS = _set("warmup timeout limit budget interval")
_REVISIONS = _set("commit sha git branch revision version")


def is_metric(name: str) -> bool:
    """Whether the name is that of a time or a rate."""
    words = _words(name)
    is_other = _TIME_SETTINGS.intersection(words) or _is_about_the_run(words)
    return not is_other and not (_TIMES | _RATES).isdisjoint(words)


def may_be_metric(name: str) -> bool:
    """Among results, `p99` is a measurement, although it does not say which way is good."""
    return is_metric(name) or _MAY_MEASURE.fullmatch(canonical(name)) is not None


def direction_of(name: str) -> Better | None:
    """Which way is good, if the name leaves no doubt."""
    words = _words(name)
    if not is_metric(name) or any(map(_TURNS.match, words)):
        return None
    if _is_per_time(words):
        return "higher"
    if _RATES.intersection(words):
        # `speed_ms` and `speed_s_per_image` are times, and `throughput_at_100ms` is not.
        is_per_item = re.search(r"\b([mun]s|speed (s|sec|seconds)) per\b", " ".join(words))
        is_time = is_per_item or words[-1] in _TIMES - _SECOND
        return "lower" if is_time and "at" not in words else "higher"
    may_be_rate = len(words) > 1 and words[-1] in _SECOND
    return None if may_be_rate and (_TIMED | _DURATIONS).isdisjoint(words) else "lower"


def split_unit(name: str) -> tuple[str, str]:
    """`Latency_ms` is `latency` in `ms`. The unit is empty unless the name is a time's."""
    stem, _, unit = canonical(re.sub(r"[][()]", " ", name)).rpartition("_")
    is_time = unit in SECONDS and direction_of(name) == "lower" and "per" not in _words(name)
    return (stem, unit) if is_time else (canonical(name), "")


def has_unit(name: str) -> bool:
    return not SECONDS.keys().isdisjoint(_words(name))


def is_incidental(name: str) -> bool:
    """Whether the column changes from run to run of one configuration."""
    words = set(_words(name))
    if canonical(name) in RUN_WORDS | UNIT_COLUMNS or words & (_ABOUT_THE_RUN | _INCIDENTAL):
        return True
    return bool(words & _MEMORY) and words <= _MEMORY | _MEMORY_DETAILS


def counts_loops(name: str) -> bool:
    """Whether a timer may have chosen it by the speed of the code, as it does `iterations`."""
    words = set(_words(name)) - {"n", "num", "count", "per", "run", "inner", "total"}
    return len(words) == 1 and words <= _LOOP_COUNTS | {"iteration", "loop"}


def names_revision(name: str) -> bool:
    """Whether the column says which code was measured, as `git_commit` does."""
    return bool(_REVISIONS.intersection(_words(name)))


def _words(name: str) -> list[str]:
    """`tokensPerSec` and `tokens/sec` are both `tokens`, `per`, `sec`, as is `tokens/min`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).replace("/", " per ")
    spaced = re.sub(r"(?i)per[\W_]+(min|minute|hour)\W*$", "per sec", spaced)
    return re.findall("[a-z]+", spaced.casefold().replace("\u03bc", "u"))


def _is_about_the_run(words: Sequence[str]) -> bool:
    """Such as `start_time` or `latency_std`, but not `end_to_end_ms` or `cold_start_ms`."""
    text = " ".join(words).replace("end to end", "").replace("cold start", "")
    return bool(_ABOUT_THE_RUN.intersection(text.split()))


def _is_per_time(words: Sequence[str]) -> bool:
    """Such as `ops_per_ms`, `tok_s` or `tokens_per_gpu_s`, but not `time_for_100_tokens_s`."""
    for word, following in itertools.pairwise(words):
        if word in _TIMES:
            return False
        if word == "per" and following in SECONDS:
            return True
        if word == "per" and following in _COUNTED:
            return False
        ends_in_second = following in _SECOND or (following == "per" and words[-1] in _SECOND)
        if word in _COUNTED and ends_in_second and "first" not in words:
            return True
    return False
