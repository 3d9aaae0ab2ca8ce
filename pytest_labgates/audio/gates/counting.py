"""Count verdicts as they arrive, and turn them into findings, evidence and artifacts."""

from __future__ import annotations

import math
import mmap
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import REMEDIES, SKIPPED, UNJUDGED, status_of
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.core.results import LIST_CAP, Finding, Status
from pytest_labgates.core.text import clipped, counted, natural_key

NO_LANGUAGE = "unknown"
_SHOWN_ROWS = 5
_MAX_SORTED_ROWS = 2**20
_WARNING_DETAILS = {
    "silence": "the clip is silent",
    "clipping": "over 0.1% of its samples are at full scale",
    "streaming_header": "the WAV header does not state its length",
}


@dataclass(frozen=True)
class Counts:
    """The evidence that all three gates share. `success_rate` is in percent."""

    rows: int
    rows_skipped: int
    rows_unjudged: int
    success: int
    failed: int
    success_rate: float | None
    min_success: float
    lower_bound: float
    errors: dict[str, int]
    warnings: dict[str, int]
    per_language: dict[str, dict[str, int]]
    languages: int
    failed_by_shard: dict[str, int]
    shards_with_failures: int


@dataclass
class _Group:
    """The rows of one place that share a code, and what was said of the first."""

    count: int = 0
    rows: list[int] = field(default_factory=list)
    example: str = ""


class Tally:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self.success = self.failed = self.skipped = self.unjudged = self.timed = 0
        self.rows_resumed, self.seconds, self.seconds_resumed = 0, 0.0, 0.0
        self._groups: dict[tuple[str, str, bool], _Group] = {}
        self._errors: Counter[str] = Counter()
        self._warnings: Counter[str] = Counter()
        self._spoken: Counter[str] = Counter()
        self._failed_languages: Counter[str] = Counter()
        self._failed_shards: Counter[str] = Counter()
        self._bad_rows, self._warned_rows = _Spool(), _Spool()

    @property
    def judged(self) -> int:
        return self.success + self.failed

    @property
    def ratio(self) -> float:
        return self.success / self.judged if self.judged else 0.0

    @property
    def lost_a_worker(self) -> bool:
        return any(code == "worker_killed" for _, code, _ in self._groups)

    def add_all(self, tables: Iterable[pa.Table], total: int) -> None:
        for table in tables:
            self.add(table)
            done = self.judged + self.skipped + self.unjudged
            self._manifest.lab.progress(done, total, "clips")

    def add(self, table: pa.Table, counts: bool = True) -> None:
        """Rows that do not count are reported, and leave the success rate as it is."""
        sound = table
        if table["code"].null_count < len(table):
            sound = table.filter(table["code"].is_null())
            self._add_faults(table.filter(table["code"].is_valid()), counts)
        if sound["warning"].null_count < len(sound):
            warned = sound.filter(sound["warning"].is_valid())
            codes = warned["warning"].to_pylist()
            warned = clips.replaced(warned, code=codes, detail=[_WARNING_DETAILS[c] for c in codes])
            self._warnings.update(codes)
            self._warned_rows.add(warned)
            self._group(warned, counts=True)
        if counts:
            self.success += len(sound)
            self.timed += len(sound) - sound["duration"].null_count
            self.seconds += float(clips.numbers(sound["seconds"], 0).sum())
            self._spoken.update(_frequencies(sound["language"]))

    def _add_faults(self, faults: pa.Table, counts: bool) -> None:
        is_skipped = clips.has_code(faults, [SKIPPED])
        self.skipped += len(clips.positions(is_skipped))
        faults = faults.filter(pc.invert(is_skipped))
        self._group(faults, counts)
        rows = faults.filter(faults["row"].is_valid())
        bad = rows.filter(pc.invert(clips.has_code(rows, UNJUDGED)))
        self._bad_rows.add(bad)
        if counts:
            self.failed += len(bad)
            self.unjudged += len(rows) - len(bad)
            self._errors.update(_frequencies(bad["code"]))
            self._failed_languages.update(_frequencies(bad["language"]))
            for entry in pc.value_counts(bad["shard"]).to_pylist():
                self._failed_shards[self._place(entry["values"])] += entry["counts"]

    def _place(self, shard: str | None) -> str:
        """Where a finding is: its shard or, among loose files, its folder."""
        if shard is None:
            return self._manifest.name
        return os.path.dirname(shard) or "." if self._manifest.layout.storage == "files" else shard

    def _group(self, faults: pa.Table, counts: bool) -> None:
        is_loose = self._manifest.layout.storage == "files"
        for shard, code, count, rows, member, detail in _by_shard_and_code(faults):
            key = (self._place(shard), code, counts or status_of(code, True) is not Status.PASS)
            group = self._groups.get(key) or self._groups.setdefault(key, _Group(example=detail))
            if not count:
                continue
            if not group.rows or rows[0] < group.rows[0]:
                name = os.path.basename(shard) if is_loose and shard else member
                group.example = f"Row {rows[0]}{f' ({clipped(name)})' if name else ''}: {detail}"
            group.count += count
            group.rows = sorted(group.rows + rows[:count])[:_SHOWN_ROWS]

    def findings(self, within_limit: bool) -> list[Finding]:
        """One for each place and code. Faults in single clips only warn while `within_limit`."""
        found = []
        for (place, code, counts), group in self._groups.items():
            status = status_of(code, within_limit or not counts)
            found.append(Finding(code, place, _message(code, group, counts), status))
        found.sort(key=lambda finding: (natural_key(finding.where), finding.code))
        if not self.judged and not any(finding.status.red for finding in found):
            message = "names no audio, so nothing was checked. Is it the right corpus and `format`?"
            found.append(Finding.inconclusive("no_clips", self._manifest.name, message))
        return found

    def counts(self, lower_bound: float, rows: int | None = None) -> dict[str, Any]:
        """The fields of Counts. Where lists are capped, the worst entries stay."""
        failed, everything = self._failed_languages, self._spoken + self._failed_languages
        worst = sorted(everything, key=lambda name: (-failed[name], -everything[name], name))
        shards = sorted(self._failed_shards.items(), key=lambda item: (-item[1], item[0]))
        return vars(
            Counts(
                rows=self.judged + self.unjudged if rows is None else rows,
                rows_skipped=self.skipped,
                rows_unjudged=self.unjudged,
                success=self.success,
                failed=self.failed,
                success_rate=round(100 * self.ratio, 4) if self.judged else None,
                min_success=self._manifest.settings.min_success,
                lower_bound=lower_bound,
                errors=dict(sorted(self._errors.items())),
                warnings=dict(sorted(self._warnings.items())),
                per_language={name: self._language(name) for name in sorted(worst[:LIST_CAP])},
                languages=len(worst),
                failed_by_shard=dict(shards[:LIST_CAP]),
                shards_with_failures=len(shards),
            )
        )

    def _language(self, name: str) -> dict[str, int]:
        return {"ok": self._spoken[name], "fail": self._failed_languages[name]}

    def artifacts(self) -> dict[str, object]:
        artifacts: dict[str, object] = {"bad_rows": self._bad_rows.table()}
        if self._warnings:
            artifacts["warned_rows"] = self._warned_rows.table()
        if len(languages := self._spoken + self._failed_languages) > LIST_CAP:
            artifacts["per_language"] = {name: self._language(name) for name in sorted(languages)}
        return artifacts

    def summary(self, claim: str) -> str:
        """`21 of 22 clips decode (95.4545%), limit 99.99%`."""
        limit = percent(self._manifest.settings.min_success)
        share = f" ({percent(self.ratio)})" if self.judged else ""
        unjudged = f"; {self.unjudged:,} not checked" if self.unjudged else ""
        clip_count = counted(self.judged, "clip")
        return f"{self.success:,} of {clip_count} {claim}{share}, limit {limit}{unjudged}"


def percent(share: float) -> str:
    """Rounded down, so that a share under its limit never reads as the limit."""
    return f"{math.floor(round(share * 1e6, 6)) / 1e4:g}%"


def _frequencies(column: pa.ChunkedArray) -> dict[str, int]:
    found = pc.value_counts(column.fill_null(NO_LANGUAGE)).to_pylist()
    return {entry["values"]: entry["counts"] for entry in found}


def _by_shard_and_code(faults: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Shard, code, the number of rows, the first few, and the very first's member and detail.

    A wrong `path_map` makes every row bad, so no Python runs for each row. Null rows come last.
    """
    ordered = faults.select(_Spool.COLUMNS).sort_by("row")
    first = pc.ScalarAggregateOptions(skip_nulls=False)
    found = ordered.group_by(["shard", "code"], use_threads=False).aggregate(
        [("row", "count"), ("row", "list"), ("member", "first", first), ("detail", "first", first)]
    )
    shown = pc.list_slice(found["row_list"], 0, _SHOWN_ROWS)
    columns = [found["shard"], found["code"], found["row_count"], shown]
    columns += [found["member_first"], found["detail_first"]]
    return zip(*(column.to_pylist() for column in columns), strict=True)


def _message(code: str, group: _Group, counts: bool) -> str:
    text = f"{group.example}."
    if others := group.rows[1:]:
        more = group.count - len(group.rows)
        rest = f" and {more:,} more" if more else ""
        text += f" Also {'rows' if others[1:] else 'row'} {', '.join(map(str, others))}{rest}."
    outside = "" if counts else " It was decoded beside the sample, and is not counted."
    return f"{text}{outside} {REMEDIES[code]}"


class _Spool:
    """Rows for an artifact. They wait on disk, because every row of a corpus may be bad."""

    COLUMNS = ("row", "code", "shard", "member", "detail")

    def __init__(self) -> None:
        self._schema = pa.schema([clips.SCHEMA.field(name) for name in self.COLUMNS])
        self._file: Any = None

    def add(self, rows: pa.Table) -> None:
        for batch in rows.select(self.COLUMNS).to_batches():
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(self._schema.serialize())
            self._file.write(batch.serialize())

    def table(self) -> pa.Table:
        """By row, unless there are too many to sort in memory. Call it once."""
        if self._file is None:
            return self._schema.empty_table()
        with self._file as file:
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        table = pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()
        return table.sort_by("row") if len(table) <= _MAX_SORTED_ROWS else table
