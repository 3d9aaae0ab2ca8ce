"""Keep every fault on disk, and in memory one group for each place and code."""

from __future__ import annotations

import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import (
    REMEDIES,
    SHARD_FAULTS,
    UNJUDGED,
    WARNINGS,
    WHOLE_SHARD,
    reported,
    status_of,
)
from pytest_labgates.audio.verdicts import places
from pytest_labgates.audio.verdicts.spool import COLUMNS, Spool
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import clipped, counted, natural_key

MAX_FOLDERS = 10_000
"""Past so many findings, the faults of loose files in further folders share one for each code."""
_SHOWN = 4
_LAST = np.iinfo(np.int64).max

Fault = Mapping[str, Any]


class _Key(NamedTuple):
    where: str
    code: str
    """As it is reported."""
    stops_loader: bool
    beside_sample: bool


@dataclass
class _Group:
    number: int
    wider: str
    """What else a waiver may call the whole group."""
    faults: int = 0
    failed: int = 0
    """How many of the faults are rows that count against the success rate."""
    shown: list[tuple[int, str]] = field(default_factory=list)
    """The first few rows, each with its name."""
    detail: str = ""
    remedy: str = ""


class Faults:
    """A finding is at a shard or, among loose files, a folder. Each of its faults has own names."""

    def __init__(self, corpus: str, loose: bool) -> None:
        self._corpus, self._loose = corpus, loose
        self._groups: dict[_Key, _Group] = {}
        self._beside_sample: set[int] = set()
        self._index = places.PlaceIndex(self._named_faults)
        self.failed_by_place: Counter[str] = Counter()
        self.failed_by_code: Counter[str] = Counter()
        self.bad_rows, self.bad_shards = Spool(), Spool()
        self.warned_rows, self._unjudged = Spool(), Spool()

    def has(self, code: str) -> bool:
        return any(key.code == code for key in self._groups)

    def add(self, code: str, faults: pa.Table, counts: bool) -> int:
        """Take faults that share a code. Returns how many of them are rows."""
        if reported(code) != code:
            faults = clips.replaced(faults, code=pa.repeat(reported(code), len(faults)))
        rows, of_shards = clips.split(faults, faults["row"].is_valid())
        if code in UNJUDGED:
            self._unjudged.add(faults)
        elif code in WARNINGS:
            self.warned_rows.add(faults)
        else:
            self.bad_rows.add(rows, stops_loader=code in SHARD_FAULTS)
            self.bad_shards.add(of_shards, stops_loader=code in SHARD_FAULTS)
        is_bad = code not in UNJUDGED and code not in WARNINGS
        beside = is_bad and not counts and status_of(code, within_limit=True) is Status.PASS
        if beside:
            self._beside_sample.update(rows["row"].to_pylist())
        self._group(code, rows, beside, fails=is_bad and counts)
        self._group(code, of_shards, beside, fails=False)
        return len(rows)

    def _group(self, code: str, faults: pa.Table, beside: bool, fails: bool) -> None:
        for place, size, first in self._by_place(faults):
            key = self._capped(_Key(place, reported(code), code in SHARD_FAULTS, beside))
            if key not in self._groups:
                wider = self._corpus if first[0]["shard"] is None else ""
                self._groups[key] = _Group(len(self._groups), wider)
            group = self._groups[key]
            shown = [(_LAST if f["row"] is None else f["row"], self._label(f)) for f in first]
            if not group.shown or shown[0][0] < group.shown[0][0]:
                group.detail, group.remedy = first[0]["detail"], REMEDIES[code]
            group.shown = sorted(group.shown + shown, key=lambda entry: entry[0])[:_SHOWN]
            group.faults += size
            if fails:
                group.failed += size
                self.failed_by_place[place] += size
                self.failed_by_code[key.code] += size

    def _by_place(self, faults: pa.Table) -> Iterator[tuple[str, int, list[Fault]]]:
        """Each place with the number of its faults and the first few. No Python runs for a row."""
        if not len(faults):
            return
        shards, shard_names = clips.labelled(faults["shard"])
        numbers: dict[str, int] = {}
        labels = _numbered([self._place(name, None) for name in shard_names], numbers)[shards]
        if faults["shard"].null_count:
            files, file_names = clips.labelled(faults["file"])
            by_file = _numbered([self._place(None, name) for name in file_names], numbers)[files]
            labels = np.where(np.asarray(faults["shard"].is_null()), by_file, labels)
        by_row = np.argsort(clips.numbers(faults["row"]), kind="stable")
        order = by_row[np.argsort(labels[by_row], kind="stable")]
        sizes = np.bincount(labels, minlength=len(numbers))
        starts = np.cumsum(sizes) - sizes
        picks = (starts[:, None] + np.arange(_SHOWN))[np.arange(_SHOWN) < sizes[:, None]]
        first = iter(clips.as_dicts(faults.select(COLUMNS).take(order[picks])))
        for place, size in zip(numbers, sizes.tolist(), strict=True):
            if size:
                yield place, size, list(itertools.islice(first, min(size, _SHOWN)))

    def _place(self, shard: str | None, file: str | None) -> str:
        if shard is None:
            return file or self._corpus
        return (os.path.dirname(shard) or ".") if self._loose else shard

    def _capped(self, key: _Key) -> _Key:
        if self._loose and key not in self._groups and len(self._groups) >= MAX_FOLDERS:
            return key._replace(where=self._corpus)
        return key

    def _label(self, fault: Fault) -> str:
        """`a.jsonl:12 (1.wav)`, or as much of that as is known."""
        line = places.row_place(fault["file"], fault["line"])
        clip = fault["member"]
        if self._loose and fault["shard"]:
            clip = os.path.basename(fault["shard"]) if line else fault["shard"]
        if line is None and fault["row"] is not None and not self._loose:
            line = f"Row {fault['row']}"
        return f"{line} ({clipped(clip)})" if line and clip else line or clip or ""

    def findings(self, within_limit: bool) -> list[Finding]:
        """One for each place and code, those that cost the most rows first.

        Faults in single clips only warn while `within_limit`.
        """
        by_place = sorted(self._groups, key=lambda key: (natural_key(key.where), key[1:]))
        ordered = sorted(
            by_place, key=lambda key: (not key.stops_loader, -self._groups[key].faults)
        )
        return [self._finding(key, within_limit) for key in ordered]

    def _finding(self, key: _Key, within_limit: bool) -> Finding:
        group = self._groups[key]
        is_tolerated = (within_limit or key.beside_sample) and not key.stops_loader
        status = status_of(key.code, is_tolerated)
        each = None
        if status.red and key.code not in WHOLE_SHARD:
            each = Places(group.faults, functools.partial(self._index.of, group.number))
        message = _message(key, group)
        return Finding(
            key.code,
            key.where,
            message,
            status,
            group=group.wider,
            places=each,
            fatal=key.stops_loader,
        )

    def _named_faults(self) -> Iterator[tuple[int, places.Names]]:
        for table in itertools.chain(self.bad_rows, self.bad_shards, self._unjudged):
            is_whole_shard = np.asarray(clips.has_code(table, WHOLE_SHARD))
            single = table.filter(~is_whole_shard)
            faults = clips.as_dicts(single.select(COLUMNS))
            for fault, stops_loader in zip(faults, single["stops_loader"].to_pylist(), strict=True):
                if fault["row"] in self._beside_sample:
                    continue
                place = self._place(fault["shard"], fault["file"])
                key = _Key(place, fault["code"], stops_loader, beside_sample=False)
                if group := self._groups.get(self._capped(key)):
                    yield group.number, (*places.names_of(fault, self._loose), place)

    def waived_rows(self, waived: Waived) -> Counter[str]:
        """How many of the rows that count as failed are waived, by code."""
        rows: Counter[str] = Counter()
        for key, group in self._groups.items():
            finding = Finding(key.code, key.where, "", fatal=key.stops_loader)
            covered = group.failed if waived.covers(finding) else waived.count(finding)
            rows[key.code] += min(covered, group.failed)
        return rows


def _numbered(names: list[str], numbers: dict[str, int]) -> np.ndarray[Any, Any]:
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)


def _message(key: _Key, group: _Group) -> str:
    first, *others = (label for _, label in group.shown)
    text = f"{first}: {group.detail}." if first else f"{group.detail}."
    if key.code in WHOLE_SHARD:
        text += f" That loses {counted(group.failed, 'row')}." if group.failed > 1 else ""
    elif others := list(filter(None, others)):
        more = group.faults - 1 - len(others)
        text += f" Also {', '.join(others)}" + (f" and {more:,} more." if more else ".")
    if key.beside_sample:
        text += " It was decoded beside the sample, and is not counted."
    return f"{text} {group.remedy}"
