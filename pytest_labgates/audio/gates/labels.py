"""`audio.labels`: each row has the labels that the others have, and they fit its audio."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import LABEL_FAULTS, UNJUDGED, WHOLE_SHARD
from pytest_labgates.audio.layouts import labels, rows
from pytest_labgates.audio.manifest import Manifest, open_manifest
from pytest_labgates.audio.passes import Pass
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.verdicts import bounds
from pytest_labgates.audio.verdicts.faults import Faults
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped, counted, listed
from pytest_labgates.core.verdict import Measurement

_UNREAD = (*WHOLE_SHARD, *UNJUDGED.keys() - {"unsupported_source"})
_MINUS_ONE = ("-1", "-1.0")
_NO_TEXT = {
    r"^([\s\pZ\p{Cc}\p{Cf}\x{FFFD}]*|\[\]|\{\})$": "its transcript has no readable text",
    r"[\x00\x{FFFD}]": "its transcript has NUL or U+FFFD, as after a wrong decoding",
    r"(?i)^\x{FEFF}?<(!doctype html|html)[\s>]": "its transcript is an HTML page",
    r"^(nan|<NA>|#N/A|#NAME\?|#VALUE!|#REF!)$": "its transcript is a program's mark for no value",
}
"""What a failed step or download leaves in place of a transcript."""


@dataclass(frozen=True, kw_only=True)
class LabelsEvidence:
    """Evidence of audio.labels."""

    rows: Count
    """The rows whose labels were judged. In Lhotse, each supervision is one."""
    labels: dict[str, Count]
    """How many of them have each label."""
    errors: dict[str, Count]
    """The bad rows, by code."""


def has_labels(lab: Lab, settings: Settings) -> bool:
    """A corpus that cannot be read is left to the other gates, unless its storage is at fault."""
    if _limits_text(settings):
        return True
    try:
        return open_manifest(dataclasses.replace(lab, inputs={}), settings).layout.has_labels()
    except InputError as error:
        return error.finding.code == "io"


def check_labels(manifest: Manifest, executor: Executor) -> Measurement[LabelsEvidence]:
    """A first pass counts the labels. Only if some rows lack one does a second pass name them."""
    found = _Reading(manifest, executor, {})
    unlabelled = found.unlabelled()
    counts = {name: count - unlabelled.get(name, 0) for name, count in found.labels.items()}
    if partial := {name: count for name, count in counts.items() if count < found.judged}:
        found = _Reading(manifest, executor, partial, unlabelled)
    if _limits_text(manifest.settings) and found.judged and not found.has_transcripts:
        message = "has no transcripts to hold to the limits. Set `columns: {text: NAME}`."
        raise InputError("bad_setting", manifest.name, message)
    findings, sound = found.faults.findings(), found.rows - found.errors.total()
    if found.unread or not found.rows:
        shards = listed(sorted(found.unread), 3) or "its rows"
        message = f"the labels of {shards} cannot be read. See audio.manifest."
        findings.extend([Finding.inconclusive("blocked", manifest.name, message, whole=True)])
    names = listed(sorted(found.labels), 4) or "none has any, so none lacks one"
    allowed = bounds.most_misses(
        sound, found.faults.tolerable_rows, manifest.settings.min_success, None
    )
    return Measurement(
        f"{sound:,} of {counted(found.rows, 'row')} have sound labels ({names})",
        LabelsEvidence(rows=found.rows, labels=dict(found.labels), errors=dict(found.errors)),
        findings,
        found.faults.artifacts(),
        sound=sound,
        allowed=max(allowed, 0),
    )


class _Reading:
    """One pass over the labels.

    `partial` has those that not all rows have, with how many do. In those of `unlabelled`, -1 is
    no label.
    """

    def __init__(
        self,
        manifest: Manifest,
        executor: Executor,
        partial: Mapping[str, int],
        unlabelled: Collection[str] = (),
    ) -> None:
        self._manifest, self._executor = manifest, executor
        self._partial, self._unlabelled = partial, unlabelled
        self._classes: dict[str, Counter[str]] = defaultdict(Counter)
        """For each label that may be a class, how many of its values are of each kind."""
        self.faults = Faults(manifest.name, loose=manifest.layout.storage == "files")
        self.labels: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self.unread: set[str] = set()
        self.rows = self.judged = 0
        self.has_transcripts = False
        for table in manifest.layout.labels(executor):
            self._add(table)

    def _add(self, table: pa.Table) -> None:
        """A row that `audio.manifest` finds bad is not told again."""
        lost, _ = clips.split(table, clips.has_code(table, _UNREAD))
        self.unread.update(filter(None, lost["shard"].unique().cast(pa.string()).to_pylist()))
        broken, _ = clips.split(table, clips.has_code(table, LABEL_FAULTS))
        is_sound = pc.or_(table["code"].is_null(), clips.has_code(table, ["unsupported_source"]))
        table, _ = clips.split(table, is_sound)
        nothing = pa.nulls(len(table), pa.string())
        table = clips.replaced(table, code=nothing, detail=nothing)
        present = labels.of(table)
        for name, values in present.items():
            if name in self._unlabelled:
                is_absent = pc.is_in(values, pa.array(_MINUS_ONE))
                present[name] = values = pc.if_else(is_absent, None, values)
            is_meant = self._manifest.layout.has_label_files and name in labels.TRANSCRIPTS
            if values.null_count < len(values) or is_meant:
                self.labels[name] += len(values) - values.null_count
            if name.rpartition(".")[2] == "label":
                self._classes[name] += _kinds(values.drop_null())
        texts = labels.transcripts(table)
        self.has_transcripts |= texts.null_count < len(texts)
        faults = self._rates(table, texts) | _alphabet(self._manifest.settings, texts)
        for pattern, detail in _NO_TEXT.items():
            faults |= rows.where(pc.match_substring_regex(texts, pattern), "missing_label", detail)
        for each in (broken, clips.marked(table, faults | self._missing(present, len(table)))):
            self.faults.add(each.select(clips.SCHEMA.names))
            self.errors += clips.counts(each["code"].drop_null())
            self.rows += len(each)
        self.judged += len(table)

    def unlabelled(self) -> dict[str, int]:
        """How many rows have -1, in each label whose other values are class numbers from 0.

        With no class above 1, it may be a scale from -1 to 1.
        """
        return {
            name: kinds["-1"]
            for name, kinds in self._classes.items()
            if kinds["above 1"] and not kinds["other"]
        }

    def _missing(self, present: Mapping[str, pa.ChunkedArray], size: int) -> rows.Faults:
        faults: rows.Faults = {}
        for name, values in present.items():
            for at in clips.positions(pc.starts_with(values, labels.UNUSABLE)):
                faults[at] = ("missing_label", f"its {name} {values[at].as_py()[1:]}")
        for name, count in sorted(self._partial.items(), reverse=True):
            values = present.get(name, pa.nulls(size))
            others = counted(count, "other row has", "other rows have") if count else "no row has"
            detail = f"its {name} is missing or empty, and {others} one"
            faults |= rows.where(values.is_null(), "missing_label", detail)
        return faults

    def _rates(self, table: pa.Table, texts: pa.ChunkedArray) -> rows.Faults:
        settings = self._manifest.settings
        least, most = settings.min_chars_per_s, settings.max_chars_per_s
        if not (least or most) or not len(table):
            return {}
        lengths, seconds = clips.numbers(pc.utf8_length(texts), 0), self._seconds(table)
        rates = np.where((lengths > 0) & (seconds > 0), lengths / np.maximum(seconds, 1e-9), np.nan)
        faults = {}
        for at in np.flatnonzero((rates < (least or 0)) | (rates > (most or np.inf))).tolist():
            limit = f"over {most:g}" if most and rates[at] > most else f"under {least:g}"
            detail = f"it has {lengths[at]:,} characters in {seconds[at]:.2f} s, {limit} a second"
            faults[at] = ("speaking_rate", detail)
        return faults

    def _seconds(self, table: pa.Table) -> np.ndarray:
        """What each row states, or else what its clip's header does. 0 for a bad clip."""
        seconds = np.array(clips.numbers(table["duration"], 0))
        untimed = clips.replaced(clips.plain(table), row=np.arange(len(table)))
        untimed = untimed.filter(pc.and_(table["duration"].is_null(), table["shard"].is_valid()))
        if len(untimed):
            workers = Workers(self._executor, self._manifest.job("headers", complete=False))
            for found in Pass(self._manifest, workers, [untimed]).examined().tables():
                found = found.filter(found["row"].is_valid())
                seconds[clips.numbers(found["row"])] = clips.numbers(found["seconds"], 0)
                self.faults.add(found.filter(clips.has_code(found, UNJUDGED)))
        return seconds


def _kinds(values: pa.ChunkedArray) -> Counter[str]:
    numbers = clips.numbers(rows.floats(values), np.nan)
    is_class = (numbers >= -1) & (numbers == np.floor(numbers))
    masks = {"-1": numbers == -1, "above 1": numbers > 1, "other": ~is_class}
    return Counter({kind: int(mask.sum()) for kind, mask in masks.items()})


def _alphabet(settings: Settings, texts: pa.ChunkedArray) -> rows.Faults:
    if not settings.alphabet:
        return {}
    allowed = {" ", *settings.alphabet}
    others = "[^" + "".join(f"\\x{{{ord(char):x}}}" for char in allowed) + "]"
    faults = {}
    for at in clips.positions(pc.match_substring_regex(texts, others)):
        found = clipped("".join(sorted(set(texts[at].as_py()) - allowed)), 20)
        faults[at] = ("alphabet", f"its transcript has {found!r}, which `alphabet` lacks")
    return faults


def _limits_text(settings: Settings) -> bool:
    return bool(settings.alphabet or settings.min_chars_per_s or settings.max_chars_per_s)
