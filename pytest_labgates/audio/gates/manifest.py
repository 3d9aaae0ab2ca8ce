"""`audio.manifest`: every row is well formed and has bytes of its own. No audio is read."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.gates.counting import Counts, Tally
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import dispatch, grouping
from pytest_labgates.core.results import Finding, Measurement

_SAME_CLIP = ("shard", "offset", "nbytes", "member", "start", "end")


@dataclass(frozen=True)
class ManifestEvidence(Counts):
    format: str
    files: int
    declared_hours: float


def check_manifest(manifest: Manifest, executor: Executor) -> Measurement[ManifestEvidence]:
    """At least `min_success` of the rows are sound, and no shard is missing or short."""
    tally, settings = Tally(manifest), manifest.settings
    files, seconds = 0, 0.0

    def checked(table: pa.Table) -> pa.Table:
        nonlocal files, seconds
        table = _without_clashes(table)
        files += pc.count_distinct(table["shard"]).as_py()
        seconds += pc.sum(table["duration"].filter(table["code"].is_null())).as_py() or 0
        return table

    with grouping.by_shard(manifest.layout.read((), executor)) as (total, grouped):
        tables = dispatch.located(dispatch.job_for(manifest), executor, grouped)
        tally.add_all(map(checked, tables), total)
    findings = tally.findings(within_limit=tally.ratio >= settings.min_success)
    if tally.success and not tally.timed and settings.format != "webdataset":
        message = "gives no durations, so none is checked. If it has them, set `columns`."
        findings.append(Finding.warning("no_duration", manifest.name, message))
    evidence = ManifestEvidence(
        **tally.counts(lower_bound=tally.ratio),
        format=settings.format,
        files=files,
        declared_hours=round(seconds / 3600, 4),
    )
    return Measurement(tally.summary("are in place"), evidence, findings, tally.artifacts())


def _without_clashes(table: pa.Table) -> pa.Table:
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
    for pair in zip(before[clash], after[clash], strict=True):
        for one, other in (pair, pair[::-1]):
            faults[at[one]] = ("overlap", f"its bytes overlap those of row {rows[other]}")

    is_first = clips.changes(*(keys[name] for name in _SAME_CLIP))
    firsts = np.maximum.accumulate(np.where(is_first, np.arange(len(keys)), 0))
    for copy in np.flatnonzero(~is_first):
        faults[at[copy]] = ("duplicate", f"it is the same clip as row {rows[firsts[copy]]}")
    return clips.marked(table, faults)
