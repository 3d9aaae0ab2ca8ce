"""Count the verdicts on rows as they arrive, and hold them to `min_success` and `expect`."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SKIPPED, TRAITS, UNJUDGED
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import known
from pytest_labgates.audio.verdicts import bounds
from pytest_labgates.audio.verdicts.bounds import percent, share_bounds
from pytest_labgates.audio.verdicts.faults import Faults
from pytest_labgates.core.capping import LIST_CAP
from pytest_labgates.core.declaration.rules import Count, Rules, Share
from pytest_labgates.core.results import Finding, Status, status_of_bounds
from pytest_labgates.core.spool import Spool
from pytest_labgates.core.text import beside_limit, counted
from pytest_labgates.core.verdict import Measurement

Evidence = TypeVar("Evidence", bound="Counts")

NO_LANGUAGE = "unknown"

_ROUNDING = 1e-9
_UNITS = [("day", 86400), ("hour", 3600), ("minute", 60)]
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
    """Every conclusion rests on the sound rows. With no `risk`, their plain ratio decides."""

    def __init__(self, manifest: Manifest) -> None:
        self._name, self._settings = manifest.name, manifest.settings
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

    def measurement(
        self,
        kind: type[Evidence],
        claim: str,
        unmet: Iterable[Finding],
        risk: float | None = None,
        **fields: Any,
    ) -> Measurement[Evidence]:
        """`claim` is what sound clips do, and `fields` are the gate's own part of the evidence."""
        limit, sound, bad = self._settings.min_success, self.success, self.faults.tolerable_rows
        lower, upper = share_bounds(sound, self.failed, risk)
        allowed = bounds.most_misses(sound, bad, limit, risk)
        is_undecided = allowed < bad and share_bounds(sound, bad, risk)[1] >= limit
        findings = self.faults.findings()
        if not self.judged and not findings:
            message = "names no audio, so nothing was checked. Is it the right corpus and `format`?"
            findings.extend([Finding.inconclusive("no_clips", self._name, message, whole=True)])
        elif sound and (is_undecided or allowed < 0):
            findings.extend([self._too_few_samples(bad * is_undecided, risk)])
        findings.extend(unmet)

        if risk is None:
            share = f" ({percent(lower)})" if self.judged else ""
            summary = f"{sound:,} of {counted(self.judged, 'clip')} {claim}{share}"
        else:
            bound = f"at least {percent(lower)}" if upper >= limit else f"at most {percent(upper)}"
            summary = f"{sound:,} of {self.judged:,} sampled clips {claim}: {bound} of all"
        facts = [
            f"{summary}, limit {percent(limit)}",
            f"{self.unjudged:,} not checked" if self.unjudged else "",
            f"{self.traits['silence']:,} silent" if self.traits["silence"] else "",
            self._reuse() if self.reused else "",
        ]
        kept = {} if self.sound_clips is None else {known.ARTIFACT: self.sound_clips}
        return Measurement(
            "; ".join(filter(None, facts)),
            kind(**self._counts() | fields, min_success=limit, lower_bound=lower),
            findings,
            self.faults.artifacts() | kept,
            sound=sound,
            allowed=bad if is_undecided else max(allowed, 0),
        )

    def _counts(self) -> dict[str, Any]:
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

    def _reuse(self) -> str:
        seconds = max(time.time() - self.oldest, 0)
        unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
        age = counted(int(seconds // size), unit)
        return f"{self.judged - self.reused:,} read now, and the oldest verdict is {age} old"

    def _too_few_samples(self, bad: int, risk: float | None) -> Finding:
        limit, remedy = self._settings.min_success, "Set `samples: all`"
        if risk and limit < 1 and self._settings.samples != "auto":
            needed = bounds.clean_samples_needed(limit, risk)
            remedy = f"It takes {needed:,} with no failure. Set `samples: auto` or `samples: all`"
        seen = counted(self.success, "sound sample") + (f" beside {bad:,} bad" if bad else "")
        proven = percent(share_bounds(self.success, bad, risk)[0])
        message = f"{seen} prove only {proven}, and the limit is {percent(limit)}. {remedy}."
        return Finding.inconclusive("too_few_samples", self._name, message, whole=True)

    def of_size(self, usable: int, seconds: float | None) -> Iterator[Finding]:
        """`usable` and `seconds` leave out the rows that are known to be bad."""
        expected, remedy = self._settings.expect, "Restore what was lost, or lower"
        if usable < (least := expected.get("min_clips", 0)):
            message = f"has {counted(usable, 'usable clip')}, and {int(least):,} are expected. "
            message += f"{remedy} `expect.min_clips`."
            yield Finding("too_few_clips", self._name, message, whole=True)
        least = expected.get("min_hours", 0)
        if seconds is not None and (hours := seconds / 3600) < least * (1 - _ROUNDING):
            message = f"has {beside_limit(hours, least)} hours of usable audio, not {least:g}. "
            message += f"{remedy} `expect.min_hours`."
            yield Finding("too_few_hours", self._name, message, whole=True)

    def of_silence(self, risk: float | None) -> Iterator[Finding]:
        """The limit holds for the share of the clips, and for the share of their time."""
        if not self.success:
            return
        silent, limit = self.traits["silence"], self._settings.max_silent_pct
        of_clips = share_bounds(silent, self.success - silent, risk)
        # Clips of unequal lengths say as much of time as fewer equal ones (Kish's effective size).
        per_second = self.seconds / self.squared_seconds
        heard = max(self.seconds - self.silent_seconds, 0)
        of_time = share_bounds(self.silent_seconds * per_second, heard * per_second, risk)
        lower, upper = map(max, of_clips, of_time)
        status = status_of_bounds(lower, upper, limit / 100 * (1 + _ROUNDING))
        shares = {"clips": silent / self.success, "time": self.silent_seconds / self.seconds}
        of = max(shares, key=lambda name: round(shares[name], 9))
        share = f"{beside_limit(100 * shares[of], limit)}% of the {of}"
        seen = f"{silent:,} of {counted(self.success, 'decoded clip')} are silent ({share})"
        if status is Status.INCONCLUSIVE:
            message = f"{seen}, too few to prove the limit of {limit:g}%. Set `samples: all`."
            yield Finding.inconclusive("silence_unknown", self._name, message, whole=True)
        elif status is Status.FAIL:
            message = (
                f"{seen}, over the limit of {limit:g}%. Check the step that wrote them (trait_rows "
                "lists them), or set `expect.max_silent_pct`."
            )
            yield Finding("too_much_silence", self._name, message, whole=True)
