"""Guess from the names and values of columns which are metrics, and which name the cell."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_labgates.core.reading.fields import COMMA_NUMBER, NUMBER, canonical
from pytest_labgates.core.reading.files import LabFile, csv_rows
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.formats import Better, Head, Recognised
from pytest_labgates.repeats.formats.documents import HYPERFINE_HEADER, read_rows
from pytest_labgates.repeats.formats.values import (
    NUMBERED_FILE,
    RESULT_WORDS,
    RUN_WORDS,
    SECONDS,
    is_clock_time,
    items_of,
    label,
)


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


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
_SECOND = _set("s sec second")
_DURATIONS = _set("time times latency latencies elapsed runtime duration")
_TIMES = _DURATIONS | SECONDS.keys() | _set("walltime ttft tpot")
_RATES = _set("throughput goodput qps rps fps tps gflops tflops mfu hfu speed speedup")
_RATES |= _set("bandwidth busbw algbw gbps mbps iops")
_COUNTS = re.compile(r"\b(alloc\w*|b per op|bytes|errors|failures|faults|misses|retries)\b")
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

MAX_BYTES = 2**20
"""Discovery reads no larger table: those are manifests and logs."""
MAX_DEPTH = 4
"""How deep inside a row it looks for times and rates."""

Columns = Mapping[str, Sequence[Any]]

_AVERAGE = re.compile(r"mean|avg|median|p[0-9]{2}")
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+([eE][+-]?[0-9]+)?")
_OTHER_TABLES = {"rank", "dp_rank", "step", "epoch", "loss", "neuron", "neuron_id", "time_unit"}
_OTHER_TABLES |= {"path", "audio", "wav", "text", "speaker", "pre", "post"}
"""Columns of logs, manifests, graphs and tools' summaries, which have times too."""

_GUESSES = {
    "metrics": "Are these the metrics that must repeat, and is `better` right?",
    "cell_by": "Do these columns tell all of the configurations apart?",
}


def is_metric(name: str) -> bool:
    """Whether the name is that of a time or a rate."""
    words = _words(name)
    is_other = _TIME_SETTINGS.intersection(words) or _is_about_the_run(words)
    return not is_other and not (_TIMES | _RATES).isdisjoint(words)


def may_be_metric(name: str) -> bool:
    """Among results, `p99` is a measurement, although it does not say which way is good."""
    return is_metric(name) or _MAY_MEASURE.fullmatch(canonical(name)) is not None


def is_count(name: str) -> bool:
    """Whether it counts something of which there may be none, as `allocs/op` does."""
    return not is_metric(name) and _COUNTS.search(" ".join(_words(name))) is not None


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


def guess_columns(head: Head) -> Recognised | None:
    if not (head.asked or _is_worth_reading(head.file)):
        return None
    try:
        rows = [dict(_flattened(record.data)) for record in read_rows(head.file, [])]
    except InputError as error:
        return _unreadable(head, str(error))
    if not rows:
        return _unreadable(head, f"{head.file.name} holds no result. Run the benchmark again.")
    later = filter(may_be_metric, dict.fromkeys(itertools.chain.from_iterable(rows)))
    columns = {name: [row.get(name) for row in rows] for name in [*rows[0], *later]}
    metrics = {
        name: {"better": better} if (better := direction_of(name)) else None
        for name, values in columns.items()
        if (may_be_metric if head.asked else is_metric)(name) and _are_measurements(values, head)
    }
    named = set(map(canonical, head.asked.metrics if head.asked else ()))
    measured = [name for name in columns if name in metrics or canonical(name) in named]
    if not measured:
        return None
    # The other fields of a lone object describe the run as much as the cell.
    is_lone = bool(head.keys) and len(rows) == 1
    cell_by = [] if is_lone else [name for name in _cell_by(columns, measured) if name in rows[0]]
    sizes = _sizes(columns, cell_by)
    has_lists = any(items_of(columns[name][0]) for name in measured)
    has_repeats = has_lists or len(rows) >= 1.5 * len(sizes)
    if not _is_likely(head, columns, has_repeats and len(set(sizes)) == 1):
        return None
    return Recognised(
        {"cell_by": cell_by, "metrics": metrics},
        _GUESSES,
        needs_series=not has_repeats,
        constant={n: label(rows[0][n]) for n in cell_by if len(_sizes(columns, [n])) == 1},
        may_be_settings=is_lone and all(label(rows[0][name]).isdecimal() for name in measured),
    )


def _flattened(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A row's fields, and by their dotted paths the times and rates that are nested in it."""
    for key, value in data.items():
        if not isinstance(value, dict):
            if not prefix or (value and is_metric(prefix if _AVERAGE.fullmatch(key) else key)):
                yield prefix + key, value
        elif canonical(key) not in SETTINGS_COLUMNS and prefix.count(".") < MAX_DEPTH:
            yield from _flattened(value, f"{prefix}{key}.")


def _cell_by(columns: Columns, measured: Sequence[str]) -> list[str]:
    """A count of loops is a setting only if it is round, and the times are those of all loops.

    They are if a name says so, or if the count tells cells apart and no name says otherwise.
    """
    names = [n for n in columns if n not in measured and _names_cells(n, columns[n])]
    sure = [name for name in names if not counts_loops(name)]
    is_total = not any(re.search(r"(?i)per(?![a-z])|/", name) for name in measured)
    says_total = any(re.search("(?i)total|elapsed|wall|duration", name) for name in measured)

    def is_setting(name: str) -> bool:
        is_round = all(len(label(value).strip("0")) <= 2 for value in columns[name])
        sizes = _sizes(columns, [*sure, name])
        splits_evenly = len(sizes) > len(_sizes(columns, sure)) and len(set(sizes)) == 1
        return is_total and is_round and (says_total or splits_evenly)

    return [name for name in names if name in sure or is_setting(name)]


def _sizes(columns: Columns, cell_by: Sequence[str]) -> list[int]:
    """How many rows each cell would have."""
    rows = range(len(next(iter(columns.values()))))
    cells = (tuple(label(columns[name][row]) for name in cell_by) for row in rows)
    return list(collections.Counter(cells).values())


def _unreadable(head: Head, reason: str) -> Recognised | None:
    """A broken table of times is told of, unless it is hyperfine's and its JSON is there too."""
    names = head.keys or re.split(r"[,;\t]", head.data.partition(b"\n")[0].decode(errors="replace"))
    is_summary = list(names)[:3] == HYPERFINE_HEADER
    is_lone_summary = is_summary and not head.file.path.with_suffix(".json").exists()
    is_results = is_lone_summary or any(map(is_metric, names))
    return (
        Recognised(lacks=f"cannot be read. {reason}")
        if is_results and _is_likely(head, {}, False)
        else None
    )


def _is_worth_reading(file: LabFile) -> bool:
    """Decided by a table's size and header alone."""
    if file.size > MAX_BYTES:
        return False
    _, names = next(csv_rows(file), (0, []))
    return any(map(is_metric, names)) and _OTHER_TABLES.isdisjoint(map(canonical, names))


def _are_measurements(values: Sequence[Any], head: Head) -> bool:
    """Mostly numbers, and not a clock. The gates refuse a decimal comma, and say why."""
    if any(map(items_of, values)):
        return True
    texts = [label(value) for value in values]
    numbers = [float(text) for text in texts if re.match(NUMBER, text)]
    with_comma = sum(bool(re.match(COMMA_NUMBER, text)) for text in texts)
    if head.asked:
        # The rest, such as `OOM`, are then faults of their rows.
        return bool(numbers or with_comma)
    only_rises = len(set(numbers)) > 50 and numbers == sorted(numbers)  # As the clock in a log.
    return not only_rises and 2 * (len(numbers) + with_comma) > len(values)


def _names_cells(name: str, values: Sequence[Any]) -> bool:
    if is_incidental(name):
        return False
    if any(isinstance(value, list | dict) or is_clock_time(value) for value in values):
        return False
    labels = set(map(label, values))
    if names_revision(name) and len(labels) == 1:
        return False
    # A setting such as 0.5 or 1.25 is round, and a measurement is not.
    digits = [text.replace(".", "").strip("0") for text in labels if _FRACTION.fullmatch(text)]
    is_measured = any(len(own) > 3 for own in digits)
    return not is_measured or 2 * len(labels) <= len(values)


def _is_likely(head: Head, columns: Columns, is_balanced: bool) -> bool:
    """A column of times is not enough: the table's name or shape must also suggest a benchmark."""
    numbers_runs = not RUN_WORDS.isdisjoint(map(canonical, columns))
    is_numbered = NUMBERED_FILE.search(head.file.name)
    has_hint = RESULT_WORDS.search(head.file.name)
    return bool(head.asked or is_balanced or numbers_runs or is_numbered or has_hint)
