"""Count the verdicts on rows as they arrive."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SKIPPED, UNJUDGED, WARNING_DETAILS, WARNINGS
from pytest_labgates.audio.verdicts.faults import Faults
from pytest_labgates.core.capping import LIST_CAP

NO_LANGUAGE = "unknown"


class Tally:
    def __init__(self, corpus: str, loose: bool) -> None:
        self.faults = Faults(corpus, loose)
        self.success = self.failed = self.skipped = self.unjudged = 0
        self.timed = self.silent = 0
        """How many of the sound rows state a duration, and how many are silent."""
        self.seconds = 0.0
        self._warnings: Counter[str] = Counter()
        self._sound_languages: Counter[str] = Counter()
        self._failed_languages: Counter[str] = Counter()

    @property
    def judged(self) -> int:
        return self.success + self.failed

    @property
    def seen(self) -> int:
        return self.judged + self.skipped + self.unjudged

    def add(self, table: pa.Table, counts: bool = True) -> None:
        """Rows that do not count are reported, and leave the success rate as it is."""
        sound, faults = clips.split(table, table["code"].is_null())
        for code, rows in _by_value(faults, "code"):
            self._add_faults(code, rows, counts)
        for code, rows in _by_value(sound, "warning"):
            self.faults.add(
                code, clips.all_marked(rows, code, WARNING_DETAILS.get(code, code)), counts
            )
            self._warnings[code] += len(rows)
            if counts and code == "silence":
                self.silent += len(rows)
        if counts and len(sound):
            self.success += len(sound)
            self.timed += len(sound) - sound["duration"].null_count
            self.seconds += float(clips.numbers(sound["seconds"], 0).sum())
            self._sound_languages.update(_languages(sound))

    def _add_faults(self, code: str, faults: pa.Table, counts: bool) -> None:
        if code == SKIPPED:
            self.skipped += len(faults)
            return
        rows = self.faults.add(code, faults, counts)
        if code in UNJUDGED:
            self.unjudged += rows if counts else 0
        elif counts and rows and code not in WARNINGS:
            self.failed += rows
            self._failed_languages.update(
                _languages(clips.split(faults, faults["row"].is_valid())[0])
            )

    def counts(self) -> dict[str, Any]:
        """The fields of Counts that need no judging. Where a list is capped, the worst stay."""
        failed = self._failed_languages
        everything = self._sound_languages + failed
        worst = sorted(everything, key=lambda name: (-failed[name], -everything[name], name))
        shards = sorted(self.faults.failed_by_place.items(), key=lambda item: (-item[1], item[0]))
        return {
            "rows": self.judged + self.unjudged,
            "rows_skipped": self.skipped,
            "rows_unjudged": self.unjudged,
            "success": self.success,
            "warnings": dict(sorted(self._warnings.items())),
            "per_language": {name: self._language(name) for name in sorted(worst[:LIST_CAP])},
            "languages": len(worst),
            "failed_by_shard": dict(shards[:LIST_CAP]),
            "shards_with_failures": len(shards),
        }

    def _language(self, name: str) -> dict[str, int]:
        return {"ok": self._sound_languages[name], "fail": self._failed_languages[name]}

    def artifacts(self) -> dict[str, object]:
        artifacts: dict[str, object] = {"bad_rows": self.faults.bad_rows.artifact()}
        if self.faults.bad_shards.rows:
            artifacts["bad_shards"] = self.faults.bad_shards.artifact()
        if self.faults.warned_rows.rows:
            artifacts["warned_rows"] = self.faults.warned_rows.artifact()
        if len(languages := self._sound_languages + self._failed_languages) > LIST_CAP:
            artifacts["per_language"] = {name: self._language(name) for name in sorted(languages)}
        return artifacts


def _by_value(table: pa.Table, column: str) -> Iterator[tuple[str, pa.Table]]:
    """The rows that have each value but null."""
    if table[column].null_count == len(table):
        return
    labels, values = clips.labelled(table[column])
    for label, value in enumerate(values):
        if value is not None and (has_value := labels == label).any():
            yield value, table if has_value.all() else table.filter(has_value)


def _languages(rows: pa.Table) -> Counter[str]:
    labels, names = clips.labelled(rows["language"])
    found: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(labels).tolist(), strict=False):
        found[name or NO_LANGUAGE] += count
    return +found
