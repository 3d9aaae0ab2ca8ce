"""Count the verdicts on rows as they arrive."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SKIPPED, TRAITS, UNJUDGED
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import known
from pytest_labgates.audio.verdicts.faults import Faults
from pytest_labgates.core.capping import LIST_CAP
from pytest_labgates.core.declaration.rules import Count, Rules, Share
from pytest_labgates.core.spool import Spool

NO_LANGUAGE = "unknown"

_CAPPED = Rules(maxProperties=LIST_CAP)
_OK_AND_FAIL = Rules(required=["ok", "fail"], maxProperties=2)


@dataclass(frozen=True, kw_only=True)
class Counts:
    """The evidence that the gates share."""

    rows: Count
    """The rows that name audio."""
    rows_skipped: Count
    """The entries that were passed over by a stated rule, such as NeMo's `_skipme`."""
    rows_unjudged: Count
    """The rows that could not be checked."""
    rows_reused: Count
    """The rows whose verdicts come from `--lab-reuse` or from an interrupted run."""
    success: Count
    """The rows that were checked and are sound."""
    failed: Count
    """The rows that were checked and are bad, tolerated or not."""
    success_rate: Annotated[float, Rules(minimum=0, maximum=100)] | None
    """The sound rows among those checked, in percent."""
    min_success: Share
    """The share of rows that must be sound."""
    lower_bound: Share
    """The share of sound rows that is proven."""
    errors: dict[str, Count]
    """The bad rows, by code."""
    traits: dict[str, Count]
    """The sound rows that are silent, clipped, padded, or of no stated length."""
    per_language: Annotated[dict[str, Annotated[dict[str, Count], _OK_AND_FAIL]], _CAPPED]
    """The sound and bad rows of the worst languages."""
    failed_by_shard: Annotated[dict[str, Count], _CAPPED]
    """The bad rows of the worst shards or, for loose files, folders."""
    requests: Count
    """The requests sent to object storage."""
    bytes_read: Count
    """The bytes received from object storage."""


class Tally:
    def __init__(self, manifest: Manifest) -> None:
        self.faults = Faults(manifest.name, loose=manifest.layout.storage == "files")
        self.success = self.failed = self.skipped = self.unjudged = 0
        self.reused, self.oldest = 0, math.inf
        """How many verdicts an earlier pass gave, and the Unix time of the oldest."""
        self.timed = 0
        """How many of the sound rows state a duration."""
        self.seconds = self.squared_seconds = self.silent_seconds = 0.0
        self.sound_clips: Spool | None = None
        """What `--lab-reuse` needs of this run."""
        self.traits: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()
        self._failed_groups: Counter[str] = Counter()
        self._failed_languages: Counter[str] = Counter()
        self._sound_languages: Counter[str] = Counter()

    @property
    def judged(self) -> int:
        return self.success + self.failed

    def add(self, table: pa.Table) -> None:
        if reused := len(table) - table["read_at"].null_count:
            self.reused += reused
            self.oldest = min(self.oldest, pc.min(table["read_at"]).as_py())
        sound, others = clips.split(table, table["code"].is_null())
        self._count_sound(sound)
        if len(others):
            faults = self.add_uncounted(others)
            self._count_bad(clips.split(faults, faults["row"].is_valid())[0])

    def add_uncounted(self, table: pa.Table) -> pa.Table:
        """Report rows that all have a code, and leave the success rate. Returns the faults."""
        skipped, faults = clips.split(table, clips.has_code(table, [SKIPPED]))
        self.skipped += len(skipped)
        self.faults.add(faults)
        return faults

    def _count_sound(self, rows: pa.Table) -> None:
        self.success += len(rows)
        self.timed += len(rows) - rows["duration"].null_count
        seconds = clips.numbers(rows["seconds"], 0)
        self.seconds += float(seconds.sum())
        self.squared_seconds += float(np.square(seconds).sum())
        self._sound_languages.update(clips.counts(rows["language"], NO_LANGUAGE))
        for trait, having in clips.by_value(rows, "trait"):
            self.traits[trait] += len(having)
            if trait == "silence":
                self.silent_seconds += pc.sum(having["seconds"]).as_py()
            self.faults.keep("trait_rows", clips.all_marked(having, trait, TRAITS[trait]))

    def _count_bad(self, rows: pa.Table) -> None:
        unjudged, bad = clips.split(rows, clips.has_code(rows, UNJUDGED))
        self.unjudged += len(unjudged)
        self.failed += len(bad)
        if len(bad):
            self._errors.update(clips.counts(bad["code"]))
            self._failed_groups.update(clips.counts(self.faults.groups(bad)))
            self._failed_languages.update(clips.counts(bad["language"], NO_LANGUAGE))

    def artifacts(self) -> dict[str, object]:
        kept = {} if self.sound_clips is None else {known.ARTIFACT: self.sound_clips}
        return self.faults.artifacts() | kept

    def counts(self) -> dict[str, Any]:
        """The fields of Counts that need no limit. Where a list is capped, the worst stay."""
        sound, failed = self._sound_languages, self._failed_languages
        languages = sorted(sound + failed, key=lambda name: (-failed[name], -sound[name], name))
        groups = sorted(self._failed_groups.items(), key=lambda item: (-item[1], item[0]))
        return {
            "rows": self.judged + self.unjudged,
            "rows_skipped": self.skipped,
            "rows_unjudged": self.unjudged,
            "rows_reused": self.reused,
            "success": self.success,
            "failed": self.failed,
            "success_rate": round(100 * self.success / self.judged, 4) if self.judged else None,
            "errors": dict(sorted(self._errors.items())),
            "traits": dict(sorted(self.traits.items())),
            "per_language": {
                name: {"ok": sound[name], "fail": failed[name]}
                for name in sorted(languages[:LIST_CAP])
            },
            "failed_by_shard": dict(groups[:LIST_CAP]),
        }
