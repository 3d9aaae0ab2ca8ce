"""`audio.manifest`: every row is well formed and has bytes of its own. No audio is read."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.passes import Pass
from pytest_labgates.audio.pipeline.comparing import with_declared_formats_checked
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts.tally import Counts, Tally
from pytest_labgates.core.declaration.rules import Count, NonNegative
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

_SAME_CLIP = ("shard", "offset", "nbytes", "member", "label", "start", "end")


@dataclass(frozen=True, kw_only=True)
class ManifestEvidence(Counts):
    """Evidence of audio.manifest."""

    format: str
    rows_timed: Count
    """The sound rows that state a duration, to which the other gates hold their clips."""
    declared_hours: NonNegative
    """The durations that the sound rows state, added up."""
    fingerprint: str
    """A digest of the settings, and of the name, size and version of every file."""


def check_manifest(manifest: Manifest, executor: Executor) -> Measurement[ManifestEvidence]:
    """At least `min_success` of the rows are sound, and nothing would stop a loader."""
    settings, layout = manifest.settings, manifest.layout
    workers, tally = Workers(executor, manifest.job("headers")), Tally(manifest)
    seconds, digest, last_row = 0.0, 0, -1
    for table in Pass(manifest, workers, layout.examples(workers)).located():
        last_row = max(last_row, clips.numbers(table["row"]).max(initial=-1))
        if table["code"].null_count:
            table = with_declared_formats_checked(settings, table)
            table = _without_clashes(table, has_ranges=layout.storage != "embedded")
            seconds += pc.sum(table["duration"].filter(table["code"].is_null())).as_py() or 0
        digest += _digest(_stamps(table))
        tally.add(table)
    too_small = tally.of_size(tally.success, seconds if tally.timed == tally.success else None)
    return tally.measurement(
        ManifestEvidence,
        "are in place",
        [*_lost_rows(manifest, int(last_row) + 1), *too_small],
        format=settings.format,
        rows_timed=tally.timed,
        declared_hours=round(seconds / 3600, 4),
        fingerprint=f"{(digest + _digest(_inputs(manifest))) % 2**128:032x}",
        **workers.traffic(),
    )


def _lost_rows(manifest: Manifest, rows: int) -> Iterator[Finding]:
    """A manifest that has lost whole rows is sound in itself."""
    if (stated := manifest.layout.stated_rows()) and rows < stated[0]:
        message = f"has {counted(rows, 'row')}, and {stated[1]} says {stated[0]:,}. "
        remedy = "Restore them, or lower that number."
        yield Finding("too_few_rows", manifest.name, message + remedy, whole=True)


def _digest(facts: Iterable[object]) -> int:
    """A sum, so that it does not depend on the order or the grouping of the facts."""
    return sum(int.from_bytes(hashlib.sha256(ascii(fact).encode()).digest()) for fact in facts)


def _stamps(table: pa.Table) -> set[tuple[object, ...]]:
    stamps = table.select(["shard", "shard_bytes", "shard_version"]).drop_null()
    stamps = stamps.filter(clips.changes(stamps["shard"]))
    return set(zip(*stamps.to_pydict().values(), strict=True))


def _inputs(manifest: Manifest) -> list[object]:
    """The settings, and the files from which the rows were read."""
    lab = manifest.lab
    settings = json.dumps([manifest.settings.given(), dict(lab.path_map)], sort_keys=True)
    files = map(lab.file, list(lab.inputs))
    return [settings, *((file.name, file.size, file.version) for file in files)]


def _without_clashes(table: pa.Table, has_ranges: bool) -> pa.Table:
    """Mark each row that repeats an earlier one, and both rows of each pair that shares bytes."""
    keys = table.select([*_SAME_CLIP[:-1], "row"])
    keys = keys.append_column("end", pc.add(table["start"], table["duration"]))
    keys = keys.append_column("at", pa.array(np.arange(len(table))))
    keys = keys.filter(table["code"].is_null())
    keys = keys.sort_by([(name, "ascending") for name in (*_SAME_CLIP, "row")])
    at, rows, offsets, sizes = (clips.numbers(keys[k]) for k in ("at", "row", "offset", "nbytes"))
    faults = {}

    ranges = np.flatnonzero(clips.changes(keys["shard"], keys["offset"], keys["nbytes"]))
    before, after = ranges[:-1], ranges[1:]
    clash = ~clips.changes(keys["shard"])[after] & ((offsets + sizes)[before] > offsets[after])
    clash &= has_ranges
    for pair in zip(before[clash], after[clash], strict=True):
        for one, other in (pair, pair[::-1]):
            faults[at[one]] = ("overlap", f"its bytes overlap those of row {rows[other]}")

    is_first = clips.changes(*(keys[name] for name in _SAME_CLIP))
    firsts = np.maximum.accumulate(np.where(is_first, np.arange(len(keys)), 0))
    for copy in np.flatnonzero(~is_first):
        faults[at[copy]] = ("duplicate", f"it is the same clip as row {rows[firsts[copy]]}")
    return clips.marked(table, faults)
